"""The flags that describe an environment, on top of what a file says about it."""

import dataclasses
from typing import Annotated, Any

from matinee.algorithms.settings import CODE, Count
from matinee.cli import shell
from matinee.cli.flags import POSITIONAL, keywords
from matinee.envs.recipe import Environment
from matinee.errors import InputError
from matinee.runs.agent_file import recipe_of
from matinee.runs.settings_file import RunSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvFlags:
    env: Annotated[str | None, POSITIONAL] = None
    """A Gymnasium id, jax/ID for a compiled twin, file.py:Name or module:Name."""
    env_kwargs: tuple[str, ...] = ()
    """Keyword arguments for the environment, each as key=value."""
    wrappers: tuple[str, ...] | None = None
    """Innermost first: Gymnasium's by name or file.py:Name, with any arguments, as in 'TimeLimit(50)'."""
    frame_stack: Count | None = None
    """Show the agent this many of the latest observations. Unless given, 4 for ALE/ ids and otherwise 1."""

    def environment(self, saved: dict[str, Any] | None = None, *, same: bool = False) -> Environment:
        """What is not given is as in `saved`, but for code, which a file cannot make us run.

        Another environment than the saved one inherits only its frame stack, unless it stands for the `same`.
        """
        kwargs, frame_stack = keywords("--env-kwargs", self.env_kwargs), self.frame_stack
        name = self.env
        if saved:
            frame_stack = saved["frame_stack"] if frame_stack is None else frame_stack
            if same or name is None or name.rpartition(":")[2] == saved["name"].rpartition(":")[2]:
                if saved["wrappers"] and self.wrappers is None:
                    raise InputError(
                        "The environment was wrapped, and a file cannot make Matinee run code: if you trust "
                        f"it, add --wrappers {shell.join(saved['wrappers'])}."
                    )
                kwargs = saved["kwargs"] | kwargs
            if name is None:
                name = _plain_id(saved, "environment")
        if name is None:
            raise InputError("Name an environment, as in: matinee train ppo CartPole-v1.")
        if lost := [key for key, value in kwargs.items() if CODE in repr(value)]:
            raise InputError(f"The environment's {lost[0]} could not be saved: give it with --env-kwargs.")
        return Environment(name, kwargs=kwargs, wrappers=self.wrappers or (), frame_stack=frame_stack)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingEnvFlags(EnvFlags):
    eval_env: str | None = None
    """Evaluate on this environment, with the same wrappers and frame stack."""
    eval_env_kwargs: tuple[str, ...] = ()
    """Keyword arguments for evaluation. Without --eval-env, they go on top of --env-kwargs."""

    def eval_environment(self, env: Environment, run: RunSettings | None) -> Environment | None:
        name, saved = self.eval_env, run.eval_env if run else None
        if name is None and run and saved:
            is_trainings = run.env and saved["name"] == run.env["name"]
            name = env.name if is_trainings else _plain_id(saved, "evaluation environment")
        elif name is None and self.eval_env_kwargs:
            name, saved = env.name, env.to_json() | {"kwargs": env.kwargs}  # even those that no file holds
        if name is None:
            return None
        return EnvFlags(
            env=name, env_kwargs=self.eval_env_kwargs, wrappers=self.wrappers, frame_stack=env.frame_stack
        ).environment(saved)


def unsaved_flags(env: Environment, eval_env: Environment | None) -> list[str]:
    """The words that give again what a file cannot: code, and keyword arguments that JSON would change."""
    words = []
    if ":" in env.name or (env.kwargs and not env.to_json()["by_id"]):
        words.append(env.name)
    if eval_env and eval_env.name != env.name:
        words += ["--eval-env", eval_env.name]
    for flag, one in (("--env-kwargs", env), ("--eval-env-kwargs", eval_env)):
        if one:
            saved = one.to_json()["kwargs"]
            if changed := [f"{key}={value!r}" for key, value in one.kwargs.items() if saved[key] != value]:
                words += [flag, *changed]
    if env.wrapper_names:
        words += ["--wrappers", *env.wrapper_names]
    return words


def _plain_id(saved: dict[str, Any], role: str) -> str:
    """The name of what was inside any wrappers, if a file may name that."""
    by_id = saved["by_id"] or bool(saved["wrappers"])
    return recipe_of(saved | {"wrappers": [], "kwargs": {}, "by_id": by_id}, role).name
