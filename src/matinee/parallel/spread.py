"""The copies of a synchronous algorithm, spread over processes that write into the same rows."""

import contextlib
import functools
import itertools
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from matinee.envs.copies import Copies, Episode, Member
from matinee.envs.rows import Rows
from matinee.envs.source import Source, make_copies
from matinee.errors import TrainingError
from matinee.machine import cores
from matinee.parallel.crew import Crew
from matinee.parallel.memory import SharedMemory
from matinee.parallel.share import Share
from matinee.parallel.worker import LocalWorker, WorkerDied, request
from matinee.spaces import Spaces

_PATIENCE = 5e-4  # longer than the wait between two steps, far shorter than an update


class SpreadCopies(Copies):
    """This process steps the first share, and a worker each of the others. No number depends on how many."""

    def __init__(
        self, source: Source, spaces: Spaces, steps: int, copies: int, seed: int, processes: int
    ) -> None:
        factory, memory = source.factory, SharedMemory.new()
        self.rows = Rows(spaces, steps, copies, memory)
        ends = [copies * share // processes for share in range(processes + 1)]
        own, *theirs = itertools.starmap(range, itertools.pairwise(ends))
        self._crew = Crew(
            len(theirs),
            lambda index: functools.partial(
                _Stepper, factory, theirs[index], seed, spaces, steps, copies, memory
            ),
            functools.partial(LocalWorker, memory=memory, patience=_PATIENCE * (processes <= cores())),
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._crew.close)
            self._own = source.training_copies(self.rows, seed, own)
            on_failure.callback(self._own.close)
            list(self._crew.drain())
            on_failure.pop_all()
        self._finished: list[Episode] = []
        self._hires = list(self._crew.workers)  # those that hold the episodes under way

    def reset(self, episodes: Sequence[int]) -> None:
        list(self._crew.drain())  # which replaces any that died
        self._hires = list(self._crew.workers)
        self._together(("reset", (episodes,)), self._own.reset, episodes)

    def step(self, row: int, actions: Sequence[Any], idle: Sequence[bool] | None = None) -> None:
        if type(actions) is np.ndarray:  # as bytes, they pickle several times faster
            order: Any = "step_raw", (row, actions.tobytes(), actions.dtype.str, actions.shape, idle)
        else:
            order = "step", (row, actions, idle)
        self._together(order, self._own.step, row, actions, idle)

    def rewind(self, seeded: Sequence[int], episodes: Sequence[int], seconds: float) -> bool:
        theirs = self._crew.tell_all(request("rewind", seeded, episodes, seconds))
        return self._own.rewind(seeded, episodes, seconds) and all(theirs)

    def call(self, name: Member, *args: Any, **kwargs: Any) -> list[Any]:
        list(self._crew.drain())
        theirs = self._crew.call_env(name, args, kwargs)
        return self._own.call(name, *args, **kwargs) + theirs

    def set_attr(self, name: str, value: Any) -> None:
        list(self._crew.drain())
        self._crew.set_env_attr(name, value)
        self._own.set_attr(name, value)

    def close(self) -> None:
        with contextlib.closing(self._own):
            self._crew.close()

    def _together(self, order: Any, own: Any, *args: Any) -> None:
        message = pickle.dumps(order)
        try:
            for worker in self._hires:
                worker.send(message)
            own(*args)
            self._finished += self._own.finished()
            for worker in self._hires:
                self._finished += worker.receive() or ()
        except BaseException as error:
            list(self._crew.abandon())  # so that nobody writes into the next rollout
            if isinstance(error, WorkerDied):
                raise TrainingError(
                    f"{error} Its episodes are lost: learn again to go on with new ones."
                ) from None
            raise


class _Stepper(Share):
    def __init__(
        self,
        factory: Any,
        numbers: range,
        seed: int,
        spaces: Spaces,
        steps: int,
        copies: int,
        memory: SharedMemory,
    ) -> None:
        rows = Rows(spaces, steps, copies, memory)
        self.copies = make_copies(factory, numbers, rows, seed)

    def reset(self, episodes: Sequence[int]) -> None:
        self.copies.reset(episodes)

    def rewind(self, seeded: Sequence[int], episodes: Sequence[int], seconds: float) -> bool:
        return self.copies.rewind(seeded, episodes, seconds)

    def step(self, row: int, actions: Any, idle: Sequence[bool] | None) -> list[Episode] | None:
        self.copies.step(row, actions, idle)
        return self.finished() or None

    def step_raw(self, row: int, actions: bytes, dtype: str, shape: Any, idle: Any) -> list[Episode] | None:
        return self.step(row, np.ndarray(shape, dtype, bytearray(actions)), idle)
