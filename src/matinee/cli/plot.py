"""`matinee plot`: draw learning curves."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal

from matinee.algorithms import settings
from matinee.algorithms.settings import Count
from matinee.cli import flags
from matinee.errors import InputError
from matinee.tools.plot import POINTS, plot


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(settings.Checked):
    dirs: Annotated[tuple[str, ...], flags.POSITIONAL] = ()
    """Run folders, one for each curve. Many seeds are drawn as their interquartile mean and its interval."""
    out: str = "curves.png"
    """The picture to write: .png, .svg or .pdf."""
    metric: str = "episode_return"
    """The column of metrics.csv to draw."""
    x: Literal["steps", "seconds"] = "steps"
    """What to draw it against."""
    labels: tuple[str, ...] | None = None
    """One name for each folder, for the legend."""
    title: str | None = None
    """A heading."""
    points: Count = POINTS
    """Each curve is averaged down to this many points, so fewer are smoother."""


def main(args: Sequence[str]) -> None:
    (given,) = flags.parse("matinee plot", "Draw the learning curves of runs.", {"plot": Options}, args)
    options = dataclasses.asdict(Options(**given))
    if not (folders := options.pop("dirs")):
        raise InputError("Name run folders, as in: matinee plot runs/ppo-CartPole-v1-1.")
    plot(*folders, **options)
    print(f"Wrote {options['out']}.")
