"""IMPALA: actors send rollouts to one learner in this process, and get its latest policy in return."""

import collections
import functools
import pickle
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from matinee import compiler
from matinee.algorithms.base import Algorithm
from matinee.envs.copies import Episode
from matinee.parallel.asynchronous import AsynchronousTrainer, Roller
from matinee.parallel.crew import Build
from matinee.parallel.worker import Worker
from matinee.spaces import Spaces
from matinee.training.collector import Recording, transitions
from matinee.training.program import Program, State
from matinee.training.tally import Running, Sums
from matinee.training.trainer import acting_of


class Trajectory(NamedTuple):
    recording: Recording
    steps: int
    episodes: list[Episode]
    version: int  # how many updates the learner had made to the policy that acted


class ActorsTrainer(AsynchronousTrainer):
    """Each trajectory is one update. Its actor is sent off again before that update, so the two overlap."""

    def __init__(
        self,
        program: Program,
        state: State,
        factory: Any,
        seed: int,
        workers: int,
        start: Callable[[Build], Worker],
    ) -> None:
        self._factory, self._seed, self._version = factory, seed, 0
        self._arrived: collections.deque[tuple[int, Trajectory]] = collections.deque()
        self._running = [compiler.put(np.stack(Running.start(program.copies)))] * workers
        self._learn = program.compiled(_learn, donate_argnums=(0, 1))
        super().__init__(program, state, workers, start)

    def _build(self, index: int) -> Build:
        program = self.program
        return functools.partial(
            _Actor, program.algorithm, program.spaces, self._factory, self._seed, index, self.steps
        )

    def _advance(self, until: int, budget: int, deadline: float) -> None:
        while self.steps < until and (left := deadline - time.perf_counter()) > 0:
            if not self._arrived:
                self._send_off(budget)
                self._accept(self.crew.answers(min(1, left)))
                continue
            index, trajectory = self._arrived[0]
            self._send_off(budget)
            with self.shield:
                self._packed, self.sums, self._running[index], self._acting = self._learn(
                    self._packed, self.sums, self._running[index], trajectory.recording
                )
                self._arrived.popleft()
                self.steps += trajectory.steps
                self._episodes += trajectory.episodes
                self._updates, self._lag = self._updates + 1, self._lag + self._version - trajectory.version
                self._version += 1

    def _send_off(self, budget: int) -> None:
        """Ask free actors for as many trajectories as the budget has room for."""
        workers, program = self.crew.workers, self.program
        promised = (len(self._arrived) + self.crew.requests) * program.rollout_steps * program.copies
        waiting = {index for index, _ in list(self._arrived)[1:]}  # better to give them a later policy
        order = None
        for index in self.crew.free():
            if index not in waiting and self.steps + promised < budget:
                self._acting = self._acting or program.compiled(acting_of)(self._packed)
                order = order or pickle.dumps(("roll_out", (compiler.fetch(self._acting), self._version)))
                workers[index].send(order)
                promised += program.rollout_steps * program.copies

    def _accept(self, answers: Iterable[tuple[int, Trajectory]]) -> None:
        self._arrived.extend(answers)


class _Actor(Roller):
    def __init__(
        self, algorithm: Algorithm, spaces: Spaces, factory: Any, seed: int, index: int, steps: int
    ) -> None:
        super().__init__(algorithm, spaces, factory, seed, index, steps)
        self._bits = compiler.put(compiler.entropy(seed, compiler.Stream.TRAINING, steps, index))
        self._adopt = self.program.compiled(_adopt)
        blank = [np.zeros(buffer.shape, buffer.dtype) for buffer in self.program.acting_layout.shapes()]
        self.collector.rehearse(self._adopt(blank, self._bits)[0])

    def roll_out(self, policy: list[np.ndarray], version: int) -> Trajectory:
        acting, self._bits = self._adopt(policy, self._bits)
        recording, steps = self.collector.collect(acting)
        return Trajectory(recording, steps, self.finished(), version)


def _adopt(program: Program, acting: list[Array], bits: Array) -> tuple[list[Array], Array]:
    """The learner's policy with this actor's own random numbers, and the source of its next ones."""
    now, later = jax.random.key_data(jax.random.split(compiler.as_key(bits)))
    return program.acting_layout.pack(program.acting_layout.unpack(acting)._replace(bits=now)), later


def _learn(
    program: Program, packed: list[Array], sums: Sums, running: Array, recording: Recording
) -> tuple[list[Array], Sums, Array, list[Array]]:
    """One iteration, with the returns of the episodes that are under way in this trajectory's actor."""
    state = program.state_layout.unpack(packed)._replace(running=Running(*running))
    state, _, sums = program.iterate(state, None, sums, transitions(program, recording))
    acting = program.acting_layout.pack(program.acting(state))
    return program.state_layout.pack(state), sums, jax.numpy.stack(state.running), acting
