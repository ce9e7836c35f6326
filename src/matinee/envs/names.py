"""From a name that the user typed to the thing that it names."""

import ast
import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from matinee.envs import atari
from matinee.envs.twins import TWINS
from matinee.errors import InputError, unknown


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


def _find_id(name: str, others: tuple[str, ...] = ()) -> Any:
    if name in TWINS:
        return TWINS[name]
    if name.startswith("ALE/"):
        atari.register()
    try:
        namespace, stem, version = parse_env_id(name)
        version = find_highest_version(namespace, stem) if version is None else version
        return gymnasium.registry[get_env_id(namespace, stem, version)]
    except gymnasium.error.Error, KeyError:
        raise unknown("environment", name, [*gymnasium.registry, *TWINS, *others]) from None


def _callables(members: dict[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, member in members.items() if callable(member) and not name.startswith("_"))


def _import(where: str) -> ModuleType:
    if where.endswith(".py"):
        return _run_file(Path(where).expanduser().resolve())
    try:
        return importlib.import_module(where)
    except ModuleNotFoundError as error:
        if not f"{where}.".startswith(f"{error.name}."):
            raise  # something that the user's module imports
        raise InputError(
            f"There is no module {where!r}: install it, or name a file, as in env.py:Name."
        ) from None


@functools.cache
def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    name = f"_matinee_{len(sys.modules)}_{path.stem.replace('.', '_')}"  # never the name of a real module
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # for the files beside it
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)  # so that it reaches other processes and machines
    return module
