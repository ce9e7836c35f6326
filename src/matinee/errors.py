"""The errors that Matinee raises itself. Each message is one sentence that names a cause."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class MatineeError(Exception):
    """Base of all our errors. The command line prints these without a traceback."""


class InputError(MatineeError, ValueError):
    """A setting, name, space or argument that cannot be used."""


class EnvError(MatineeError, ValueError):
    """An environment returned something that cannot be learned from."""


class FileError(MatineeError, ValueError):
    """A file that cannot be read or written."""


class TrainingError(MatineeError, RuntimeError):
    """Training cannot go on."""


class MissingExtraError(MatineeError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(purpose, extra)
        self.purpose, self.extra = purpose, extra

    def __str__(self) -> str:
        return (
            f"{self.purpose} needs the '{self.extra}' extra: "
            f"run pip install '.[{self.extra}]' in your clone of Matinee."
        )


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(purpose, extra) from error


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    spellings = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.55):
        return InputError(f"Unknown {kind} {name!r}: did you mean {spellings[nearest[0]]!r}?")
    if 0 < len(spellings) <= 12:
        return InputError(f"Unknown {kind} {name!r}: choose from {', '.join(spellings.values())}.")
    return InputError(f"Unknown {kind} {name!r}.")


def whole_number(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    """`value` as an int. Floats such as 1e6 are welcome."""
    try:
        if not isinstance(value, bool | str) and least <= (number := int(value)) == value <= most:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
