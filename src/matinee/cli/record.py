"""`matinee record`: film an agent."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from matinee.agent import load
from matinee.algorithms import settings
from matinee.algorithms.settings import Count, Positive
from matinee.cli import flags
from matinee.cli.environment import EnvFlags
from matinee.errors import InputError
from matinee.tools.record import FPS, MAX_STEPS, record


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(settings.Checked):
    agent: Annotated[str | None, flags.POSITIONAL] = None
    """An agent's file, or a run folder for its latest agent."""
    file: Annotated[str | None, flags.POSITIONAL] = None
    """The .gif or .mp4 to write."""
    episodes: Count = 1
    """How many episodes to film."""
    seed: int = 0
    """Chooses the episodes, which are those of matinee eval."""
    deterministic: bool = True
    """Take the most likely action, or sample one."""
    max_steps: Count = MAX_STEPS
    """A longer episode is cut off."""
    speed: Positive = 1.0
    """How many times faster than the environment's own pace the film runs."""
    fps: Count = FPS
    """The most frames in a second of film. Steps are skipped to keep within it."""
    width: Count | None = None
    """Scale the film to this many pixels across."""


def main(args: Sequence[str]) -> None:
    about = "Film an agent as a GIF or MP4, by default on the environment that it was trained on."
    given, env = flags.parse("matinee record", about, {"film": Options, "environment": EnvFlags}, args)
    options = dataclasses.asdict(Options(**given))
    path, file = options.pop("agent"), options.pop("file")
    if path is None or file is None:
        raise InputError("Name an agent and a file, as in: matinee record runs/ppo-CartPole-v1-1 clip.gif.")
    agent, place = load(path), Path(file).absolute()  # the environment may change the working directory
    score = record(agent, place, EnvFlags(**env).environment(agent.trainee.env_json), **options)
    print(f"Wrote {file}: {score.lengths.sum():,} steps, with a mean return of {score.mean:.6g}.")
