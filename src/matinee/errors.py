"""The errors that Matinee raises itself. Each message is one sentence that names a cause."""

import difflib
from collections.abc import Iterable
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


class DivergedError(TrainingError):
    """The weights give NaN or infinity."""


class MissingExtraError(MatineeError, ImportError):
    """An optional dependency is not installed."""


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
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
