"""Training on Gymnasium environments, which step in turn with one learner."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array

from matinee import compiler
from matinee.algorithms.off_policy import OffPolicy
from matinee.envs.copies import Copies, Episode, Member
from matinee.envs.rows import row_layout
from matinee.training.collector import Collector, Recording, act, chosen_layout, transitions
from matinee.training.one_core import one_core_for
from matinee.training.program import Program, State
from matinee.training.replay import Replay
from matinee.training.tally import Sums, episode_means
from matinee.training.trainer import Trainer, acting_of


class GymnasiumTrainer(Trainer):
    def __init__(self, program: Program, state: State, copies: Copies) -> None:
        one_core = one_core_for(program)
        super().__init__(program, state, one_core and one_core.device)
        self.collector = Collector(program, copies, self.steps)
        self.after_iteration: Callable[[], None] | None = None  # see `GymnasiumJournal`
        self.ended: list[Episode] = []  # taken from the copies, but not yet reported
        self._learn = compiled_learn(program)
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
        if not program.longest_episode:  # or the length of its rollouts is not known yet
            replay = jax.eval_shape(program.ring.empty) if isinstance(program.algorithm, OffPolicy) else None
            recording = Recording(
                rows.shapes(steps + 1, program.copies), *chosen.shapes(steps + 1, program.copies)
            )
            sums = placed(program.tally.zeros())
            compiler.start_compiling(compiled_learn(program), packed, placed(replay), sums, recording)
        compiler.start_compiling(program.compiled(act), acting, rows.shapes(program.copies), previous)

    def advance(self, until: int, seconds: float) -> None:
        deadline = time.perf_counter() + seconds
        while self.steps < until and time.perf_counter() < deadline:
            acting = self._acting or self.program.compiled(acting_of)(self._packed)
            recording, steps = self.collector.collect(acting)
            with self.shield:
                self._packed, self.replay, self.sums, acting = self._learn(
                    self._packed, self.replay, self.sums, recording
                )
                self.sums.block_until_ready()  # before the recording is overwritten
                self._acting, self.steps = acting, self.steps + steps
                self._note_round()
                if self.after_iteration:
                    self.after_iteration()
            self.finish_round()

    def report(self) -> dict[str, float]:
        ended, self.ended = self.ended + self.collector.copies.finished(), []
        return super().report() | episode_means(ended)

    def call_env(self, name: Member, *args: Any, **kwargs: Any) -> list[Any]:
        return self.collector.copies.call(name, *args, **kwargs)

    def set_env_attr(self, name: str, value: Any) -> None:
        self.collector.copies.set_attr(name, value)

    def restart_episodes(self) -> None:
        self.collector.restart()

    def close(self) -> None:
        self.collector.copies.close()


def compiled_learn(program: Program) -> Any:
    return program.compiled(learn, donate_argnums=(0, 1, 2))


def learn(
    program: Program, packed: list[Array], replay: Replay | None, sums: Sums, recording: Recording
) -> tuple[list[Array], Replay | None, Sums, list[Array]]:
    state = program.state_layout.unpack(packed)
    state, replay, sums = program.iterate(state, replay, sums, transitions(program, recording))
    return program.state_layout.pack(state), replay, sums, program.acting_layout.pack(program.acting(state))
