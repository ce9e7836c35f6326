"""What every way of training has: the state on the device, replay, and the sums for the next report."""

import abc
import contextlib
from typing import Any

import numpy as np
from jaxtyping import Array

from matinee import compiler
from matinee.algorithms.off_policy import OffPolicy
from matinee.interrupts import Shield
from matinee.training.limits import diverged, is_finite
from matinee.training.program import Program, State, Weights
from matinee.training.replay import Replay
from matinee.training.tally import Sums


class Trainer(abc.ABC):
    """Owns the state of a run, on the device. Subclasses differ in where the steps come from."""

    report_every = 1000  # steps

    def __init__(self, program: Program, state: State, device: Any = None) -> None:
        self.program, self.shield, self._device = program, Shield(), device
        self.state = state
        self.sums: Sums = self.put(program.tally.zeros())
        self.replay: Replay | None = None
        if isinstance(program.algorithm, OffPolicy):
            self.replay = program.compiled(_empty_replay, keep_unused=True)(self.sums)

    @property
    def state(self) -> State:
        """A copy, in NumPy."""
        with self.shield.lock:
            packed = compiler.fetch(self._packed)
        return self.program.state_layout.unpack(packed)

    @state.setter
    def state(self, state: State) -> None:
        self._packed = self.put(self.program.state_layout.pack(state))
        self.steps, self.updates_owed = int(state.steps), int(state.updates_owed)
        self._acting: list[Array] | None = None

    @property
    def weights(self) -> Weights:
        return self.state.weights

    def put(self, tree: Any) -> Any:
        """Copy arrays to this trainer's device."""
        return compiler.put(tree, self._device)

    def learning(self, budget: int) -> contextlib.AbstractContextManager[None]:
        """Around the calls of `advance` that lead to `budget` steps, so that workers need not stop."""
        return self.shield.watching()

    @abc.abstractmethod
    def advance(self, until: int, seconds: float) -> None:
        """Run whole iterations until `steps` reaches `until`, or about `seconds` have passed."""

    def finish_round(self) -> None:
        """Make the updates that a long round still owes, a few at a time, so that Ctrl-C is heard."""
        while self.updates_owed:
            with self.shield:
                catch_up = self.program.compiled(_catch_up, donate_argnums=(0, 2))
                self._packed, self.sums, owed = catch_up(self._packed, self.replay, self.sums)
                self.updates_owed, self._acting = int(owed), None

    def _note_round(self) -> None:
        """After an iteration, inside the shield."""
        if self.program.updates_at_once:
            self.updates_owed = int(self.state.updates_owed)

    def report(self) -> dict[str, float]:
        """The means of the metrics since the last report."""
        if not is_finite(self._packed) and not is_finite(
            self.weights
        ):  # the first is quicker, but has returns
            raise diverged(self.program.algorithm)
        sums, self.sums = compiler.fetch(self.sums), self.put(self.program.tally.zeros())
        return self.program.tally.means(np.asarray(sums))

    @abc.abstractmethod
    def call_env(self, name: Any, *args: Any, **kwargs: Any) -> list[Any]: ...

    @abc.abstractmethod
    def set_env_attr(self, name: str, value: Any) -> None: ...

    def restart_episodes(self) -> None:  # noqa: B027
        """Somebody else has stepped the environment: cut off the episodes under way."""

    def close(self) -> None:  # noqa: B027
        """Close the environments and workers that were made for this run."""


def acting_of(program: Program, packed: list[Array]) -> list[Array]:
    return program.acting_layout.pack(program.acting(program.state_layout.unpack(packed)))


def _catch_up(program: Program, packed: list[Array], replay: Replay, sums: Sums) -> tuple[Any, Sums, Array]:
    state, sums = program.catch_up(program.state_layout.unpack(packed), replay, sums)
    return program.state_layout.pack(state), sums, state.updates_owed


def _empty_replay(program: Program, _on_our_device: Array) -> Replay:
    return program.ring.empty()
