"""The inside of an agent, which the package's tools and commands work with too."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from matinee.algorithms import settings
from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_name
from matinee.envs import wrappers
from matinee.envs.source import Source
from matinee.errors import DivergedError, InputError, TrainingError
from matinee.machine import return_free_memory
from matinee.parallel.trainers import check_trainable, count_workers, prepare_trainer
from matinee.runs.agent_file import WRAPPERS, SavedAgent, recipe_of
from matinee.runs.checkpoints import Checkpoint
from matinee.runs.folder import Anchored
from matinee.runs.naming import taken_from
from matinee.runs.plan import Plan
from matinee.runs.referee import patience, step_cost
from matinee.runs.run import Learner, Run
from matinee.runs.settings_file import RunSettings, versions
from matinee.runs.warm_start import warm_start
from matinee.training.evaluation import Evaluation, chooser, run_episodes
from matinee.training.fitting import new_program, program_on
from matinee.training.inference import Inference
from matinee.training.limits import diverged, is_finite
from matinee.training.program import Program, State, Weights
from matinee.training.trainer import Trainer


class Trainee:
    """Weights, their environments and their run. Once there is a trainer, it has the weights and steps."""

    def __init__(self, program: Program, env_json: dict[str, Any], seed: int, workers: int | None) -> None:
        self.program, self.env_json, self.seed, self.workers = program, env_json, seed, workers
        self.run = Run()
        self.ray: str | None = None
        self.started_from: str | None = None
        self.random_until: int = getattr(program.algorithm, "learning_starts", 0)  # see `SavedAgent`
        self.source: Source | None = None  # a loaded agent has none until it needs one
        self.recipe: Any = None  # what a copy of an agent makes its source from
        self.eval_source: Source | None = None
        self.trainer: Trainer | None = None  # from the first need of it until `close`
        self._weights: Weights | None = None  # while there is no trainer. None is the seed's own
        self._steps = 0
        self._statistics: wrappers.Statistics = {}
        self._frozen: tuple[Any, Inference] | None = None  # and the point of training at which it was made
        self._learning_on: threading.Thread | None = None
        self._lock = threading.RLock()
        self._closed = self._diverged = False

    @classmethod
    def new(
        cls,
        algorithm: Algorithm,
        env: Any,
        seed: int,
        n_envs: int | None,
        workers: int | None,
        ray: str | None,
    ) -> Self:
        with contextlib.ExitStack() as on_failure:
            source = on_failure.enter_context(contextlib.closing(Source(env)))
            trainee = cls(new_program(algorithm, source, n_envs), source.to_json(), seed, workers)
            trainee.source, trainee.ray = source, ray
            check_trainable(trainee.program, source, workers, ray)
            on_failure.pop_all()
        return trainee

    @classmethod
    def from_saved(cls, saved: SavedAgent, env: Any = None, workers: int | None = None) -> Self:
        trainee = cls(Program.of(saved.algorithm, saved.spaces), saved.env, saved.seed, workers)
        trainee._weights, trainee._steps, trainee.run = saved.weights, saved.steps, Run(saved.steps)
        trainee.random_until, trainee._statistics = saved.random_until, saved.statistics
        if env is not None:
            trainee._attach(env)
        return trainee

    @property
    def steps(self) -> int:
        return trainer.steps if (trainer := self.trainer) else self._steps

    @property
    def weights(self) -> Weights:
        with self._lock:
            trainer, weights = self.trainer, self._weights
        return trainer.weights if trainer else weights or self.program.fresh_weights(self.seed)

    @property
    def is_untrained(self) -> bool:
        return self.steps <= self.random_until

    @property
    def inference(self) -> Inference:
        if self._diverged:
            raise diverged(self.program.algorithm)
        frozen, point = self._frozen, (self.steps, trainer.updates_owed if (trainer := self.trainer) else 0)
        if frozen is None or frozen[0] != point:
            frozen = self._frozen = point, Inference(self.program, self.weights)
        return frozen[1]

    @property
    def statistics(self) -> wrappers.Statistics:
        """Of Gymnasium's normalising wrappers. Only the thread that steps the copies may ask them anew."""
        if self.trainer and self.source and self.source.normalizes and not self._learns_elsewhere:
            with contextlib.suppress(TrainingError):  # a worker has died, so the last ones must do
                self._statistics = wrappers.pooled(self.trainer.call_env(wrappers.read_statistics))
        return self._statistics

    @property
    def borrows(self) -> bool:
        """Whether it was lent an instance of an environment, which cannot go to another process."""
        return any(source and source.is_lent for source in (self.source, self.eval_source))

    def count_workers(self) -> int:
        return count_workers(self.program, self.training_source(), self.workers)

    def start_from(self, path: str | os.PathLike[str]) -> None:
        """Before there is a trainer."""
        self.program, self._weights, self._statistics = warm_start(
            Anchored(path).nearest, self.program, self.seed
        )
        self.started_from, self.random_until, self._frozen = str(Path(path).resolve()), -1, None

    def restore(self, checkpoint: Checkpoint) -> None:
        """Make the trainer as a checkpoint has it."""
        self.program, self.random_until = checkpoint.program, checkpoint.header["random_until"]
        self._statistics = taken_from(WRAPPERS, checkpoint.arrays)
        self.training(checkpoint.state)

    def saved(self) -> SavedAgent:
        algorithm, spaces, weights = self.program.algorithm, self.program.spaces, self.weights
        if self._diverged or not is_finite(weights):
            raise diverged(algorithm)
        return SavedAgent(
            algorithm,
            spaces,
            weights,
            self.steps,
            self.seed,
            self.env_json,
            self.random_until,
            self.statistics,
        )

    def run_settings(self, plan: Plan) -> RunSettings:
        return RunSettings(
            algorithm=algorithm_name(self.program.algorithm),
            seed=self.seed,
            workers=self.workers,
            start_from=self.started_from,
            plan=plan,
            env=self.env_json,
            eval_env=self.eval_source.to_json() if self.eval_source else None,
            settings=settings.to_data(self.program.algorithm),
            versions=versions(),
        )

    def training_source(self) -> Source:
        if self._closed:
            raise InputError("This agent is closed, and so is its environment: pass env=, or load it again.")
        with self._lock:
            return self.source or self._attach(self.recipe or recipe_of(self.env_json))

    def evaluation_source(self) -> Source:
        if self.eval_source and (self.eval_source.is_lent or not self._closed):
            return self.eval_source
        return self.training_source()

    def training(self, state: State | None = None) -> Trainer:
        """The trainer. If there is none yet, one that starts from `state` or else from the weights."""
        if self.trainer is None:
            source, program = self.training_source(), self.program
            check_trainable(program, source, self.workers, self.ray)
            # Both go on in other threads, so they must begin before anything waits for the weights.
            if state is None and self._weights is None:
                program.start_compiling_weights()
            make_trainer = prepare_trainer(program, source, self.seed, self.workers, self.ray)
            trainer = make_trainer(
                state or program.first_state(self.weights, self.seed, self._steps, self.random_until)
            )
            with self._lock:
                self.trainer, self._weights = trainer, None
            if self._statistics and source.normalizes:
                trainer.call_env(wrappers.write_statistics, self._statistics)
            self.run.attach(trainer)
        return self.trainer

    def follow(
        self, plan: Plan, callback: Callable[[dict[str, float]], Any] | None, progress: bool | str
    ) -> None:
        source, run = self.training_source(), self.run
        wanted = plan.eval_every or plan.target_return is not None
        with self._learning():
            evaluates = (wanted or run.folder) and plan.eval_every != 0
            if wanted and self._evaluating_disturbs():
                raise InputError(
                    "Evaluating on the one instance would cut its training episodes short: pass eval_env."
                )
            run.begin(plan, lambda: self.run_settings(plan))
            trainer, evaluates = self.training(), evaluates and not self._evaluating_disturbs()
            cost = step_cost(self.program.algorithm, compiled=source.compiled is not None)
            judge = self.judge if evaluates else None
            run.learn(Learner(trainer, self.seed, self.saved, judge, cost), callback, progress)

    def judge(self, episodes: int, seed: int, **options: Any) -> Evaluation:
        """An evaluation in the middle of a run, which gives up at an episode that does not end."""
        max_steps = patience(self.steps, self.run.history, self.evaluation_source().time_limit)
        return self.evaluate(episodes, seed, max_steps, until_cut_off=True, **options)

    def evaluate(
        self,
        episodes: int,
        seed: int,
        max_steps: int,
        *,
        env: Any = None,
        deterministic: bool = True,
        saved: SavedAgent | None = None,
        **options: Any,
    ) -> Evaluation:
        """Of the agent as it is, or as it was `saved`. The `options` are those of `run_episodes`."""
        inference = Inference(self.program, saved.weights) if saved else self.inference
        statistics = saved.statistics if saved else self.statistics
        source = self.evaluation_source() if env is None else Source(env)
        with contextlib.ExitStack() as stack:
            stack.enter_context(source.lock)
            if self.source and self.source.trains_on(source):
                if self._learns_elsewhere:
                    raise InputError(
                        "Another thread is training on this very environment: pass env= or eval_env."
                    )
                if self.trainer:
                    self.trainer.restart_episodes()
            elif env is not None:
                stack.callback(source.close)
            self.program.spaces.check_serves(source.spaces, source.name)
            stack.enter_context(wrappers.frozen_statistics(source.sample, statistics))
            spaces, choose = (
                source.spaces.held_as(self.program.spaces),
                chooser(inference, seed, deterministic),
            )
            result = run_episodes(source, spaces, choose, episodes, seed, max_steps, **options)
        return dataclasses.replace(result, untrained=self.is_untrained)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(return_free_memory)
            stack.callback(self.run.close)
            for source in (self.source, self.eval_source):
                if source and not self._closed:
                    stack.callback(source.close)
            self._closed = True
            if trainer := self.trainer:
                stack.callback(trainer.close)
                self._statistics, self.run.journal = self.statistics, None
                with self._lock:
                    self._weights, self._steps, self.trainer = trainer.weights, trainer.steps, None

    def _evaluating_disturbs(self) -> bool:
        self.training()  # only its copies can show that a factory returns one instance
        return self.training_source().trains_on(self.evaluation_source())

    @property
    def _learns_elsewhere(self) -> bool:
        return self._learning_on not in (None, threading.current_thread())

    @contextlib.contextmanager
    def _learning(self) -> Iterator[None]:
        with self._lock:
            if self._learns_elsewhere:
                raise InputError(
                    "This agent is learning on another thread: wait for that, or copy the agent."
                )
            earlier, self._learning_on, self._diverged = self._learning_on, threading.current_thread(), False
        try:
            yield
        except DivergedError:
            self._diverged = True  # the weights may still be finite, though their outputs are not
            raise
        finally:
            self._learning_on = earlier

    def _attach(self, env: Any) -> Source:
        with contextlib.ExitStack() as on_failure:
            source = on_failure.enter_context(contextlib.closing(Source(env)))
            self.program = program_on(source, self.program)
            self.source, self.env_json, self._frozen = source, source.to_json(), None
            wrappers.write_statistics(source.sample, self._statistics)
            on_failure.pop_all()
        return source
