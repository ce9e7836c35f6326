"""Learning curves, drawn without touching pyplot or Matplotlib's settings."""

import functools
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from matinee.errors import InputError, unknown, whole_number
from matinee.extras import import_extra
from matinee.runs.tensor_file import write_atomically
from matinee.tools.curves import Curve, curves, read_run
from matinee.tools.statistics import interquartile_mean

POINTS = 60

_MOST_SHARED_POINTS = 500  # each costs a bootstrap
_AS_TYPED = {"parse_math": False, "usetex": False}
_X_LABELS = {"steps": "environment steps", "seconds": "seconds of training"}


def plot(
    *runs: Any,
    metric: str = "episode_return",
    x: Literal["steps", "seconds"] = "steps",
    labels: Sequence[str] | None = None,
    title: str | None = None,
    points: int = POINTS,
    out: str | os.PathLike[str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw a curve for each run, and return the Matplotlib figure, which is also saved if there is an `out`.

    A run is a run folder, a many-seed folder, an agent, or a list with an agent or folder for each seed.
    Several seeds are drawn as their interquartile mean with a 95% interval. Fewer `points` smooth more.
    """
    if not runs:
        raise InputError("There is nothing to plot: pass run folders or agents.")
    if x not in _X_LABELS:
        raise unknown("x axis", x, _X_LABELS)
    if labels is not None and (isinstance(labels, str) or len(labels) != len(runs)):
        raise InputError(
            f"labels must be a list with one label for each of the {len(runs)} runs, not {labels!r}."
        )
    points = whole_number("points", points, 1, 10_000)
    loaded = [read_run(run) for run in runs]
    groups = [curves(run, metric, x, points) for run in loaded]

    ax = ax or _new_axes()
    lines = [_draw(ax, seeds) for seeds in groups]
    legend = ax.legend(lines, ["run"] * len(lines), frameon=False)  # it would skip labels that begin with _
    for text, label, seeds in zip(
        legend.get_texts(), labels or [r.name for r in loaded], groups, strict=True
    ):
        text.set(text=f"{label} ({len(seeds)} seeds)" if len(seeds) > 1 else label, **_AS_TYPED)
    ax.set_xlabel(_X_LABELS[x])
    ax.set_ylabel(metric.replace("_", " "), **_AS_TYPED)
    if title:
        ax.set_title(title, **_AS_TYPED)
    if x == "steps":
        ax.xaxis.set_major_formatter(_matplotlib("ticker").EngFormatter(sep=""))

    figure = ax.get_figure(root=True)
    if out is not None:
        write_atomically(Path(out), _picture(figure, Path(out).suffix.removeprefix(".").lower()))
    return figure


def _draw(ax: Any, seeds: list[Curve]) -> Any:
    """The seeds as one line where all of them ran. Beyond that, a mean would be of the survivors."""
    if len(seeds) == 1:
        return ax.plot(*seeds[0], marker=_marker(seeds[0].x))[0]
    first, last = max(seed.x[0] for seed in seeds), min(seed.x[-1] for seed in seeds)
    x = np.unique(np.concatenate([seed.x[(first <= seed.x) & (seed.x <= last)] for seed in seeds]))
    x = x[np.linspace(0, len(x) - 1, min(len(x), _MOST_SHARED_POINTS)).astype(int)]
    middle, low, high = interquartile_mean([np.interp(x, *seed) for seed in seeds]) if len(x) else (x, x, x)
    (line,) = ax.plot(x, middle, marker=_marker(x))
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    for seed in seeds:
        if not len(x) or seed.x[-1] > 1.1 * last:
            alone = np.union1d(seed.x[seed.x > last], last) if len(x) else seed.x
            style = {"color": line.get_color(), "alpha": 0.5, "linewidth": 0.7, "marker": _marker(seed.x)}
            ax.plot(alone, np.interp(alone, *seed), **style)
    return line


def _marker(x: np.ndarray) -> str:
    return "." if len(x) < 3 else ""


def _new_axes() -> Any:
    figure = _matplotlib("figure").Figure(figsize=(6.4, 3.8), dpi=150, layout="constrained")
    figure._repr_png_ = functools.partial(_picture, figure, "png")  # so a notebook shows it without pyplot
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def _picture(figure: Any, kind: str) -> bytes:
    if kind not in figure.canvas.get_supported_filetypes():
        raise InputError(
            f"A plot cannot be saved as {'.' + kind!r}: end the file's name in .png, .svg or .pdf."
        )
    figure.savefig(buffer := io.BytesIO(), format=kind)
    return buffer.getvalue()


def _matplotlib(module: str) -> Any:
    return import_extra(f"matplotlib.{module}", extra="plot", purpose="Plotting")
