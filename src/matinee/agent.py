"""The public object: an algorithm, its weights, and the environment that it learns on."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from matinee.algorithms import settings
from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_name
from matinee.envs.source import Source
from matinee.errors import InputError, whole_number
from matinee.parallel.trainers import check_trainable, make_trainer, start_compiling
from matinee.policy import Policy
from matinee.runs.agent_file import SavedAgent, algorithm_of, recipe_of
from matinee.runs.folder import Folder, settings_in
from matinee.runs.history import History
from matinee.runs.plan import Plan
from matinee.runs.referee import step_cost
from matinee.runs.run import Learner, Run
from matinee.runs.settings_file import RunSettings, versions
from matinee.runs.warm_start import warm_weights
from matinee.spaces import Spaces
from matinee.training.evaluation import MAX_STEPS, Evaluation, chooser, run_episodes
from matinee.training.inference import Inference
from matinee.training.limits import MOST_STEPS
from matinee.training.program import Program, State, Weights
from matinee.training.trainer import Trainer

Callback = Callable[["Agent", dict[str, float]], Any]
PathLike = str | os.PathLike[str]


class Agent(Policy):
    """An algorithm on an environment.

    `env` and `eval_env` are each a Gymnasium id, a class or factory, one instance, a `VectorEnv`, a
    `CompiledEnv` or an `Environment`. `n_envs` overrides the algorithm's. The same `seed` gives the same
    weights. `start_from` is a saved agent whose networks and normalisers to begin with. `out` is a new folder
    for the run's settings, metrics, agents and checkpoints; without it nothing is written. `ray` is the
    address of a cluster to join.
    """

    _source: Source | None = None
    _eval_source: Source | None = None
    _trainer: Trainer | None = None  # made when it is first needed
    _weights: Weights | None = None  # those that the trainer starts from
    _frozen: tuple[int, Inference] | None = None  # for acting, and the steps at which it was made
    _started_from: str | None = None
    _steps = 0
    _closed = False

    def __init__(
        self,
        algorithm: Algorithm,
        env: Any,
        *,
        seed: int = 0,
        n_envs: int | None = None,
        workers: int | None = None,
        eval_env: Any = None,
        start_from: PathLike | None = None,
        out: PathLike | None = None,
        ray: str | None = None,
    ) -> None:
        if not isinstance(algorithm, Algorithm):
            raise InputError(f"algorithm must be an algorithm's settings, such as PPO(), not {algorithm!r}.")
        self._set_up(seed, workers, ray)
        try:
            source = self._source = Source(env)
            self._fit(algorithm, source, n_envs)
            check_trainable(self._program, source, self._workers, ray)
            if eval_env is not None:
                self._eval_source = Source(eval_env)
                self.spaces.check_serves(self._eval_source.spaces, "eval_env")
            if start_from is not None:
                self._start_from(start_from)
            if out is not None:
                self._run.keep_in(Folder(out, new=True))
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

    @property
    def history(self) -> History:
        """The metrics so far, as one array for each."""
        return self._run.history

    @history.setter
    def history(self, history: History) -> None:
        self._run.history = history

    @property
    def reached_target(self) -> bool:
        """Whether the latest `learn` ended by reaching its `target_return`."""
        return self._run.referee.reached(self._run.plan.target_return)

    def learn(
        self,
        steps: int | None = None,
        callback: Callback | None = None,
        *,
        time_limit: float | None = None,
        target_return: float | None = None,
        eval_every: int | None = None,
        checkpoint_every: float | None = None,
        tensorboard: bool | None = None,
        progress: bool = False,
    ) -> Self:
        """Add `steps` to the budget, and run whole iterations until it is met.

        `callback(agent, metrics)` is called at each report, about every 1,000 steps, and stops the run by
        returning False. So does `time_limit`, in seconds, and a `target_return` that two evaluations meet.
        After a stop, `learn()` finishes what was left of the budget, and `learn(steps)` drops it.

        With `out`, the best agent is chosen by an evaluation each `eval_every` steps (0 is never), and there
        is a checkpoint each `checkpoint_every` seconds. Unless given, both are paced by what they cost.
        """
        run = self._run
        kept = {"eval_every": eval_every, "checkpoint_every": checkpoint_every, "tensorboard": tensorboard}
        changes: dict[str, Any] = {name: value for name, value in kept.items() if value is not None}
        if steps is not None:
            done = min(run.plan.steps, self.steps)
            changes["steps"] = done + whole_number("steps", steps, 0, MOST_STEPS - done)
            run.referee = run.referee.for_a_new_target()
        elif not run.plan.steps:
            raise InputError("This agent has no budget to finish: say how many steps, as in learn(100_000).")
        if steps is not None or target_return is not None:
            changes["target_return"] = target_return
        self._follow(dataclasses.replace(run.plan, time_limit=time_limit, **changes), callback, progress)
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
            if self._trainer and self._trains_on(source):
                self._trainer.restart_episodes()
            self.spaces.check_serves(source.spaces, source.name)
            return run_episodes(
                source, chooser(self._inference, seed, deterministic), episodes, seed, max_steps
            )

    def call_env(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training copy, through wrappers and workers, or read an attribute."""
        results = self._training().call_env(name, *args, **kwargs)
        if self._run.journal and (args or kwargs):
            self._run.journal.note_call(name)
        return results

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every training copy. Evaluation's copy is left as it is."""
        self._training().set_env_attr(name, value)
        if self._run.journal:
            self._run.journal.note_attribute(name, value)

    def save(self, path: PathLike) -> None:
        """Write actor, critics, optimiser, normalisers, spaces and settings to one safetensors file."""
        self._saved().write(Path(path))

    def export(self, path: PathLike) -> None:
        """Write the policy as ONNX, from raw observations to actions in the environment's units."""
        from matinee.tools.export import export

        export(self, path)

    def close(self) -> None:
        """Close the environments and workers that the agent made. It can still act and be saved."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._run.close)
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

    def _set_up(self, seed: int, workers: int | None, ray: str | None = None) -> None:
        self.seed = whole_number("seed", seed, 0, 2**63)
        super().__init__(self.seed)
        self._run, self._ray = Run(), ray
        self._workers = None if workers is None else whole_number("workers", workers, 1, 4096)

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
        agent._weights, agent._steps, agent._run = saved.weights, saved.steps, Run(saved.steps)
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

    def _start_from(self, path: PathLike) -> None:
        self._weights, self._frozen = warm_weights(Path(path), self._program, self.seed), None
        self._started_from = str(Path(path).resolve())

    def _settings(self, plan: Plan) -> RunSettings:
        return RunSettings(
            algorithm=algorithm_name(self.algorithm),
            seed=self.seed,
            workers=self._workers,
            start_from=self._started_from,
            plan=plan,
            env=self._env_json,
            eval_env=self._eval_source.to_json() if self._eval_source else None,
            settings=settings.to_data(self.algorithm),
            versions=versions(),
        )

    def _saved(self) -> SavedAgent:
        return SavedAgent(
            self.algorithm, self.spaces, self._inference.weights, self.steps, self.seed, self._env_json
        )

    def _open_source(self) -> Source:
        if self._closed:
            raise InputError("This agent is closed, and so is its environment: pass env=, or load it again.")
        return self._source or self._attach(recipe_of(self._env_json))

    def _trains_on(self, source: Source) -> bool:
        return bool(self._source and self._source.is_lent and source.innermost is self._source.innermost)

    def _training(self, state: State | None = None) -> Trainer:
        if self._trainer is None:
            program, source = self._program, self._open_source()
            check_trainable(program, source, self._workers, self._ray)
            if state is None and self._weights is None:
                program.start_compiling_weights()
            start_compiling(program, source, self._workers, self._ray)
            if state is None:
                trained = self._steps > 0 or self._started_from is not None
                weights = self._weights or program.fresh_weights(self.seed)
                state = program.first_state(weights, self.seed, self._steps, trained=trained)
            self._trainer = make_trainer(program, state, source, self.seed, self._workers, self._ray)
            self._weights = None
            self._run.attach(self._trainer)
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

    def _follow(self, plan: Plan, callback: Callback | None, progress: bool | str) -> None:
        source, run = self._open_source(), self._run
        wanted, borrows = (
            plan.eval_every or plan.target_return is not None,
            self._trains_on(self._eval_source or source),
        )
        if wanted and borrows:
            raise InputError(
                "Evaluating on the one instance would cut its training episodes short: pass eval_env."
            )
        run.begin(plan, lambda: self._settings(plan))
        evaluate = self.evaluate if (wanted or run.folder) and not borrows else None
        cost = step_cost(self.algorithm, compiled=source.compiled is not None)
        learner = Learner(self._training(), self.seed, self._saved, evaluate, cost)
        run.learn(learner, functools.partial(callback, self) if callback else None, progress)


def load(path: PathLike, env: Any = None, algorithm: Algorithm | None = None) -> Agent:
    """An agent from its file or run folder, ready to act, or to learn on from an empty replay buffer.

    No code that the file names is run. If `env` was not a plain id, give it again in order to evaluate or
    learn. If the algorithm held code, such as your own `network`, give `algorithm` again.
    """
    return Agent._from_saved(SavedAgent.read(Path(path), algorithm), env)


def resume(
    path: PathLike,
    env: Any = None,
    algorithm: Algorithm | None = None,
    *,
    eval_env: Any = None,
    workers: int | None = None,
    ray: str | None = None,
) -> Agent:
    """A run's agent as it was at its newest checkpoint. `learn()` then finishes the run, in the same folder.

    As for `load`, give again whatever was code: `env`, `eval_env` or `algorithm`.
    """
    saved = settings_in(Path(path))
    with contextlib.ExitStack() as on_failure:
        folder = Folder(path, new=False)
        on_failure.callback(folder.close)
        agent = Agent(
            algorithm or algorithm_of(saved.algorithm, saved.settings),
            recipe_of(saved.env) if env is None and saved.env else env,
            seed=saved.seed,
            n_envs=saved.settings.get("n_envs"),
            workers=saved.workers if workers is None else workers,
            eval_env=recipe_of(saved.eval_env, "evaluation environment")
            if eval_env is None and saved.eval_env
            else eval_env,
            ray=ray,
        )
        on_failure.callback(agent.close)
        agent._started_from = saved.start_from
        if not agent._run.resume(folder, saved, agent._program, agent._training) and saved.start_from:
            agent._start_from(saved.start_from)
        on_failure.pop_all()
    return agent
