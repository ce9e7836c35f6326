"""What a search has found so far, and the folder that keeps it through any interruption."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from matinee.algorithms import settings
from matinee.algorithms.settings import Natural, NonNegative
from matinee.errors import FileError
from matinee.runs.folder import Folder
from matinee.runs.tensor_file import write_atomically

VERSION = 1
NAME = "study.json"

Phase = Literal["search", "final", "report"]


@dataclasses.dataclass(kw_only=True)
class Attempt(settings.Checked):
    """One agent, trained with the settings of trial number `trial`."""

    phase: Phase
    trial: Natural
    seed: int
    settings: dict  # those that are searched
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    scores: tuple[float, ...] = ()  # the mean return after each stage
    steps: int = 0
    reached_target: bool = False
    failure: str | None = None


@dataclasses.dataclass(frozen=True)
class Score:
    """How some settings did, over seeds."""

    returns: list[float]  # of each seed, or NaN if it failed
    steps: list[int]
    reached_target: list[bool]

    @staticmethod
    def of(attempts: list[Attempt]) -> Score:
        returns = [np.nan if one.state == "failed" else one.scores[-1] for one in attempts]
        return Score(returns, [one.steps for one in attempts], [one.reached_target for one in attempts])

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def merit(self) -> tuple[float, ...]:
        """Higher is better: fewer failures, then the target more often, then sooner, then more return."""
        returns = [value for value in self.returns if not np.isnan(value)]
        spent = sum(steps for steps, reached in zip(self.steps, self.reached_target, strict=True) if reached)
        return len(returns), sum(self.reached_target), -spent, sum(returns)

    def __str__(self) -> str:
        seeds = [
            "failed"
            if np.isnan(value)
            else f"{value:.6g}" + f" at the target after {steps:,} steps" * reached
            for value, steps, reached in zip(self.returns, self.steps, self.reached_target, strict=True)
        ]
        mean = f"mean {self.mean:.6g} of " if len(seeds) > 1 and not np.isnan(self.mean) else ""
        return mean + "; ".join(seeds)


@dataclasses.dataclass(kw_only=True)
class _Contents(settings.Checked):
    question: dict
    seconds: NonNegative
    attempts: tuple[dict, ...]


class Study:
    """`question` is all that decides what a score means. A folder only ever answers one question."""

    def __init__(self, question: dict[str, Any], out: str | os.PathLike[str] | None) -> None:
        self.question = json.loads(json.dumps(question))
        self.attempts: list[Attempt] = []
        self.seconds = 0.0  # of searching
        self.folder = None if out is None else Folder(out, new=not os.path.exists(Path(out, NAME)))
        if self.folder:
            self.folder.learning = True  # so that nobody in this process takes the lock from us
            try:
                if (path := self.folder.path / NAME).exists():
                    self._read(path)
            except BaseException:
                self.close()
                raise

    @property
    def trials(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.phase == "search"]

    def save(self) -> None:
        if self.folder:
            contents = {"version": VERSION, "question": self.question, "seconds": self.seconds}
            contents["attempts"] = list(map(vars, self.attempts))
            write_atomically(self.folder.path / NAME, json.dumps(contents, indent=1).encode())

    def close(self) -> None:
        if self.folder:
            self.folder.close()

    def _read(self, path: Path) -> None:
        shown = repr(str(path))
        try:
            data = json.loads(path.read_bytes())
            if (version := data.pop("version")) > VERSION:
                raise FileError(
                    f"{shown} has format version {version}, and we read {VERSION}: upgrade Matinee."
                )
            contents = _Contents(**data)
            if difference := _difference(contents.question, self.question):
                raise FileError(
                    f"{shown} is another study, with {difference}: "
                    "repeat its command to go on, or choose another folder."
                )
            self.seconds, self.attempts = contents.seconds, [Attempt(**one) for one in contents.attempts]
            self._check_attempts()
        except FileError:
            raise
        except OSError as error:
            raise FileError(f"Cannot read {shown}: {error.strerror}.") from error
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise FileError(f"{shown} is damaged, or no study ({error}): choose another folder.") from None

    def _check_attempts(self) -> None:
        ranges = self.question["ranges"]
        if [one.trial for one in self.trials] != list(range(len(self.trials))):
            raise ValueError("a trial is missing")
        for one in self.attempts:
            if one.settings.keys() != ranges.keys() or any(one.settings[k] not in ranges[k] for k in ranges):
                raise ValueError(f"trial {one.trial} has settings outside the ranges")
            if one.state in ("complete", "pruned") and not one.scores:
                raise ValueError(f"trial {one.trial} has no score")


def _difference(then: Any, now: Any, place: str = "") -> str | None:
    """The first way in which two JSON values differ, in words."""
    if isinstance(then, dict) and isinstance(now, dict):
        found = (_difference(then.get(key), now.get(key), f"{place}.{key}") for key in now | then)
        return next(filter(None, found), None)
    return None if then == now else f"{place[1:]} = {then!r} and not {now!r}"
