"""A run of training, and its plain form: Gymnasium environments in step with one learner."""

import abc
import contextlib
import functools
import numbers
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from matinee import compiler
from matinee.algorithms.off_policy import OffPolicy
from matinee.envs.copies import Copies, Episode
from matinee.envs.rows import row_layout
from matinee.training.collector import Collector, Recording, act, chosen_layout, transitions
from matinee.training.interrupts import Shield
from matinee.training.limits import diverged
from matinee.training.one_core import one_core_for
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
        return self.program.state_layout.unpack(compiler.fetch(self._packed))

    @state.setter
    def state(self, state: State) -> None:
        self._packed = self.put(self.program.state_layout.pack(state))
        self.steps = int(state.steps)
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

    def report(self) -> dict[str, float]:
        """The means of the metrics since the last report."""
        if not all(np.isfinite(buffer).all() for buffer in self._packed):
            raise diverged()
        sums, self.sums = compiler.fetch(self.sums), self.put(self.program.tally.zeros())
        return self.program.tally.means(np.asarray(sums))

    @abc.abstractmethod
    def call_env(self, name: str, *args: Any, **kwargs: Any) -> list[Any]: ...

    @abc.abstractmethod
    def set_env_attr(self, name: str, value: Any) -> None: ...

    def restart_episodes(self) -> None:  # noqa: B027
        """Somebody else has stepped the environment: cut off the episodes under way."""

    def close(self) -> None:  # noqa: B027
        """Close the environments and workers that were made for this run."""


class GymnasiumTrainer(Trainer):
    def __init__(self, program: Program, state: State, copies: Copies) -> None:
        one_core = one_core_for(program)
        super().__init__(program, state, one_core and one_core.device)
        self.collector = Collector(program, copies)
        self.after_iteration: Callable[[], None] | None = None  # see `GymnasiumJournal`
        self.ended: list[Episode] = []  # taken from the copies, but not yet reported
        self._learn = program.compiled(learn, donate_argnums=(0, 1, 2))
        if one_core:
            self._learn = one_core.keeping(self._learn)

    @staticmethod
    def start_compiling(program: Program) -> None:
        """Compile acting and learning side by side, where their first calls would do it in turn."""
        one_core, steps = one_core_for(program), program.rollout_steps
        placed = functools.partial(compiler.placed, on=one_core and one_core.device)
        rows, chosen = row_layout(program.spaces), chosen_layout(program)
        previous = chosen.shapes(program.copies)[0] if program.carry_size else None
        acting, packed = placed(program.acting_layout.shapes()), placed(program.state_layout.shapes())
        compiler.start_compiling(program.compiled(act), acting, rows.shapes(program.copies), previous)
        if program.longest_episode:  # the length of its rollouts is not known yet
            return
        replay = jax.eval_shape(program.ring.empty) if isinstance(program.algorithm, OffPolicy) else None
        recording = Recording(
            rows.shapes(steps + 1, program.copies), *chosen.shapes(steps + 1, program.copies)
        )
        learning = program.compiled(learn, donate_argnums=(0, 1, 2))
        compiler.start_compiling(learning, packed, placed(replay), placed(program.tally.zeros()), recording)

    def advance(self, until: int, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        acting = self._acting or self.program.compiled(acting_of)(self._packed)
        while self.steps < until and time.perf_counter() < deadline:
            recording, steps = self.collector.collect(acting)
            with self.shield:
                self._packed, self.replay, self.sums, acting = self._learn(
                    self._packed, self.replay, self.sums, recording
                )
                self.sums.block_until_ready()  # before the recording is overwritten
                self._acting, self.steps = acting, self.steps + steps
                if self.after_iteration:
                    self.after_iteration()

    def report(self) -> dict[str, float]:
        ended, self.ended = self.ended + self.collector.copies.finished(), []
        return super().report() | info_means(ended)

    def call_env(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        return self.collector.copies.call(name, *args, **kwargs)

    def set_env_attr(self, name: str, value: Any) -> None:
        self.collector.copies.set_attr(name, value)

    def restart_episodes(self) -> None:
        self.collector.restart()

    def close(self) -> None:
        self.collector.copies.close()


def learn(
    program: Program, packed: list[Array], replay: Replay | None, sums: Sums, recording: Recording
) -> tuple[list[Array], Replay | None, Sums, list[Array]]:
    state = program.state_layout.unpack(packed)
    state, replay, sums = program.iterate(state, replay, sums, transitions(program, recording))
    return program.state_layout.pack(state), replay, sums, program.acting_layout.pack(program.acting(state))


def acting_of(program: Program, packed: list[Array]) -> list[Array]:
    return program.acting_layout.pack(program.acting(program.state_layout.unpack(packed)))


def info_means(episodes: list[Episode]) -> dict[str, float]:
    """The mean of each number that episodes ended with in their `info`, such as `is_success`."""
    seen: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in episode.info.items():
            if isinstance(value, numbers.Real | np.bool_) or (
                isinstance(value, np.ndarray) and not value.shape and value.dtype.kind in "biuf"
            ):
                seen.setdefault(f"info/{key}", []).append(float(value))
    return {name: sum(values) / len(values) for name, values in seen.items()}


def _empty_replay(program: Program, _on_our_device: Array) -> Replay:
    return program.ring.empty()
