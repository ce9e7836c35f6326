"""A3C: each worker adds its own steps to weights in shared memory, without a lock (Mnih et al. 2016)."""

import functools
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import optax
from jaxtyping import Array

from matinee import compiler
from matinee.algorithms.a2c import A3C
from matinee.algorithms.on_policy import OnPolicyState
from matinee.envs.copies import Episode
from matinee.envs.rows import allocate
from matinee.packing import Layout, as_state
from matinee.parallel.asynchronous import AsynchronousTrainer, Roller
from matinee.parallel.crew import Build
from matinee.parallel.memory import SharedMemory
from matinee.parallel.worker import LocalWorker, request
from matinee.training.collector import Recording, transitions
from matinee.training.program import Program, State, Weights
from matinee.training.tally import Sums

# A worker reports after a stint of so many steps or seconds, and has the next ones waiting.
_STINT_STEPS, _STINT_SECONDS, _STINTS_AHEAD = 500, 0.1, 3


class Board:
    """The shared arrays. Each counter has one writer, so no count is ever lost."""

    def __init__(self, program: Program, workers: int, memory: SharedMemory) -> None:
        self._program = program
        policy, statistics = (layout.shapes() for layout in _layouts(program))
        counters: list[Any] = [np.empty(length, np.int64) for length in (1, workers, workers)]
        budget, steps, updates, *self.buffers = allocate(counters + policy + statistics, memory)
        self.budget, self.steps, self.updates = budget.data, steps.data, updates.data  # quicker than NumPy
        self.policy, self.statistics = self.buffers[: len(policy)], self.buffers[len(policy) :]

    def read(self) -> Weights:
        return _unpack(self._program, compiler.fetch(self.buffers))

    def write(self, state: State) -> None:
        for shared, buffer in zip(self.buffers, _pack(self._program, state.weights), strict=True):
            shared[...] = buffer
        for index in range(len(self.steps)):
            self.steps[index] = self.updates[index] = 0
        self.steps[0], self.updates[0] = int(state.steps), int(state.iteration)

    def push(self, buffers: list[Array]) -> None:
        """Add to the weights, but overwrite the statistics: a late difference could make one negative."""
        for shared, change in zip(self.policy, buffers, strict=False):
            shared += np.asarray(change)
        for shared, latest in zip(self.statistics, buffers[len(self.policy) :], strict=True):
            shared[...] = latest


class Stint(NamedTuple):
    sums: np.ndarray
    names: tuple[str, ...]
    episodes: list[Episode]
    updates: int
    lag: int


class HogwildTrainer(AsynchronousTrainer):
    """`state` is the board as of the last `advance`, so a run that stops early is what its callback saw."""

    def __init__(self, program: Program, state: State, factory: Any, seed: int, workers: int) -> None:
        memory = SharedMemory.new()
        self.board = Board(program, workers, memory)
        self.board.write(state)
        self._arguments, self._first = (factory, seed, workers, memory), state._replace(weights=None)  # type: ignore[arg-type]
        super().__init__(program, state, workers, functools.partial(LocalWorker, memory=memory))
        self._order = request("work", max(_STINT_STEPS, self.report_every // workers))

    def _build(self, index: int) -> Build:
        program = self.program
        return functools.partial(
            _Hog, program.algorithm, program.spaces, self._first, index, *self._arguments
        )

    def _begin(self) -> None:
        self.board.write(self.state)

    def _advance(self, until: int, budget: int, deadline: float) -> None:
        board = self.board
        board.budget[0] = budget
        while True:
            for index in self.crew.free(_STINTS_AHEAD) if sum(board.steps) < budget else ():
                for _ in range(_STINTS_AHEAD - self.crew.workers[index].pending):
                    self.crew.workers[index].send(self._order)
            self._accept(self.crew.answers(max(0, min(1, deadline - time.perf_counter()))))
            if (steps := sum(board.steps)) >= until or time.perf_counter() >= deadline:
                break
        if steps >= budget:
            self._settle()
            steps = sum(board.steps)
        counters: Any = {"steps": np.int32(steps), "iteration": np.int32(sum(board.updates))}
        with self.shield:
            self.state = self._first._replace(weights=board.read(), **counters)

    def _accept(self, answers: Iterable[tuple[int, Stint]]) -> None:
        for _, stint in answers:
            self.program.tally.names = stint.names
            self.sums = np.asarray(self.sums) + stint.sums  # type: ignore[assignment]
            self._episodes += stint.episodes
            self._updates, self._lag = self._updates + stint.updates, self._lag + stint.lag

    def _halt(self) -> None:
        self.board.budget[0] = 0


class _Hog(Roller):
    def __init__(
        self,
        algorithm: Any,
        spaces: Any,
        state: State,
        index: int,
        factory: Any,
        seed: int,
        workers: int,
        memory: SharedMemory,
    ) -> None:
        program = Program.of(algorithm, spaces)
        self._board, self._index = (board := Board(program, workers, memory)), index
        super().__init__(algorithm, spaces, factory, seed, index, steps := sum(board.steps))
        if index or steps != state.steps:  # the first worker draws the numbers that A2C would
            state = state._replace(bits=compiler.entropy(seed, compiler.Stream.TRAINING, steps, index))  # type: ignore[arg-type]
        own = _pack_own(program, state._replace(weights=board.read()), program.tally.zeros())
        self._pull = program.compiled(_pull, donate_argnums=0)
        self._learn = program.compiled(_learn, donate_argnums=(0, 1))
        self._clock = np.zeros((), np.int32)
        # Compile now, or the first gradient would be thousands of updates old.
        spare, acting = self._pull(compiler.put(own), board.buffers)
        self._learn(spare, acting, board.buffers, self._clock, self.collector.rehearse(acting))
        self._own = compiler.put(own)

    def work(self, stint_steps: int) -> Stint:
        board, index, collect, clock = self._board, self._index, self.collector.collect, self._clock
        last_step, deadline = board.steps[index] + stint_steps, time.perf_counter() + _STINT_SECONDS
        updates, lag, pulled_at = 0, 0, sum(board.updates)
        self._own, acting = self._pull(self._own, board.buffers)
        while sum(board.steps) < board.budget[0]:
            recording, steps = collect(acting)
            clock[...] = sum(board.steps)
            self._own, acting, result = self._learn(self._own, acting, board.buffers, clock, recording)
            board.push(result)
            board.steps[index] += steps
            board.updates[index] += 1
            now = sum(board.updates)
            updates, lag, pulled_at = updates + 1, lag + now - pulled_at - 1, now
            if board.steps[index] >= last_step or time.perf_counter() > deadline:
                break
        _, sums = _own_layout(self.program).views(compiler.fetch(self._own))
        return Stint(sums, self.program.tally.names, self.finished(), updates, lag)


def _learn(
    program: Program,
    own: list[Array],
    acting: list[Array],
    board: list[Array],
    steps: Array,
    recording: Recording,
) -> tuple[list[Array], list[Array], list[Array]]:
    """The gradient at the weights that acted, turned into a step by the latest statistics.

    JAX reads the board in place, so a worker's whole update, and its next pull, is this one call.
    """
    state, sums = _caught_up(program, own, board)
    algorithm: Any = program.algorithm.at(steps)
    key, acted = program.update_key(state), program.acting_layout.unpack(acting).policy
    state, sums, rollout = program.observe(state, sums, transitions(program, recording))
    latest, normalizer = state.weights
    grads, metrics = algorithm.gradient(acted, normalizer.apply(rollout, program.spaces), key)
    change, optimizer = algorithm.step(grads, latest.optimizer)
    learner = OnPolicyState(optax.tree.add(latest.policy, change), optimizer)
    state = state._replace(weights=Weights(learner, normalizer))
    return (
        _pack_own(program, state, program.tally.add_metrics(sums, metrics)),
        program.acting_layout.pack(program.acting(state)),
        _pack(program, Weights(OnPolicyState(change, optimizer), normalizer)),
    )


def _pull(program: Program, own: list[Array], board: list[Array]) -> tuple[list[Array], list[Array]]:
    state, _ = _caught_up(program, own, board)
    return _pack_own(program, state, program.tally.zeros()), program.acting_layout.pack(program.acting(state))


def _caught_up(program: Program, own: list[Array], board: list[Array]) -> tuple[State, Sums]:
    (state, sums), (learner, normalizer) = _own_layout(program).unpack(own), _unpack(program, board)
    if state.weights is not None:
        learner = learner._replace(optimizer=state.weights)
    return state._replace(weights=Weights(learner, normalizer)), sums


def _private(program: Program, state: State) -> State:
    """Of the weights, a worker keeps only the optimiser's statistics, and only if they are not shared."""
    assert isinstance(program.algorithm, A3C)
    kept: Any = None if program.algorithm.share_statistics else state.weights.learner.optimizer
    return state._replace(weights=kept)


def _pack_own(program: Program, state: State, sums: Any) -> list[Any]:
    return _own_layout(program).pack((_private(program, state), sums))


@functools.lru_cache(maxsize=1)
def _own_layout(program: Program) -> Layout:
    return Layout.of((_private(program, program.state_layout.example()), program.tally.zeros()), as_state)


@functools.lru_cache(maxsize=1)
def _layouts(program: Program) -> tuple[Layout, Layout]:
    """For the policy, and for the optimiser's and the normaliser's statistics."""
    (policy, optimizer), normalizer = program.weight_shapes
    return Layout.of(policy, as_state), Layout.of((optimizer, normalizer), as_state)


def _pack(program: Program, weights: Weights) -> list[Any]:
    policy, statistics = _layouts(program)
    return policy.pack(weights.learner.policy) + statistics.pack(
        (weights.learner.optimizer, weights.normalizer)
    )


def _unpack(program: Program, buffers: list[Any]) -> Weights:
    policy, statistics = _layouts(program)
    optimizer, normalizer = statistics.unpack(buffers[len(policy.buffers) :])
    return Weights(OnPolicyState(policy.unpack(buffers[: len(policy.buffers)]), optimizer), normalizer)
