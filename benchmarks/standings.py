"""What the stored runs of time_to_score.py say about a task: cut-off, rivals, medians and verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import zoo
from records import Record, Records, markdown, provenance
from tasks import PEERS, US, Task

BOTH_PEERS_BELOW = 60  # seconds of cut-off. Above it, a speed trial picks the one peer that runs


class Time(NamedTuple):
    seconds: float
    exact: bool  # or only a lower bound

    def __str__(self) -> str:
        return f"{'' if self.exact else '> '}{self.seconds:.1f}"


def time_of(run: Record) -> Time:
    return Time(run["limit"], False) if run["seconds"] is None else Time(run["seconds"], True)


def is_settled(run: Record | None, limit: float) -> bool:
    """Whether running it again, for up to `limit` seconds, could tell nothing new."""
    return run is not None and (run["seconds"] is not None or run["limit"] >= limit)


@dataclass(frozen=True)
class Standing:
    task: Task
    records: Records

    def runs(self, library: str) -> list[Record | None]:
        return [self.records.find(work) for work in self.task.works(library)]

    def median(self, library: str) -> Time | None:
        """None until every seed has run. It is exact if the runs that were cut off could not move it."""
        if None in (runs := self.runs(library)):
            return None
        times = [time_of(run) for run in runs]
        least = median(time.seconds for time in times)
        return Time(least, least == median(time.seconds if time.exact else math.inf for time in times))

    @property
    def cut_off(self) -> float | None:
        """The seconds that a peer gets. If we have no median to multiply, it gets what we did."""
        if (ours := self.median(US)) is None:
            return None
        return math.ceil(10 * self.task.ratio * ours.seconds) / 10 if ours.exact else self.task.limit

    @property
    def rivals(self) -> list[str]:
        """The peers whose seeds must run: both, or the one that would take more steps by the cut-off."""
        cut_off, trials = self.cut_off, {peer: self.records.find(self.task.trial(peer)) for peer in PEERS}
        if cut_off is None or cut_off < BOTH_PEERS_BELOW or None in trials.values():
            return list(PEERS)
        steps = {peer: (cut_off - t["startup_seconds"]) * t["steps_per_second"] for peer, t in trials.items()}
        return [max(steps, key=steps.__getitem__)]

    def verdict(self) -> tuple[str, str]:
        """The faster peer's median over ours, and what that makes of the target."""
        ours, medians = self.median(US), {peer: self.median(peer) for peer in PEERS}
        if ours is None:
            return "", "unfinished"
        all_reached = all(time_of(run).exact for run in self.runs(US))
        theirs = [time for peer, time in medians.items() if peer in self.rivals or (time and time.exact)]
        if None in theirs or not ours.exact:
            return "", "unfinished" if all_reached else "missed"
        fastest = min(theirs, key=lambda time: (time.seconds, not time.exact))
        tenths = math.floor(10 * fastest.seconds / ours.seconds + 1e-9)  # never rounded up to the target
        ratio = f"{'' if fastest.exact else '> '}{tenths / 10}x"
        if all_reached and tenths >= 10 * self.task.ratio:
            return ratio, "met"
        beaten = any(time.exact and time.seconds < self.task.ratio * ours.seconds for time in theirs)
        return ratio, "missed" if beaten or not all_reached else "unfinished"

    def rows(self) -> list[list[str]]:
        rows = []
        for library in (US, *PEERS):
            if any(runs := self.runs(library)):
                seconds = ", ".join(_seconds(run, library) for run in runs)
                steps = ", ".join(
                    f"{round(r['curve'][-1][1] / 1000, 1):g}" if r and r["seconds"] else "–" for r in runs
                )
                rows.append(["", library, seconds, str(self.median(library) or ""), steps, "", ""])
        if rows:
            ratio, verdict = self.verdict()
            rows[0][0], rows[0][-2:] = str(self.task), [ratio, f"{self.task.ratio:g}x, {verdict}"]
        return rows


def _seconds(run: Record | None, library: str) -> str:
    if run is None:
        return "not run"
    return f"miss (> {run['limit']:g})" if library == US and run["seconds"] is None else str(time_of(run))


def tables(tasks: Iterable[Task], records: Records) -> str:
    header = ["task", "library", "seconds, by seed", "median", "thousands of steps", "ratio", "target"]
    standings, parts = [Standing(task, records) for task in tasks], []
    for title, held_out in ("Tasks that the defaults were tuned on", False), ("Held-out tasks", True):
        if rows := [row for one in standings if one.task.held_out == held_out for row in one.rows()]:
            parts += [f"{title}:", markdown(header, rows)]
    if not parts:
        return "No stored run matches these tasks and the present defaults."
    entries = {one.task.env: zoo.ZOO[one.task.algorithm, one.task.env].source for one in standings}
    borrowed = "".join(f" {env} uses its `{entry}`." for env, entry in entries.items() if entry != env)
    runs = [run for one in standings for library in (US, *PEERS) for run in one.runs(library) if run]
    notes = f"Peers have the settings of RL Baselines3 Zoo {zoo.VERSION}.{borrowed} {provenance(runs)}"
    return "\n\n".join([*parts, notes])
