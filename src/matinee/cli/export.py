"""`matinee export`: write an agent's policy as ONNX."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

from matinee.agent import load
from matinee.cli import flags
from matinee.errors import InputError
from matinee.tools.export import export


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    agent: Annotated[str | None, flags.POSITIONAL] = None
    """An agent's file, or a run folder for its latest agent."""
    file: Annotated[str | None, flags.POSITIONAL] = None
    """The ONNX file to write."""


def main(args: Sequence[str]) -> None:
    about = (
        "Write an agent's deterministic policy as ONNX, from raw observations to the environment's actions."
    )
    (given,) = flags.parse("matinee export", about, {"export": Options}, args)
    options = Options(**given)
    if options.agent is None or options.file is None:
        raise InputError(
            "Name an agent and a file, as in: matinee export runs/ppo-CartPole-v1-1 policy.onnx."
        )
    export(load(options.agent), options.file)
    print(f"Wrote {options.file}, which acts as the agent does in ONNX Runtime.")
