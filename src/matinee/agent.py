"""The public object: an algorithm, its weights, and the environment that it learns on."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from matinee.algorithms.base import Algorithm
from matinee.envs.recipe import Environment
from matinee.envs.source import Source
from matinee.errors import InputError, whole_number
from matinee.parallel.trainers import check_trainable, make_trainer
from matinee.policy import Policy
from matinee.runs.agent_file import SavedAgent
from matinee.runs.history import History
from matinee.runs.progress import Progress
from matinee.spaces import Spaces
from matinee.training.evaluation import MAX_STEPS, Evaluation, chooser, run_episodes
from matinee.training.inference import Inference
from matinee.training.limits import MOST_STEPS
from matinee.training.program import Program, Weights
from matinee.training.trainer import Trainer

Callback = Callable[["Agent", dict[str, float]], Any]

_TICK = 0.2  # seconds between looks at the clock and the progress bar


class Agent(Policy):
    """An algorithm on an environment.

    `env` and `eval_env` are each a Gymnasium id, a class or factory, one instance, a `VectorEnv`, a
    `CompiledEnv` or an `Environment`. `n_envs` overrides the algorithm's. The same `seed` gives the same
    weights.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        env: Any,
        *,
        seed: int = 0,
        n_envs: int | None = None,
        workers: int | None = None,
        eval_env: Any = None,
    ) -> None:
        if not isinstance(algorithm, Algorithm):
            raise InputError(f"algorithm must be an algorithm's settings, such as PPO(), not {algorithm!r}.")
        self._set_up(seed, workers)
        try:
            source = self._source = Source(env)
            self._fit(algorithm, source, n_envs)
            check_trainable(self._program, source, self._workers)
            if eval_env is not None:
                self._eval_source = Source(eval_env)
                self.spaces.check_serves(self._eval_source.spaces, "eval_env")
        except BaseException:
            self.close()
            raise

    @property
    def algorithm(self) -> Algorithm:
        """The settings, with those that depend on the spaces filled in."""
        return self._program.algorithm

    @property
    def spaces(self) -> Spaces:
        return self._program.spaces

    @property
    def steps(self) -> int:
        """Environment steps so far."""
        return self._trainer.steps if self._trainer else self._steps

    def learn(
        self,
        steps: int,
        callback: Callback | None = None,
        *,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> Self:
        """Add `steps` to the budget, and run whole iterations until it is met.

        `callback(agent, metrics)` is called at each report, about every 1,000 steps, and stops the run by
        returning False. So does `time_limit`, in seconds. A run that stops early drops the rest of its budget.
        """
        budget = self._budget + whole_number("steps", steps, 0, MOST_STEPS - self._budget)
        if time_limit is not None and not time_limit > 0:
            raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
        started = time.perf_counter()
        trainer, self._budget = self._training(), budget
        try:
            with (
                trainer.shield.watching(),
                Progress(self.steps, budget, self.history) if progress else contextlib.nullcontext() as bar,
            ):
                self._loop(trainer, callback, bar, started, started + (time_limit or math.inf))
        finally:
            self._budget = min(self._budget, self.steps)
            self._seconds += time.perf_counter() - started
        return self

    def evaluate(
        self,
        episodes: int = 10,
        *,
        env: Any = None,
        seed: int = 0,
        deterministic: bool = True,
        max_steps: int = MAX_STEPS,
    ) -> Evaluation:
        """Undiscounted returns on fresh episodes, which are the same for every agent. Nothing is learned."""
        with contextlib.ExitStack() as stack:
            if env is None:
                source = self._eval_source or self._open_source()
            else:
                source = Source(env)
                stack.callback(source.close)
            if (
                self._source
                and self._source.is_lent
                and source.innermost is self._source.innermost
                and self._trainer
            ):
                self._trainer.restart_episodes()
            self.spaces.check_serves(source.spaces, source.name)
            return run_episodes(
                source, chooser(self._inference, seed, deterministic), episodes, seed, max_steps
            )

    def call_env(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training copy, through wrappers and workers, or read an attribute."""
        return self._training().call_env(name, *args, **kwargs)

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every training copy. Evaluation's copy is left as it is."""
        self._training().set_env_attr(name, value)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write actor, critics, optimiser, normalisers, spaces and settings to one safetensors file."""
        self._saved().write(Path(path))

    def close(self) -> None:
        """Close the environments and workers that the agent made. It can still act and be saved."""
        with contextlib.ExitStack() as stack:
            for source in (self._source, self._eval_source):
                if source and not self._closed:
                    stack.callback(source.close)
            self._closed = True
            if trainer := self._trainer:
                stack.callback(trainer.close)
                self._weights, self._steps, self._trainer = trainer.weights, trainer.steps, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Agent: {type(self.algorithm).__name__} on {self._env_json['name']}, {self.steps:,} steps>"

    def _set_up(self, seed: int, workers: int | None) -> None:
        self.seed = whole_number("seed", seed, 0, 2**63)
        super().__init__(self.seed)
        self.history = History()
        self._workers = None if workers is None else whole_number("workers", workers, 1, 4096)
        self._source: Source | None = None
        self._eval_source: Source | None = None
        self._trainer: Trainer | None = None  # made when it is first needed
        self._weights: Weights | None = None  # those that the trainer starts from
        self._frozen: tuple[int, Inference] | None = None
        self._steps = self._budget = 0
        self._seconds, self._closed = 0.0, False

    def _fit(self, algorithm: Algorithm, source: Source, n_envs: int | None) -> None:
        if source.fixed_copies and n_envs not in (None, source.fixed_copies):
            what = (
                f"This VectorEnv has {source.fixed_copies} copies"
                if source.is_vector
                else "An instance is never copied"
            )
            raise InputError(
                f"{what}, so n_envs cannot be {n_envs}: pass the environment's id, class or factory."
            )
        copies = source.fixed_copies or (algorithm.n_envs if n_envs is None else n_envs)
        self._program = Program.of(
            dataclasses.replace(algorithm, n_envs=copies).fitted_to(source.spaces), source.spaces
        )
        self._env_json = source.to_json()

    @classmethod
    def _from_saved(cls, saved: SavedAgent, env: Any = None, workers: int | None = None) -> Self:
        agent = cls.__new__(cls)
        agent._set_up(saved.seed, workers)
        agent._program, agent._env_json = Program.of(saved.algorithm, saved.spaces), saved.env
        agent._weights, agent._steps, agent._budget = saved.weights, saved.steps, saved.steps
        if env is not None:
            agent._attach(env)
        return agent

    def _attach(self, env: Any) -> Source:
        source = Source(env)
        try:
            self.spaces.check_serves(source.spaces, source.name)
            self._fit(self.algorithm, source, None)
        except BaseException:
            source.close()
            raise
        self._source = source
        return source

    def _saved(self) -> SavedAgent:
        return SavedAgent(
            self.algorithm, self.spaces, self._inference.weights, self.steps, self.seed, self._env_json
        )

    def _open_source(self) -> Source:
        if self._closed:
            raise InputError("This agent is closed, and so is its environment: pass env=, or load it again.")
        if self._source:
            return self._source
        if (recipe := Environment.from_json(self._env_json)) is None:
            wrapped = (
                f" wrapped in {', '.join(self._env_json['wrappers'])}" if self._env_json["wrappers"] else ""
            )
            raise InputError(
                f"This agent was trained on {self._env_json['name']!r}{wrapped}, and loading runs no code that "
                "a file names: give the environment again."
            )
        return self._attach(recipe)

    def _training(self) -> Trainer:
        if self._trainer is None:
            source = self._open_source()
            check_trainable(self._program, source, self._workers)
            weights = self._weights or self._program.fresh_weights(self.seed)
            state = self._program.first_state(
                weights, self.seed, self._steps, trained=self._weights is not None and self._steps > 0
            )
            self._trainer, self._weights = (
                make_trainer(self._program, state, source, self.seed, self._workers),
                None,
            )
        return self._trainer

    @property
    def _inference(self) -> Inference:
        if (
            self._frozen is None
            or self._frozen[0] != self.steps
            or self._frozen[1].program is not self._program
        ):
            weights = (
                self._trainer.weights
                if self._trainer
                else self._weights or self._program.fresh_weights(self.seed)
            )
            self._frozen = self.steps, Inference(self._program, weights)
        return self._frozen[1]

    def _loop(
        self,
        trainer: Trainer,
        callback: Callback | None,
        bar: Progress | None,
        started: float,
        deadline: float,
    ) -> None:
        reported, go_on = trainer.steps, True
        while go_on and trainer.steps < self._budget:
            due = min(self._budget, (reported // trainer.report_every + 1) * trainer.report_every)
            trainer.advance(due, _TICK)
            go_on = (now := time.perf_counter()) < deadline
            if trainer.steps >= due or not go_on:
                reported = trainer.steps
                metrics = {"steps": reported, "seconds": self._seconds + now - started} | trainer.report()
                self.history.append(metrics)
                if callback and (answer := callback(self, metrics)) is not None and not answer:
                    go_on = False
            if bar:
                bar.show(trainer.steps)


def load(path: str | os.PathLike[str], env: Any = None, algorithm: Algorithm | None = None) -> Agent:
    """An agent from its file or run folder, ready to act, or to learn on from an empty replay buffer.

    No code that the file names is run. If `env` was not a plain id, give it again in order to evaluate or
    learn. If the algorithm held code, such as your own `network`, give `algorithm` again.
    """
    return Agent._from_saved(SavedAgent.read(Path(path), algorithm), env)
