"""A number of workers that is kept up: one that dies is replaced."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from matinee.errors import TrainingError
from matinee.parallel.host import catch_up, registered_environments
from matinee.parallel.worker import GRACE, Worker, WorkerDied, close_all, request

Build = Callable[[], Any]

_REPLACEMENTS = 3  # in a row, for one place in the crew
_SETTLED = 60.0  # seconds after which a worker that has done some work is no longer one of such a row


class Crew:
    """`build(index)` gives the function that makes a worker's object, and `start` a worker that runs it."""

    def __init__(self, size: int, build: Callable[[int], Build], start: Callable[[Build], Worker]) -> None:
        self._build, self._start = build, start
        self._orders: dict[tuple[int, str | None], bytes] = {}  # what a replacement has to catch up on
        self._calls = 0
        self._deaths, self._started = [0] * size, [0.0] * size
        self._building: set[Worker] = set()
        self.workers: list[Worker] = []
        try:
            for index in range(size):
                self.workers.append(self._hire(index))
        except BaseException:
            self.close()
            raise

    @property
    def busy(self) -> bool:
        return any(worker.has_news for worker in self.workers)

    @property
    def requests(self) -> int:
        """How many are being worked on."""
        return sum(worker.pending for worker in self.workers if worker not in self._building)

    def free(self, depth: int = 1) -> list[int]:
        """The workers that are ready for a request, and have fewer than `depth`."""
        if not self.workers:
            raise TrainingError("The workers have been closed.")
        return [i for i, w in enumerate(self.workers) if w.pending < depth and w not in self._building]

    def answers(self, seconds: float = 1.0) -> Iterator[tuple[int, Any]]:
        """Who answered what within `seconds`. The requests of a worker that died are never answered."""
        waited_for = [worker for worker in self.workers if worker.has_news]
        for worker in waited_for[0].answering(waited_for, seconds) if waited_for else ():
            index = self.workers.index(worker)
            try:
                answer = worker.receive()
            except WorkerDied as death:
                self._replace(index, death)
                continue
            except Exception:
                if worker in self._building:  # it has no object, so the next look replaces it
                    worker.close(0)
                raise
            if worker in self._building:
                self._building.remove(worker)
                continue
            if time.monotonic() - self._started[index] > _SETTLED:
                self._deaths[index] = 0
            yield index, answer

    def drain(self) -> Iterator[tuple[int, Any]]:
        """Every answer that is still due."""
        while self.busy:
            yield from self.answers()

    def abandon(self) -> Iterator[tuple[int, Any]]:
        """After an error or Ctrl-C: the answers that come soon. Errors are dropped, the slow killed."""
        deadline = time.monotonic() + GRACE
        for index, worker in enumerate(self.workers):
            while worker.pending and not worker.ended and worker not in self._building:
                if not worker.answering([worker], max(0, deadline - time.monotonic())):
                    worker.close(0)
                    break
                with contextlib.suppress(Exception):
                    yield index, worker.receive()

    def call_env(self, name: Any, args: Any, kwargs: Any) -> list[Any]:
        """For workers whose objects have environment copies, and no requests."""
        order = request("call_env", name, args, kwargs)
        results = [result for share in self.tell_all(order) for result in share]
        if isinstance(name, str) or args:  # our own functions change nothing unless they have arguments
            self._orders[self._calls, None] = order
            self._calls += 1
        return results

    def set_env_attr(self, name: str, value: Any) -> None:
        self.tell_all(order := request("set_env_attr", name, value))
        self._orders.pop((self._calls, name), None)  # no call has seen the earlier value
        self._orders[self._calls, name] = order

    def close(self, seconds: float = GRACE) -> None:
        workers, self.workers = self.workers, []
        close_all(workers, seconds)

    def tell_all(self, order: bytes) -> list[Any]:
        results: dict[int, Any] = {}
        try:
            while len(results) < len(self.workers):
                for index in set(self.free()) - results.keys():
                    self.workers[index].send(order)
                results.update(self.answers())
        except BaseException:
            list(self.abandon())
            raise
        return [results[index] for index in sorted(results)]

    def _hire(self, index: int) -> Worker:
        orders = list(self._orders.values())
        worker = self._start(
            functools.partial(catch_up, registered_environments(), self._build(index), orders)
        )
        self._building.add(worker)
        self._started[index] = time.monotonic()
        return worker

    def _replace(self, index: int, death: WorkerDied) -> None:
        self._deaths[index] += 1
        if self._deaths[index] > _REPLACEMENTS:
            self._deaths[index] = 0
            raise TrainingError(
                f"A worker keeps dying, and was replaced {_REPLACEMENTS} times in vain. {death}"
            ) from death
        dead, self.workers[index] = self.workers[index], self._hire(index)
        self._building.discard(dead)
