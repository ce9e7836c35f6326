"""Training many agents stage by stage, side by side, so that the hopeless can be stopped early."""

import collections
import contextlib
import dataclasses
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from matinee.agent import Agent
from matinee.algorithms.base import Algorithm
from matinee.errors import DivergedError, InputError
from matinee.parallel.crew import Crew
from matinee.parallel.worker import LocalWorker, request
from matinee.runs.referee import patience
from matinee.tools.study import Attempt
from matinee.training.evaluation import MAX_STEPS, warn_if_cut_off

STAGES = 4  # of a trial, each of which ends with a score
_LOOKS = 20  # at whether a target is reached, over an attempt's steps


@dataclasses.dataclass
class Bench:
    """Trains one attempt at a time, in this process or in a worker."""

    algorithm: Algorithm
    env: Any
    steps: int
    target_return: float | None
    eval_episodes: int
    options: dict[str, Any]  # of each agent
    _agent: Agent | None = None

    def advance(self, attempt: Attempt) -> Attempt:
        """The attempt after its next stage. Only its settings can fail it: other errors are raised."""
        if not attempt.scores:
            try:
                self._begin(attempt)
            except InputError as error:  # such as too little memory, which the defaults had
                return dataclasses.replace(attempt, state="failed", failure=str(error))
        try:
            return self._stage(attempt)
        except DivergedError:
            return dataclasses.replace(attempt, state="failed", failure="Training diverged.")

    def close(self) -> None:
        agent, self._agent = self._agent, None
        if agent:
            agent.close()

    def _begin(self, attempt: Attempt) -> None:
        self.close()
        algorithm = dataclasses.replace(self.algorithm, **attempt.settings)
        gc.collect()  # the last agent's replay buffer may be held by a cycle
        self._agent = Agent(algorithm, self.env, seed=attempt.seed, **self.options)

    def _stage(self, attempt: Attempt) -> Attempt:
        agent, done, searching = self._agent, len(attempt.scores), attempt.phase == "search"
        assert agent
        stages = STAGES if searching else 1
        agent.learn(
            self.steps * (done + 1) // stages - self.steps * done // stages,
            target_return=self.target_return,
            eval_every=None if self.target_return is None else max(1, self.steps // _LOOKS),
        )
        # By the whole budget, so that an early stage is not cut off sooner than a late one.
        limit = patience(
            self.steps if searching else MAX_STEPS,
            agent.history,
            agent.trainee.evaluation_source().time_limit,
        )
        score = agent.trainee.evaluate(self.eval_episodes, attempt.seed, limit, until_cut_off=searching)
        warn_if_cut_off(score)
        return dataclasses.replace(
            attempt,
            state="complete" if agent.reached_target or done + 1 == stages else "running",
            scores=(*attempt.scores, score.mean),
            steps=agent.steps,
            reached_target=agent.reached_target,
        )


class Benches:
    """`size` benches. One is this process itself. `note` hears of each stage, and may end the attempt."""

    def __init__(self, bench: Bench, size: int, note: Callable[[Attempt], None]) -> None:
        self._bench, self._size, self._note = bench, size, note
        self._crew: Crew | None = None

    def run(self, attempts: Iterator[Attempt]) -> None:
        """To their ends. The next is only asked for once a bench is free, so it can build on the others."""
        if self._size > 1:
            return self._spread(attempts)
        for attempt in attempts:
            while attempt.state == "running":
                self._update(attempt, self._bench.advance(attempt))

    def close(self) -> None:
        with contextlib.closing(self._bench):
            if self._crew:
                self._crew.close()

    def _spread(self, attempts: Iterator[Attempt]) -> None:
        bench = self._bench
        crew = self._crew = self._crew or Crew(self._size, lambda _: lambda: bench, LocalWorker)
        taken: dict[int, Attempt] = {}
        deaths, more = collections.Counter[int](), True
        while more or taken:
            for index in crew.free():
                if attempt := taken.pop(index, None):  # only a replacement is free with an attempt in hand
                    deaths[id(attempt)] += 1
                    attempt = self._after_death(attempt, again=deaths[id(attempt)] == 1)
                if attempt := attempt or next(attempts, None):
                    taken[index] = attempt
                    crew.workers[index].send(request("advance", attempt))
                else:
                    more = False
            for index, answer in crew.answers():
                self._update(taken[index], answer)
                if taken[index].state == "running":
                    crew.workers[index].send(request("advance", taken[index]))
                else:
                    del taken[index]

    def _after_death(self, attempt: Attempt, again: bool) -> Attempt | None:
        if again:
            warnings.warn(f"A worker died, so trial {attempt.trial} starts again.", stacklevel=2)
            attempt.scores = ()
            return attempt
        self._update(attempt, dataclasses.replace(attempt, state="failed", failure="Its worker died twice."))
        return None

    def _update(self, attempt: Attempt, later: Attempt) -> None:
        vars(attempt).update(vars(later))
        self._note(attempt)
