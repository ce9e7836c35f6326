"""`matinee check`: find what would break or slow training on an environment."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Annotated

from matinee.algorithms import settings
from matinee.algorithms.settings import SWITCH, Count, Positive
from matinee.cli import flags
from matinee.cli.environment import EnvFlags
from matinee.cli.output import result_only
from matinee.errors import InputError
from matinee.tools.check import check


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(settings.Checked):
    steps: Count = 2000
    """How many random steps to take."""
    time_limit: Positive = 20.0
    """Take fewer steps if they need more seconds than this."""
    seed: int = 0
    """Chooses the episodes and the actions."""
    json: Annotated[bool, SWITCH] = False
    """Print the report as one JSON object."""


def main(args: Sequence[str]) -> None:
    about = "Step an environment at random. The exit status is 1 if something would stop training."
    env, given = flags.parse("matinee check", about, {"environment": EnvFlags, "check": Options}, args)
    options = Options(**given)
    if "env" not in env:
        raise InputError("Name an environment, as in: matinee check CartPole-v1.")
    with result_only(options.json) as show:
        recipe = EnvFlags(**env).environment()
        report = check(recipe, options.steps, seed=options.seed, time_limit=options.time_limit)
        show(dataclasses.asdict(report), str(report))
    if report.errors:
        sys.exit(1)
