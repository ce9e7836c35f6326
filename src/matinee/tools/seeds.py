"""One algorithm on many seeds, spread over cores or over a Ray cluster."""

import collections
import contextlib
import dataclasses
import io
import itertools
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from matinee.agent import Agent, agent_around
from matinee.algorithms.base import Algorithm
from matinee.envs.source import Source
from matinee.errors import InputError, TrainingError, whole_number
from matinee.interrupts import exiting_on_sigterm
from matinee.parallel.cluster import Cluster, check_address
from matinee.parallel.cores import usual_workers
from matinee.parallel.crew import Build, Crew
from matinee.parallel.trainers import worker_bytes
from matinee.parallel.worker import GRACE, LocalWorker, Worker, request
from matinee.runs.agent_file import SavedAgent
from matinee.runs.folder import Anchored, check_empty
from matinee.runs.history import History
from matinee.runs.tensor_file import writing
from matinee.trainee import Trainee
from matinee.training.limits import MOST_STEPS

MOST_SEEDS = 4096
_SECONDS_TO_STOP = 60.0  # in which a seed that is interrupted can write its checkpoint


def train_seeds(
    algorithm: Algorithm,
    env: Any,
    steps: int,
    seeds: int | Iterable[int] = 5,
    *,
    seed: int = 0,
    n_envs: int | None = None,
    workers: int | None = None,
    eval_env: Any = None,
    out: str | os.PathLike[str] | None = None,
    ray: str | None = None,
    learn: Callable[[Agent, int], Any] | None = None,
) -> list[Agent]:
    """An agent for each seed, as `Agent(algorithm, env, seed=N, ...).learn(steps)` would give it.

    `seeds` is a list, or a count from `seed`. `n_envs`, `workers` and `eval_env` are each agent's, and as
    many agents train at once as there are cores for, here or on the cluster at `ray`. Each seed's run folder
    is `out/seed-N`. `learn(agent, steps)` replaces `agent.learn(steps)`, and may run in another process.
    """
    numbers, steps = _numbers(seeds, seed), whole_number("steps", steps, 0, MOST_STEPS)
    if ray is not None:
        check_address(ray)
        workers = 1 if workers is None else workers
    settings = {"n_envs": n_envs, "workers": workers, "eval_env": eval_env}
    job = _Job(algorithm, env, steps, settings, None if out is None else Anchored(out), learn)
    for folder in filter(None, map(job.folder, numbers)):
        check_empty(folder)
    with Agent(algorithm, env, **settings) as sample:  # refuses bad input before any process starts
        each, at_once = sample.trainee.count_workers(), min(len(numbers), agents_at_once(sample.trainee))
    if ray is not None:
        if sample.trainee.borrows:
            raise InputError("An instance cannot be copied to a cluster: pass the id, class or factory.")
        cluster = Cluster(ray, len(numbers), at_least=1, cpus=each)
        results = _spread(dataclasses.replace(job, far=True), numbers, cluster.size, cluster.start)
    elif at_once > 1:
        results = _spread(job, numbers, at_once, LocalWorker)
    else:
        results = {number: job.train(number) for number in numbers}
    return [job.revive(results[number]) for number in numbers]


def agents_at_once(trainee: Trainee) -> int:
    """How many like it this machine has room to train side by side. Workers leave an accelerator idle."""
    if trainee.borrows or jax.default_backend() != "cpu":
        return 1
    return max(1, usual_workers(worker_bytes(trainee.program)) // trainee.count_workers())


class _Result(NamedTuple):
    saved: SavedAgent
    history: History
    archive: bytes | None  # the run folder, if it was written on another machine


@dataclasses.dataclass(frozen=True)
class _Job:
    algorithm: Algorithm
    env: Any
    steps: int
    settings: dict[str, Any]
    out: Anchored | None
    learn: Callable[[Agent, int], Any] | None
    far: bool = False  # whether `out` is on another machine than the training

    def folder(self, seed: int) -> Anchored | None:
        return self.out and self.out / f"seed-{seed}"

    def train(self, seed: int) -> _Result:
        if not (self.far and self.out):
            return self._train(seed, self.folder(seed))
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            result, archive = self._train(seed, folder := Path(f"seed-{seed}")), io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(Path(scratch, folder), folder)
        return result._replace(archive=archive.getvalue())

    def bring_home(self, result: _Result) -> _Result:
        if self.out and result.archive:
            with writing(Path(self.out)), tarfile.open(fileobj=io.BytesIO(result.archive)) as tar:
                tar.extractall(self.out, filter="data")
        return result._replace(archive=None)

    def revive(self, result: _Result) -> Agent:
        trainee = Trainee.from_saved(result.saved, self.env, self.settings["workers"])
        trainee.run.history = result.history
        if (eval_env := self.settings["eval_env"]) is not None:
            trainee.eval_source = Source(eval_env)
        return agent_around(trainee)

    def _train(self, seed: int, out: os.PathLike[str] | None) -> _Result:
        with Agent(self.algorithm, self.env, seed=seed, out=out, **self.settings) as agent:
            (self.learn or Agent.learn)(agent, self.steps)
            return _Result(agent.trainee.saved(), agent.history, None)


def _spread(job: _Job, seeds: list[int], size: int, start: Callable[[Build], Worker]) -> dict[int, _Result]:
    """Each worker takes the next seed when it is free, and keeps its compiled code."""
    results: dict[int, _Result] = {}
    waiting, taken = collections.deque(seeds), dict[int, int]()
    with exiting_on_sigterm(), contextlib.ExitStack() as stack:
        crew = Crew(size, lambda _: lambda: job, start)
        stack.callback(crew.close, _SECONDS_TO_STOP if job.out else GRACE)
        while len(results) < len(seeds):
            for index in crew.free():
                # Only a replacement is free with a seed in hand.
                if index in taken and job.out and not job.far:
                    raise TrainingError(
                        f"The worker of seed {taken[index]} died: resume {str(job.folder(taken[index]))!r}."
                    )
                if index not in taken and waiting:
                    taken[index] = waiting.popleft()
                if index in taken:
                    crew.workers[index].send(request("train", taken[index]))
            for index, result in crew.answers():
                results[taken.pop(index)] = job.bring_home(result)
    return results


def _numbers(seeds: int | Iterable[int], first: int) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        first = whole_number("seed", first, 0, 2**63)
        seeds = range(first, first + whole_number("seeds", seeds, 1, MOST_SEEDS))
    numbers = [whole_number("A seed", seed, 0, 2**63) for seed in itertools.islice(seeds, MOST_SEEDS + 1)]
    if not 0 < len(set(numbers)) == len(numbers) <= MOST_SEEDS:
        raise InputError(
            f"seeds must be a count, or from 1 to {MOST_SEEDS:,} different seeds, not {numbers!r:.80}."
        )
    return numbers
