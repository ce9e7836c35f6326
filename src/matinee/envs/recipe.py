"""How to make an environment, as a value that can be called, sent to a worker and described in a file."""

import copy
import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from matinee.algorithms.settings import CODE
from matinee.envs import atari
from matinee.envs.compiled import CompiledEnv
from matinee.envs.frames import FrameStack
from matinee.envs.names import find_env, find_wrapper, registered
from matinee.envs.twins import TWINS
from matinee.errors import InputError, whole_number
from matinee.extras import missing_extra

_EXTRAS = {"gymnasium.envs.box2d": "box2d", "gymnasium.envs.mujoco": "mujoco"}


class Environment:
    """An environment with its keyword arguments, wrappers and frame stacking. Call it to make a copy.

    `env` is an id, `file.py:Name`, `module:Name`, a class or a factory. Wrappers are functions of an
    environment, or their names as on the command line. `frame_stack` is 4 for Atari games, otherwise 1.
    """

    def __init__(
        self,
        env: str | Callable[..., Any],
        *,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[str | Callable[[Any], Any]] = (),
        frame_stack: int | None = None,
    ) -> None:
        self.name = env if isinstance(env, str) else _name(env)
        self.kwargs = dict(kwargs or {})
        self.wrapper_names = [wrapper if isinstance(wrapper, str) else _name(wrapper) for wrapper in wrappers]
        self._maker = find_env(env) if isinstance(env, str) else env
        if not isinstance(self._maker, EnvSpec) and not callable(self._maker):
            raise InputError(
                f"{self.name} must be an environment's id, class or factory, not {self._maker!r}."
            )
        self._wrappers = [
            find_wrapper(wrapper) if isinstance(wrapper, str) else wrapper for wrapper in wrappers
        ]
        self._is_id = isinstance(env, str) and ":" not in env
        # Whoever wraps an older id, such as PongNoFrameskip-v4, is taken to prepare the game themselves.
        self._is_atari = (
            atari.is_game(self._maker)
            and self.kwargs.get("obs_type", getattr(self._maker, "kwargs", {}).get("obs_type")) != "ram"
            and self.kwargs.get("prepare", self._maker.namespace == "ALE" or not wrappers)  # type: ignore[union-attr]
        )
        usual = atari.FRAMES if self._is_atari else 1
        self.frame_stack = usual if frame_stack is None else whole_number("frame_stack", frame_stack, 1, 1024)

    def __call__(self, **more: Any) -> Any:
        env = self._make(self.kwargs | more)
        if isinstance(env, CompiledEnv) and (self._wrappers or self.frame_stack > 1):
            raise InputError(
                f"{self.name} is compiled, so Gymnasium's wrappers and frame_stack cannot wrap it."
            )
        for name, wrap in zip(self.wrapper_names, self._wrappers, strict=True):
            if not hasattr(env := wrap(env), "step"):
                raise InputError(f"The wrapper {name} must return an environment, not {env!r:.60}.")
        if self.frame_stack > 1:
            if not isinstance(env, gymnasium.Env):
                raise InputError(
                    "frame_stack needs a single environment: stack inside the copies of a VectorEnv."
                )
            env = FrameStack(env, self.frame_stack)
        return env

    def __repr__(self) -> str:
        return f"Environment({self.name!r})"

    def to_json(self) -> dict[str, Any]:
        """`by_id` tells whether the rest is enough to make it again without running the user's code."""
        kwargs = {key: _as_saved(value) for key, value in self.kwargs.items()}
        by_id = self._is_id and not self._wrappers and CODE not in kwargs.values()
        recipe = {"name": self.name, "kwargs": kwargs, "wrappers": self.wrapper_names}
        return recipe | {"frame_stack": self.frame_stack, "by_id": by_id}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Environment | None:
        """The environment that a file describes, or None if that would take code which the file names."""
        name = str(data["name"])
        if not data["by_id"] or ":" in name or not (name in TWINS or registered(name)):
            return None
        return Environment(name, kwargs=data["kwargs"], frame_stack=data["frame_stack"])

    def _make(self, kwargs: dict[str, Any]) -> Any:
        try:
            if atari.is_game(self._maker):
                atari.register()  # a worker has not yet
                kwargs.pop("prepare", None)
            if self._is_atari:
                return atari.make(self._maker, **kwargs)
            if isinstance(self._maker, EnvSpec):
                # We check each step ourselves, and never step before a reset.
                spec = dataclasses.replace(self._maker, order_enforce=False, disable_env_checker=True)
                return gymnasium.make(spec, **kwargs)
            return self._maker(**kwargs)
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            for package, extra in _EXTRAS.items():
                if str(getattr(self._maker, "entry_point", "")).startswith(package):
                    raise missing_extra(self.name, extra) from error
            raise
        except TypeError as error:
            refused = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if refused and refused[1] in kwargs:
                raise InputError(f"{self.name} takes no keyword argument {refused[1]!r}.") from error
            raise


def as_it_was_made(env: Any, saved: Mapping[str, Any] | None, *, same: bool) -> Any:
    """A class, factory or name that is given again gets the keyword arguments and frame stack in `saved`.

    It must have the saved name or, if it stands for the `same` environment, any name of its own.
    """
    if saved and same and isinstance(env, Environment) and env.name == saved["name"]:
        env = copy.copy(env)
        env.kwargs = {key: value for key, value in saved["kwargs"].items() if value != CODE} | env.kwargs
    if not saved or not (isinstance(env, str | type) or inspect.isroutine(env)):
        return env
    name = env if isinstance(env, str) else _name(env)
    renamed = name.rpartition(":")[2] != saved["name"].rpartition(":")[2]
    if name == "<lambda>" or (renamed and not (same and isinstance(env, str | type))):
        return env
    lost = [f"the argument {key}" for key, value in saved["kwargs"].items() if value == CODE]
    if lost := lost + [f"the wrapper {wrapper}" for wrapper in saved["wrappers"]]:
        raise InputError(
            f"The environment had {lost[0]}, which no file can hold: "
            f"pass it whole, as Environment({name}, kwargs=..., wrappers=...)."
        )
    return Environment(env, kwargs=saved["kwargs"], frame_stack=saved["frame_stack"])


def _as_saved(value: Any) -> Any:
    """`CODE` unless JSON keeps it. A tuple would come back as a list, which makes another environment."""
    try:
        saved = json.loads(json.dumps(value))
    except TypeError, ValueError:
        return CODE
    return saved if saved == value else CODE


def _name(thing: Any) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))
