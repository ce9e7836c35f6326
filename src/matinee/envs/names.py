"""From a name that the user typed to the thing that it names."""

import ast
import contextlib
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from matinee.envs import atari
from matinee.envs.files import import_file
from matinee.envs.twins import TWINS
from matinee.errors import InputError, MissingExtraError, unknown


def find_env(name: str) -> Any:
    """A Gymnasium spec, class or factory, for an id, `file.py:Name`, `module:Name` or `module:Id`."""
    where, _, name = name.rpartition(":")
    if not where:
        if name.endswith(".py"):
            raise InputError(f"Name the environment inside the file too, as in {name}:MyEnv.")
        return _find_id(name)
    members = vars(_import(where))
    return members[name] if name in members else _find_id(name, _callables(members))


def find_wrapper(text: str) -> Callable[[Any], Any]:
    """A wrapper, for one of Gymnasium's by `Name` or your own by `file.py:Name`, with any `(key=value)`."""
    path, bracket, rest = text.partition("(")
    where, _, name = path.strip().rpartition(":")
    members = vars(_import(where) if where else gymnasium.wrappers)
    if name not in members:
        raise unknown("wrapper", name, _callables(members))
    try:
        call: Any = ast.parse(f"wrapper({rest if bracket else ')'}", mode="eval").body
        args = [ast.literal_eval(arg) for arg in call.args]
        kwargs = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, AttributeError:
        raise InputError(
            f"A wrapper's arguments must be plain values, as in Name(n=2), not {text!r}."
        ) from None
    wrapper = members[name]
    try:
        inspect.signature(wrapper).bind(None, *args, **kwargs)
    except TypeError as error:
        raise InputError(f"The wrapper {name} cannot be made from {text!r}: {error}.") from None
    return lambda env: wrapper(env, *args, **kwargs)


def registered(name: str) -> EnvSpec | None:
    """Gymnasium's entry for an id. ALE's games are registered when one may be meant."""
    try:
        namespace, stem, version = parse_env_id(name)
    except gymnasium.error.Error:
        return None
    if namespace == "ALE" or stem.endswith(("NoFrameskip", "Deterministic")):
        atari.register()
    elif namespace is None and find_highest_version(None, stem) is None:
        with contextlib.suppress(MissingExtraError):
            atari.register()  # for the likes of Pong-v4
    version = find_highest_version(namespace, stem) if version is None else version
    return gymnasium.registry.get(get_env_id(namespace, stem, version))


def _find_id(name: str, others: tuple[str, ...] = ()) -> Any:
    if found := TWINS.get(name) or registered(name):
        return found
    stem = re.split(r"[^a-z]", name.lower())[0]
    alike = [m.name for m in pkgutil.iter_modules() if len(stem) > 3 and stem in m.name.lower().split("_")]
    if alike and not others:
        raise InputError(
            f"Unknown environment {name!r}: if {alike[0]} registers it, write {alike[0]}:{name}."
        )
    error = unknown("environment", name, [*gymnasium.registry, *TWINS, *others])
    raise error if others else InputError(f"{error} If a package registers it, write PACKAGE:{name}.")


def _callables(members: dict[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, member in members.items() if callable(member) and not name.startswith("_"))


def _import(where: str) -> ModuleType:
    if where.endswith(".py"):
        return import_file(where)
    try:
        return importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise  # something that the user's module imports
        raise InputError(
            f"There is no module {where!r}: install it, or name a file, as in env.py:Name."
        ) from None
