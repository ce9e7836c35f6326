"""Flags and their help, from dataclasses. The values are checked where those from Python and files are."""

import ast
import collections.abc
import dataclasses
import functools
import inspect
import itertools
import re
import sys
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import tyro

from matinee.algorithms import settings
from matinee.algorithms.base import Algorithm
from matinee.algorithms.schedules import Linear
from matinee.algorithms.settings import SWITCH
from matinee.cli.unknown_flags import unknown_flag
from matinee.errors import InputError

POSITIONAL = "positional"  # in `Annotated`

_WORDS = {"none": None, "true": True, "false": False}
_METAVARS = {int: "N", float: "X", bool: "True|False", str: "TEXT", Linear: "SCHEDULE", type(None): "None"}


class _Typed(NamedTuple):
    """What followed a flag. A flag that was not given keeps its default, which is anything else."""

    words: list[str]


def parse(
    prog: str, description: str, groups: Mapping[str, type], args: Sequence[str], hide: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """For each titled dataclass, the values that `args` give, without defaults, to go on top of others."""
    kinds = {
        title: {
            name: hint for name, hint in settings.hints(kind).items() if _options(hint) and name not in hide
        }
        for title, kind in groups.items()
    }
    named = {flag(name): hint for hints in kinds.values() for name, hint in hints.items()}
    fields = [(title, _group(groups[title], hints)) for title, hints in kinds.items()]
    whole = dataclasses.make_dataclass(
        "Flags", [(title, kind, dataclasses.field(default_factory=kind)) for title, kind in fields]
    )
    parsed: Any
    parsed, left = tyro.cli(
        whole,
        prog=prog,
        description=description,
        args=_with_switches_set(_with_lists_joined(args, named), named),
        return_unknown_args=True,
        config=(tyro.conf.OmitArgPrefixes,),
    )
    for word in left:
        if _is_flag(word):
            bare = {name: POSITIONAL in _marks(hint) for name, hint in named.items()}
            trains = any(issubclass(kind, Algorithm) for kind in groups.values())
            raise unknown_flag(word.partition("=")[0], bare, prog.split()[-1] if trains else None)
    if left:
        raise InputError(f"{prog} has no use for {left[0]!r}: see {prog} --help.")
    return [
        {
            name: _value(typed.words, hints[name])
            for name, typed in vars(getattr(parsed, title)).items()
            if isinstance(typed, _Typed)
        }
        for title, hints in kinds.items()
    ]


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _is_flag(word: str) -> bool:
    return bool(re.fullmatch(r"--?[a-zA-Z][\w.-]*(=.*)?", word, re.DOTALL))


def _with_lists_joined(args: Sequence[str], hints: Mapping[str, Any]) -> list[str]:
    """`--labels a --labels b` becomes `--labels a b`, or tyro would keep only the last."""
    parts: list[list[str]] = [[]]
    lists: dict[str, list[str]] = {}
    current = parts[0]
    for word in args:
        spelled, equals, value = word.partition("=")
        name = spelled.replace("_", "-")
        if not _is_flag(word):
            current.append(word)
        elif name in lists:
            if str not in _options(_entry(hints[name])):
                raise InputError(
                    f"{name} is given twice, which could mean more layers or other ones: give it once, with "
                    f"all the layers after it, as in {name} {_metavar(hints[name]).strip('[].')}..."
                )
            current = lists[name]
            current += [value] if equals else []
        else:
            parts.append(current := [word])
            if name in hints and _entry(hints[name]):
                lists[name] = current
    return [word for part in parts for word in part]


def _with_switches_set(args: Sequence[str], hints: Mapping[str, Any]) -> list[str]:
    """`--json` becomes `--json=True`, or it would take the next word, as in `eval --json AGENT`."""
    return [
        f"{word}=True"
        if SWITCH in _marks(hints.get(word)) and after.lower() not in ("true", "false")
        else word
        for word, after in itertools.pairwise([*args, ""])
    ]


def _marks(hint: Any) -> tuple[Any, ...]:
    return getattr(hint, "__metadata__", ())


def _group(kind: type, hints: dict[str, Any]) -> type:
    """A dataclass for tyro with the same names and help, which keeps the words as they were typed."""
    fields: list[Any] = []
    for field in dataclasses.fields(kind):
        if (hint := hints.get(field.name)) is None:
            continue
        marks, shown = _marks(hint), _shown(field.default)
        spec = tyro.constructors.PrimitiveConstructorSpec(
            nargs="*" if _entry(hint) else 1,
            metavar=field.name.upper() if POSITIONAL in marks else "" if SWITCH in marks else _metavar(hint),
            instance_from_str=_Typed,
            is_instance=lambda _: True,
            str_from_instance=lambda text: [text],  # type: ignore[list-item]
        )
        arg = tyro.conf.arg(
            help=_explanations(kind).get(field.name, ""),
            help_behavior_hint=""
            if field.default in (None, ()) or SWITCH in marks or inspect.isabstract(kind)
            else f"(default: {shown})",
        )
        annotated: Any = Annotated[str, spec, arg]
        annotated = tyro.conf.Positional[annotated] if POSITIONAL in marks else annotated  # type: ignore[misc]
        fields.append((field.name, annotated, shown))
    return dataclasses.make_dataclass(kind.__name__, fields, namespace={"__doc__": " "})


@functools.cache
def _explanations(kind: type) -> dict[str, str]:
    """The docstring under each field. One that a subclass only gives a new default keeps its parent's."""
    found = {}
    for parent in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        module = ast.parse(inspect.getsource(sys.modules[parent.__module__]))
        (body,) = (n.body for n in module.body if isinstance(n, ast.ClassDef) and n.name == parent.__name__)  # type: ignore[union-attr]
        for field, below in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return found


def _options(hint: Any) -> list[Any]:
    """The alternatives of a type that can be typed, which code cannot."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return _options(args[0])
    if origin is typing.Union:
        options = [option for arg in args for option in _options(arg)]
        return [] if options == [type(None)] else options
    typable = origin in (Literal, tuple) or (origin is not collections.abc.Callable and hint in _METAVARS)
    return [hint] if typable else []


def _entry(hint: Any) -> Any:
    """The type of a list's entries, or None if this takes one word."""
    first = _options(hint)[0]
    return typing.get_args(first)[0] if typing.get_origin(first) is tuple else None


def _metavar(hint: Any) -> str:
    if entry := _entry(hint):
        return (
            f"[{','.join(map(_metavar, typing.get_args(entry))) if _entry(entry) else _metavar(entry)} ...]"
        )
    return "|".join(
        _METAVARS.get(option) or "|".join(map(str, typing.get_args(option)))
        for option in _options(hint)
        if typing.get_origin(option) is not tuple and (option is not type(None) or str not in _options(hint))
    )


def _shown(value: Any) -> str:
    return " ".join(map(str, value)) or "none" if isinstance(value, tuple) else str(value)


def _value(words: list[str], hint: Any) -> Any:
    entry = _entry(hint)
    if str in _options(entry or hint):
        return words if entry else words[0]
    if not entry:
        return _scalar(words[0])
    values = [_scalar(part) for word in words for part in word.split(",") if part]
    if values == [None]:
        return None
    width = len(typing.get_args(entry)) if _entry(entry) else 0
    return [values[i : i + width] for i in range(0, len(values), width)] if width else values


def _scalar(word: str) -> Any:
    for number in (int, float):
        try:
            return number(word)
        except ValueError:
            continue
    return _WORDS.get(word.lower(), word)


def keywords(name: str, pairs: Sequence[str]) -> dict[str, Any]:
    """From `key=value` words. A value is a Python literal if it can be one, and otherwise text."""
    found = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (equals and key.isidentifier()):
            raise InputError(f"{name} takes key=value pairs, such as gravity=9.8, not {pair!r}.")
        try:
            found[key] = ast.literal_eval(text)
        except ValueError, SyntaxError, TypeError:
            found[key] = _WORDS.get(text.lower(), text)
    return found
