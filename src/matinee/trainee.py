"""The inside of an agent, which the package's tools and commands work with too."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from matinee.algorithms import settings
from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_name
from matinee.envs.source import Source
from matinee.errors import InputError
from matinee.parallel.trainers import check_trainable, count_workers, prepare_trainer
from matinee.runs.agent_file import SavedAgent, recipe_of
from matinee.runs.plan import Plan
from matinee.runs.referee import step_cost
from matinee.runs.run import Learner, Run
from matinee.runs.settings_file import RunSettings, versions
from matinee.runs.warm_start import warm_weights
from matinee.training.evaluation import Evaluation
from matinee.training.inference import Inference
from matinee.training.program import Program, State, Weights
from matinee.training.trainer import Trainer


class Trainee:
    """Weights, their environments and their run. Once there is a trainer, it has the weights and steps."""

    def __init__(self, program: Program, env_json: dict[str, Any], seed: int, workers: int | None) -> None:
        self.program, self.env_json, self.seed, self.workers = program, env_json, seed, workers
        self.run = Run()
        self.ray: str | None = None
        self.started_from: str | None = None
        self.source: Source | None = None  # a loaded agent has none until it needs one
        self.eval_source: Source | None = None
        self.trainer: Trainer | None = None  # from the first need of it until `close`
        self._weights: Weights | None = None  # while there is no trainer. None is the seed's own
        self._steps = 0
        self._frozen: tuple[int, Inference] | None = None  # and the steps at which it was made
        self._closed = False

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
            trainee = cls(_program_for(algorithm, source, n_envs), source.to_json(), seed, workers)
            trainee.source, trainee.ray = source, ray
            check_trainable(trainee.program, source, workers, ray)
            on_failure.pop_all()
        return trainee

    @classmethod
    def from_saved(cls, saved: SavedAgent, env: Any = None, workers: int | None = None) -> Self:
        trainee = cls(Program.of(saved.algorithm, saved.spaces), saved.env, saved.seed, workers)
        trainee._weights, trainee._steps, trainee.run = saved.weights, saved.steps, Run(saved.steps)
        if env is not None:
            trainee._attach(env)
        return trainee

    @property
    def steps(self) -> int:
        return self.trainer.steps if self.trainer else self._steps

    @property
    def weights(self) -> Weights:
        return (
            self.trainer.weights if self.trainer else self._weights or self.program.fresh_weights(self.seed)
        )

    @property
    def inference(self) -> Inference:
        if self._frozen is None or self._frozen[0] != self.steps:
            self._frozen = self.steps, Inference(self.program, self.weights)
        return self._frozen[1]

    @property
    def borrows(self) -> bool:
        """Whether it was lent an instance of an environment, which cannot go to another process."""
        return any(source and source.is_lent for source in (self.source, self.eval_source))

    def count_workers(self) -> int:
        return count_workers(self.program, self.training_source(), self.workers)

    def start_from(self, path: str | os.PathLike[str]) -> None:
        """Before there is a trainer."""
        self._weights, self._frozen = warm_weights(Path(path), self.program, self.seed), None
        self.started_from = str(Path(path).resolve())

    def saved(self) -> SavedAgent:
        program = self.program
        return SavedAgent(
            program.algorithm, program.spaces, self.weights, self.steps, self.seed, self.env_json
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
        return self.source or self._attach(recipe_of(self.env_json))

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
            if state is None:
                trained = self._steps > 0 or self.started_from is not None
                state = program.first_state(self.weights, self.seed, self._steps, trained=trained)
            self.trainer = make_trainer(state)
            self._weights = None
            self.run.attach(self.trainer)
        return self.trainer

    def follow(
        self,
        plan: Plan,
        evaluate: Callable[..., Evaluation],
        callback: Callable[[dict[str, float]], Any] | None,
        progress: bool | str,
    ) -> None:
        compiled, run = self.training_source().compiled is not None, self.run
        wanted = plan.eval_every or plan.target_return is not None
        disturbs = self._trains_on(self.evaluation_source())
        if wanted and disturbs:
            raise InputError(
                "Evaluating on the one instance would cut its training episodes short: pass eval_env."
            )
        run.begin(plan, lambda: self.run_settings(plan))
        judge = evaluate if (wanted or run.folder) and not disturbs else None
        cost = step_cost(self.program.algorithm, compiled=compiled)
        run.learn(Learner(self.training(), self.seed, self.saved, judge, cost), callback, progress)

    def make_way_on(self, source: Source) -> None:
        """Before an evaluation, which cuts off the training episodes if it steps their instance."""
        if self.trainer and self._trains_on(source):
            self.trainer.restart_episodes()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.run.close)
            for source in (self.source, self.eval_source):
                if source and not self._closed:
                    stack.callback(source.close)
            self._closed = True
            if trainer := self.trainer:
                stack.callback(trainer.close)
                self._weights, self._steps, self.trainer = trainer.weights, trainer.steps, None

    def _attach(self, env: Any) -> Source:
        with contextlib.ExitStack() as on_failure:
            source = on_failure.enter_context(contextlib.closing(Source(env)))
            self.program.spaces.check_serves(source.spaces, source.name)
            self.program = _program_for(self.program.algorithm, source, None)
            self.source, self.env_json, self._frozen = source, source.to_json(), None
            on_failure.pop_all()
        return source

    def _trains_on(self, source: Source) -> bool:
        return bool(self.source and self.source.is_lent and source.innermost is self.source.innermost)


def _program_for(algorithm: Algorithm, source: Source, n_envs: int | None) -> Program:
    if (fixed := source.fixed_copies) and n_envs not in (None, fixed):
        what = f"This VectorEnv has {fixed} copies" if source.is_vector else "An instance is never copied"
        raise InputError(
            f"{what}, so n_envs cannot be {n_envs}: pass the environment's id, class or factory."
        )
    copies = fixed or (algorithm.n_envs if n_envs is None else n_envs)
    return Program.of(dataclasses.replace(algorithm, n_envs=copies).fitted_to(source.spaces), source.spaces)
