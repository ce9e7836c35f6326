"""What A3C and IMPALA share: workers that collect their own rollouts, and never wait for each other."""

import abc
import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from matinee.algorithms.base import Algorithm
from matinee.envs.copies import Episode, Member
from matinee.envs.rows import Rows
from matinee.envs.source import make_copies
from matinee.parallel.crew import Build, Crew
from matinee.parallel.share import Share
from matinee.parallel.worker import Worker
from matinee.spaces import Spaces
from matinee.training.collector import Collector
from matinee.training.program import Program, State
from matinee.training.tally import episode_means
from matinee.training.trainer import Trainer


class AsynchronousTrainer(Trainer):
    """Within `learning`, the workers go on between calls of `advance`. Outside it they are still."""

    def __init__(
        self, program: Program, state: State, workers: int, start: Callable[[Build], Worker]
    ) -> None:
        super().__init__(program, state)
        self.report_every = max(self.report_every, 4 * workers * program.rollout_steps * program.copies)
        self._budget: int | None = None
        self._episodes: list[Episode] = []
        self._updates = self._lag = 0  # since the last report
        self.crew = Crew(workers, self._build, start)
        try:
            self._settle()
        except BaseException:
            self.crew.close()
            raise

    @contextlib.contextmanager
    def learning(self, budget: int) -> Iterator[None]:
        self._settle()
        self._budget = budget
        try:
            with super().learning(budget):
                self._begin()
                yield
            self._settle()
        except BaseException:
            self._halt()
            self._accept(self.crew.abandon())
            raise
        finally:
            self._budget = None

    def advance(self, until: int, seconds: float) -> None:
        with self.learning(until) if self._budget is None else contextlib.nullcontext():
            assert self._budget is not None
            self._advance(until, self._budget, time.perf_counter() + seconds)

    def report(self) -> dict[str, float]:
        """`staleness` is how many other updates came between a policy and its own gradient, on average."""
        own = {"staleness": self._lag / self._updates if self._updates else math.nan}
        episodes, self._episodes, self._updates, self._lag = self._episodes, [], 0, 0
        return super().report() | own | episode_means(episodes)

    def call_env(self, name: Member, *args: Any, **kwargs: Any) -> list[Any]:
        self._settle()
        return self.crew.call_env(name, args, kwargs)

    def set_env_attr(self, name: str, value: Any) -> None:
        self._settle()
        self.crew.set_env_attr(name, value)

    def close(self) -> None:
        self.crew.close()

    @abc.abstractmethod
    def _build(self, index: int) -> Build: ...

    @abc.abstractmethod
    def _advance(self, until: int, budget: int, deadline: float) -> None: ...

    @abc.abstractmethod
    def _accept(self, answers: Iterable[tuple[int, Any]]) -> None: ...

    def _begin(self) -> None:
        """The workers are still, and about to go on from `state`."""

    def _halt(self) -> None:
        """Have the workers answer their requests as soon as they can."""

    def _settle(self) -> None:
        self._halt()
        self._accept(self.crew.drain())


class Roller(Share):
    """A worker's object that rolls out a whole set of copies of its own."""

    def __init__(
        self, algorithm: Algorithm, spaces: Spaces, factory: Any, seed: int, index: int, steps: int
    ) -> None:
        self.program = program = Program.of(algorithm, spaces)
        rows = Rows(spaces, program.rollout_steps, program.copies)
        self.copies = make_copies(factory, range(program.copies), rows, seed, group=index)
        self.collector = Collector(program, self.copies, steps)
