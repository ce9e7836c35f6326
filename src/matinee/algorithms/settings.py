"""The kinds of settings, and the one check that all pass through: from Python, flags or files."""

import collections.abc
import dataclasses
import functools
import math
import numbers
import types
import typing
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from matinee.algorithms.schedules import Linear
from matinee.errors import InputError, unknown


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    open_below: bool = False

    def __contains__(self, x: float) -> bool:
        return (x > self.low if self.open_below else x >= self.low) and x <= self.high

    def __str__(self) -> str:
        lower = f"above {self.low}" if self.open_below else f"at least {self.low}"
        return lower + (f" and at most {self.high:,}" if self.high < math.inf else "")


Count = Annotated[int, Range(1, 10**9)]
Natural = Annotated[int, Range(0, 10**9)]
Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, open_below=True)]
NonNegative = Annotated[float, Range(0)]
if TYPE_CHECKING:
    # By the time that `update` runs, None has been replaced, and so has a schedule, by its current value.
    Scheduled = Any
    ScheduledOrUsual = Any
else:
    Scheduled = NonNegative | Linear
    ScheduledOrUsual = Scheduled | None

# Stands in a file for a setting that was code. Whoever loads the file must pass that code again.
CODE = "<code>"
SWITCH = "switch"  # in `Annotated`, marks a bool whose flag needs no True after it


class _Misfit(Exception):
    pass


@functools.cache
def hints(kind: type) -> dict[str, Any]:
    """The type of each setting."""
    found = typing.get_type_hints(kind, include_extras=True)
    return {field.name: found[field.name] for field in dataclasses.fields(kind)}


def check(settings: Any, *, hashable: bool = True) -> None:
    """Refuse impossible values, and bring the rest into one hashable form: lists as tuples, 1e6 as an int."""
    kind: type = type(settings)
    for name, hint in hints(kind).items():
        value = getattr(settings, name)
        try:
            object.__setattr__(settings, name, _conform(value, hint))
        except _Misfit:
            words = _words(hint)
            for word in value if isinstance(value, dict) else [value]:
                if isinstance(word, str) and len(words) > 1 and word not in words:
                    raise unknown(name, word, words) from None
            raise InputError(f"{name} must be {_describe(hint)}, not {value!r}.") from None
        try:
            hash(hashable and getattr(settings, name))  # equal settings share their compiled code
        except TypeError:
            raise InputError(
                f"{name} must be hashable, and this {type(value).__name__} is not: "
                "use tuples for data, and wrap a callable object in a lambda."
            ) from None


class Checked:
    """A dataclass whose fields are checked against their types when it is made."""

    def __post_init__(self) -> None:
        check(self, hashable=False)


def check_names(kind: type, names: collections.abc.Iterable[str]) -> None:
    for name in names:
        if name not in hints(kind):
            raise unknown(f"{kind.__name__} setting", name, hints(kind))


def to_data(settings: Any) -> dict[str, Any]:
    """The settings as JSON or TOML values, which the constructor takes back. Code becomes `CODE`."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, Linear):
            return str(value)
        return value if isinstance(value, str | int | float | None) else CODE

    return {field.name: plain(getattr(settings, field.name)) for field in dataclasses.fields(settings)}


def _conform(value: Any, hint: Any) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(value, np.generic):
        value = value.item()
    if origin is typing.Union:
        for option in args:
            try:
                return _conform(value, option)
            except _Misfit:
                continue
    elif origin is Annotated:
        value = _conform(value, args[0])
        if all(value in limit for limit in args if isinstance(limit, Range)):
            return value
    elif origin is Literal:
        if isinstance(value, str | int) and value in args:
            return value
    elif origin is tuple:
        value = list(value.items()) if isinstance(value, dict) else value
        if isinstance(value, list | tuple):
            kinds = [args[0]] * len(value) if args[-1] is ... else args
            if len(kinds) == len(value):
                return tuple(map(_conform, value, kinds, strict=True))
    elif origin is collections.abc.Callable:
        if callable(value):
            return value
    elif hint in (int, float):
        if (
            isinstance(value, numbers.Real)
            and not isinstance(value, bool)
            and -1e38 < value < 1e38  # type: ignore[operator]
            and (hint is float or value % 1 == 0)
        ):
            return hint(value)
    elif hint is Linear and isinstance(value, str) and value.startswith("linear"):
        return Linear.parse(value)
    elif hint is Any or isinstance(value, origin or hint):
        return value
    raise _Misfit


def _words(hint: Any) -> list[str]:
    if typing.get_origin(hint) is Literal:
        return list(map(str, typing.get_args(hint)))
    union = typing.get_origin(hint) is typing.Union
    return [word for option in typing.get_args(hint) if union for word in _words(option)]


def _describe(hint: Any) -> str:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        return ", or ".join(map(_describe, args))
    if origin is Annotated:
        return " ".join([_describe(args[0]), *(str(limit) for limit in args if isinstance(limit, Range))])
    if origin is Literal:
        return " or ".join(map(repr, args))
    if origin is tuple:
        return f"a list, each entry {_describe(args[0])}" if args[-1] is ... else f"a list of {len(args)}"
    if origin is collections.abc.Callable:
        return "a function"
    plain = {
        int: "a whole number",
        float: "a number",
        bool: "True or False",
        str: "text",
        Linear: "a schedule",
    }
    return (
        "None" if hint is types.NoneType else plain.get(hint, f"an instance of {(origin or hint).__name__}")
    )
