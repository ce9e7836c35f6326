"""The learning curves of runs, from their folders or agents."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matinee.errors import FileError, InputError, unknown
from matinee.runs.metrics import NAME as _TABLE
from matinee.runs.metrics import read
from matinee.runs.table import ALWAYS

Metrics = Mapping[str, np.ndarray]


class Run(NamedTuple):
    """One way of training, with the metrics of each of its seeds."""

    name: str
    seeds: list[Metrics]


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def read_run(run: Any) -> Run:
    """From a run folder, a many-seed folder or an agent, or a list of those that differ only by seed."""
    if isinstance(run, str | os.PathLike):
        return Run(str(Path(run)), [_read_table(table) for table in _tables(Path(run))])
    if hasattr(run, "history"):
        return Run(type(run.algorithm).__name__, [run.history])
    if not isinstance(run, Sequence) or not run:
        raise InputError(
            f"A run is a folder, an agent, or a list of them with one for each seed, not {run!r:.60}."
        )
    if len({repr(one.algorithm) for one in run if hasattr(one, "algorithm")}) > 1:
        raise InputError(
            "A list is drawn as the seeds of one run, but these agents' settings differ: pass each apart."
        )
    members = [read_run(one) for one in run]
    name = " + ".join(dict.fromkeys(member.name for member in members))
    return Run(name, [seed for member in members for seed in member.seeds])


def curves(run: Run, metric: str, x: str, points: int) -> list[Curve]:
    """Each seed's metric, averaged over `points` equal stretches of `x`."""
    if not any(metric in seed for seed in run.seeds):
        raise unknown(f"metric of {run.name},", metric, run.seeds[0])
    measured = [seed for seed in run.seeds if metric in seed and np.isfinite(seed[metric]).any()]
    if len(measured) < len(run.seeds):
        whose = run.name if len(run.seeds) == 1 else f"One seed of {run.name}"
        raise InputError(f"{whose} has not measured {metric!r} yet, so there is nothing to draw.")
    return [_averaged(seed, metric, x, points) for seed in run.seeds]


def _averaged(metrics: Metrics, metric: str, x_name: str, points: int) -> Curve:
    x, y = metrics[x_name], metrics[metric]
    # These are means over the episodes that ended since the last report, of which there may be few or many.
    weights = metrics["episodes"] if metric in ("episode_return", "episode_length") else np.ones(len(y))
    known = np.isfinite(x) & np.isfinite(y) & np.isfinite(weights)
    if not known.any():
        raise InputError(
            f"No row with {metric!r} has its {x_name} and episodes, so there is nothing to draw."
        )
    x, y, weights = x[known], y[known], weights[known]
    stretch = np.searchsorted(np.linspace(x.min(), x.max(), points + 1)[1:-1], x)
    total, x_sum, y_sum = (np.bincount(stretch, column) for column in (weights, weights * x, weights * y))
    filled = total > 0
    return Curve(x_sum[filled] / total[filled], y_sum[filled] / total[filled])


def _tables(folder: Path) -> list[Path]:
    if (folder / _TABLE).is_file():
        return [folder / _TABLE]
    if tables := sorted(folder.glob(f"seed-*/{_TABLE}")):
        return tables
    raise FileError(f"{str(folder)!r} is not a run folder: it has no {_TABLE} and no seed-N/{_TABLE}.")


def _read_table(path: Path) -> Metrics:
    table = read(path)
    if missing := [name for name in ALWAYS if name not in table]:
        raise FileError(f"{str(path)!r} is not a Matinee run's table: it has no column {missing[0]!r}.")
    return table
