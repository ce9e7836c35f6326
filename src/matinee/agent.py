"""The public object: an algorithm, its weights, and the environment that it learns on."""

import contextlib
import copy
import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from matinee.algorithms.base import Algorithm
from matinee.envs.recipe import as_it_was_made
from matinee.envs.source import Source
from matinee.errors import InputError, whole_number
from matinee.policy import Policy
from matinee.runs.agent_file import SavedAgent, algorithm_of, recipe_of
from matinee.runs.folder import Anchored, Folder, settings_in
from matinee.runs.history import History
from matinee.runs.plan import Plan
from matinee.runs.progress import Display, watching
from matinee.spaces import Spaces
from matinee.trainee import Trainee
from matinee.training.evaluation import MAX_STEPS, Evaluation, warn_if_cut_off
from matinee.training.fitting import with_copies
from matinee.training.limits import MOST_STEPS

type Callback = Callable[[Agent, dict[str, float]], Any]
type PathLike = str | os.PathLike[str]


class Agent(Policy):
    """An algorithm on an environment.

    `env` and `eval_env` are each a Gymnasium id, a class or factory, one instance, a `VectorEnv`, a
    `CompiledEnv` or an `Environment`. `n_envs` overrides the algorithm's. The same `seed` gives the same
    weights. `start_from` is a saved agent whose networks and normalisers to begin with. `out` is a new folder
    for the run's settings, metrics, agents and checkpoints; without it nothing is written. `ray` is the
    address of a cluster to join.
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
        start_from: PathLike | None = None,
        out: PathLike | None = None,
        ray: str | None = None,
    ) -> None:
        if not isinstance(algorithm, Algorithm):
            raise InputError(f"algorithm must be an algorithm's settings, such as PPO(), not {algorithm!r}.")
        seed = whole_number("seed", seed, 0, 2**63)
        workers = None if workers is None else whole_number("workers", workers, 1, 4096)
        out, start_from = (None if path is None else Anchored(path) for path in (out, start_from))
        super().__init__(trainee := Trainee.new(algorithm, env, seed, n_envs, workers, ray))
        try:
            if eval_env is not None:
                trainee.eval_source = Source(eval_env)
                self.spaces.check_serves(trainee.eval_source.spaces, "eval_env")
            if start_from is not None:
                trainee.start_from(start_from)
            if out is not None:
                trainee.run.keep_in(Folder(out, new=True))
        except BaseException:
            self.close()
            raise

    @property
    def algorithm(self) -> Algorithm:
        """The settings, with those that depend on the spaces filled in."""
        return self.trainee.program.algorithm

    @property
    def spaces(self) -> Spaces:
        return self.trainee.program.spaces

    @property
    def seed(self) -> int:
        return self.trainee.seed

    @property
    def steps(self) -> int:
        """Environment steps so far."""
        return self.trainee.steps

    @property
    def history(self) -> History:
        """The metrics so far, as one array for each."""
        return self.trainee.run.history

    @property
    def reached_target(self) -> bool:
        """Whether the latest `learn` ended by reaching its `target_return`."""
        return self.trainee.run.referee.reached(self.trainee.run.plan.target_return)

    def learn(
        self,
        steps: int | None = None,
        callback: Callback | None = None,
        *,
        time_limit: float | None = None,
        target_return: float | None = None,
        eval_every: int | None = None,
        best_episodes: int | None = None,
        checkpoint_every: float | None = None,
        tensorboard: bool | None = None,
        progress: bool = False,
    ) -> Self:
        """Add `steps` to the budget, and run whole iterations until it is met.

        `callback(agent, metrics)` is called at each report, about every 1,000 steps, and stops the run by
        returning False. So does `time_limit`, in seconds, and a `target_return` that two evaluations meet.
        After a stop, `learn()` finishes what was left of the budget, and `learn(steps)` drops it.

        With `out`, the best agent is chosen by an evaluation each `eval_every` steps (0 is never), always on
        the same `best_episodes`, and there is a checkpoint each `checkpoint_every` seconds. Unless given,
        both are paced by what they cost.
        """
        run = self.trainee.run
        kept = {"eval_every": eval_every, "checkpoint_every": checkpoint_every, "tensorboard": tensorboard}
        kept["best_episodes"] = best_episodes
        changes: dict[str, Any] = {name: value for name, value in kept.items() if value is not None}
        if steps is not None:
            done = min(run.plan.steps, self.steps)
            changes["steps"] = done + whole_number("steps", steps, 0, MOST_STEPS - done)
            run.referee = run.referee.for_a_new_target()
        elif not run.plan.steps:
            raise InputError("This agent has no budget to finish: say how many steps, as in learn(100_000).")
        if steps is not None or target_return is not None:
            changes["target_return"] = target_return
        plan = dataclasses.replace(run.plan, time_limit=time_limit, **changes)
        told = functools.partial(callback, self) if callback else None
        self.trainee.follow(plan, told, progress)
        return self

    def evaluate(
        self,
        episodes: int = 10,
        *,
        env: Any = None,
        seed: int = 0,
        deterministic: bool = True,
        max_steps: int = MAX_STEPS,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> Evaluation:
        """Undiscounted returns on fresh episodes, which are the same for every agent. Nothing is learned.

        After `time_limit` seconds, it gives the episodes that have ended by then.
        """
        deadline = time.perf_counter() + (Plan(time_limit=time_limit).time_limit or math.inf)
        with Display() if progress else contextlib.nullcontext() as display:
            watch = watching(display, deadline) if progress or time_limit else None
            result = self.trainee.evaluate(
                episodes, seed, max_steps, env=env, deterministic=deterministic, watch=watch
            )
        return warn_if_cut_off(result)

    def call_env(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every training copy, through wrappers and workers, or read an attribute."""
        results = self.trainee.training().call_env(name, *args, **kwargs)
        if self.trainee.run.journal and self.trainee.training_source().has_method(name):
            self.trainee.run.journal.note_call(name)
        return results

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every training copy. Evaluation's copy is left as it is."""
        self.trainee.training().set_env_attr(name, value)
        if self.trainee.run.journal:
            self.trainee.run.journal.note_attribute(name, value)

    def save(self, path: PathLike) -> None:
        """Write actor, critics, optimiser, normalisers, spaces and settings to one safetensors file."""
        self.trainee.saved().write(Path(path))

    def export(self, path: PathLike) -> None:
        """Write the policy as ONNX, from raw observations to actions in the environment's units."""
        from matinee.tools.export import export

        export(self, path)

    def close(self) -> None:
        """Close the environments and workers that the agent made. It can still act and be saved."""
        self.trainee.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled agent is as a saved one, with its history."""
        return _copied, (self.trainee.saved(), self.history)

    def __deepcopy__(self, _: object = None) -> Agent:
        """A copy has weights of its own and no run folder. It makes its own environment when it needs one."""
        twin, source = _copied(self.trainee.saved(), copy.deepcopy(self.history)), self.trainee.source
        twin.trainee.recipe = (source.recipe or source.compiled) if source else self.trainee.recipe
        return twin

    __copy__ = __deepcopy__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        algorithm, env = type(self.algorithm).__name__, self.trainee.env_json["name"]
        return f"<Agent: {algorithm} on {env}, {self.steps:,} steps>"


def agent_around(trainee: Trainee) -> Agent:
    """For weights that exist already, where `Agent(...)` would begin afresh."""
    agent = Agent.__new__(Agent)
    Policy.__init__(agent, trainee)
    return agent


def _copied(saved: SavedAgent, history: History) -> Agent:
    agent = agent_around(Trainee.from_saved(saved))
    agent.trainee.run.history = history
    return agent


def load(path: PathLike, env: Any = None, algorithm: Algorithm | None = None) -> Agent:
    """An agent from its file or run folder, ready to act, or to learn on from an empty replay buffer.

    No code that the file names is run. If `env` was not a plain id, give it again in order to evaluate or
    learn: a class or factory gets its saved keyword arguments. If the algorithm held code, such as your own
    `network`, give `algorithm` again.
    """
    saved = SavedAgent.read(Path(path), algorithm)
    return agent_around(Trainee.from_saved(saved, as_it_was_made(env, saved.env, same=False)))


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
        algorithm = algorithm or algorithm_of(saved.algorithm, saved.settings)
        if env is None and saved.env:
            env = recipe_of(saved.env)
        if eval_env is None and saved.eval_env:
            eval_env = recipe_of(saved.eval_env, "evaluation environment")
        env = as_it_was_made(env, saved.env, same=True)
        eval_env = as_it_was_made(eval_env, saved.eval_env, same=True)
        workers, n_envs = saved.workers if workers is None else workers, saved.settings.get("n_envs")
        if n_envs and getattr(with_copies(algorithm, n_envs), "n_steps", 0) == saved.settings.get("n_steps"):
            algorithm = with_copies(algorithm, n_envs)  # as it was fitted to an instance
        agent = Agent(
            algorithm, env, seed=saved.seed, n_envs=n_envs, workers=workers, eval_env=eval_env, ray=ray
        )
        on_failure.callback(agent.close)
        trainee = agent.trainee
        trainee.started_from = saved.start_from
        if saved.env and saved.env["kwargs"] and not trainee.env_json["kwargs"]:
            trainee.env_json |= saved.env  # an instance or a lambda does not tell how it was made
        if not trainee.run.resume(folder, saved, trainee.program, trainee.restore) and saved.start_from:
            trainee.start_from(saved.start_from)
        on_failure.pop_all()
    return agent
