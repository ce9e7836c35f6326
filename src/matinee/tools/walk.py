"""Random legal steps of an environment, timed, and taken just as training would take them."""

import dataclasses
import time
from typing import Any

import numpy as np

from matinee.compiler import Stream
from matinee.envs.copies import Episode
from matinee.envs.rows import VALID, Rows
from matinee.envs.source import Source
from matinee.transition import Action

WORKERS_PAY = 5e-4  # seconds a step, from which worker processes pay
DIGESTED = 50  # first steps of a walk, by which it can be compared with another


class Walk:
    """Random steps, and what was seen on the way."""

    def __init__(self, source: Source, seed: int) -> None:
        self.spaces, self._rng = dataclasses.replace(source.spaces, precise=()), np.random.default_rng(seed)
        self.rows = Rows(self.spaces, 1, source.fixed_copies or 1)
        self._copies = source.sample_as_copies(self.rows, seed, Stream.EVALUATION_RESETS)
        self._copies.reset([0] * self.rows.copies)
        self.rows.check(0)
        self.lowest = [part[0].min(axis=0) for part in self.rows.obs]
        self.highest = [part[0].max(axis=0) for part in self.rows.obs]
        self.digests: list[int] = []
        self.outcomes: list[np.ndarray] = []
        self.seconds: list[float] = []
        self.episodes: list[Episode] = []

    def go(self, steps: int, deadline: float) -> Walk:
        rows = self.rows
        for _ in range(steps):
            actions, started = self._random_actions(), time.perf_counter()
            self._copies.step(1, actions)
            self.seconds.append(time.perf_counter() - started)
            rows.check(1)
            rows.roll(1)
            self._note()
            if time.perf_counter() > deadline:
                break
        self.episodes = self._copies.finished()
        return self

    def seconds_per_step(self, skip: int = 0) -> float:
        """Of one copy, with its share of the resets, after the first `skip` steps."""
        valid = sum(int(outcome[:, VALID].sum()) for outcome in self.outcomes[skip:])
        return sum(self.seconds[skip:]) / max(1, valid)

    def _note(self) -> None:
        rows = self.rows
        self.outcomes.append(rows.outcome[0].copy())
        if len(self.digests) < DIGESTED:
            self.digests.append(hash(tuple(view[0].tobytes() for view in [*rows.obs, rows.outcome])))
        for index, part in enumerate(rows.obs):
            self.lowest[index] = np.minimum(self.lowest[index], part[0].min(axis=0))
            self.highest[index] = np.maximum(self.highest[index], part[0].max(axis=0))

    def _random_actions(self) -> Any:
        actions, copies, options = self.spaces.actions, self.rows.copies, self.spaces.masks.options
        legal = options if self.rows.mask is None else self.rows.mask[0]
        discrete: Any = (legal * (1 + self._rng.random((copies, *options.shape)))).argmax(axis=-1)
        continuous: Any = self._rng.uniform(-1, 1, (copies, actions.dim)).astype(np.float32)
        parts = actions.to_env(Action(discrete, continuous), squashed=False)
        return actions.members([np.asarray(part) for part in parts])
