"""The metrics of a run, in memory of a bounded size."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

MOST_ROWS = 4096
MOST_INFOS = 100  # names from `info`. Each is a column of every row, in memory, in the CSV and in checkpoints


class History(Mapping[str, np.ndarray]):
    """One array for each metric, with an entry for each report and NaN where it was not measured.

    Past `MOST_ROWS` reports, every second one is dropped. The latest is always there.
    """

    def __init__(self) -> None:
        self._rows: list[dict[str, float]] = []
        self._names = dict.fromkeys(["steps", "seconds", "episodes", "episode_return", "episode_length"])
        self.reports, self._stride = 0, 1
        self.longest_episodes = 0.0  # the greatest mean length in a report

    def within_limit(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """The metrics, less the names from `info` for which there is no room."""
        room = MOST_INFOS - sum(name.startswith("info/") for name in self._names)
        new = [name for name in metrics if name.startswith("info/") and name not in self._names]
        if left_out := set(new[max(room, 0) :]):
            warnings.warn(
                f"The environment's info has had over {MOST_INFOS} names for numbers, and later ones are not "
                "reported: keep what changes, such as an episode's number, out of its keys.",
                stacklevel=2,
            )
        return {name: value for name, value in metrics.items() if name not in left_out}

    def append(self, metrics: Mapping[str, float]) -> None:
        if self.reports and (self.reports - 1) % self._stride:
            self._rows.pop()  # it was kept only for being the latest
        if len(self._rows) == MOST_ROWS:
            self._rows, self._stride = self._rows[::2], 2 * self._stride
        self._rows.append(dict(metrics))
        self._names.update(dict.fromkeys(metrics))
        self.longest_episodes = max(self.longest_episodes, metrics.get("episode_length", 0))
        self.reports += 1

    def to_data(self) -> tuple[dict[str, Any], np.ndarray]:
        counts = {"reports": self.reports, "stride": self._stride, "longest_episodes": self.longest_episodes}
        return counts | {"names": list(self)}, np.stack(list(self.values()), axis=1, dtype=float)

    @staticmethod
    def from_data(counts: dict[str, Any], table: np.ndarray) -> History:
        history = History()
        history._names = dict.fromkeys(counts["names"])
        history._rows = [dict(zip(history, row, strict=True)) for row in table.tolist()]
        history.reports, history._stride = counts["reports"], counts["stride"]
        history.longest_episodes = counts["longest_episodes"]
        return history

    def recent_return(self, episodes: int = 20) -> float:
        """The mean return of the latest reports that hold at least so many episodes."""
        total = count = 0.0
        for row in reversed(self._rows):
            if count < episodes and row["episodes"]:
                total, count = total + row["episodes"] * row["episode_return"], count + row["episodes"]
        return total / count if count else np.nan

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return np.array([row.get(name, np.nan) for row in self._rows], int if name == "steps" else float)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"History({len(self._rows)} reports of {', '.join(self)})"
