"""Importing the user's `file.py` under a name by which other processes can import it too.

That is the file's own name, unless another module has it, as with `test.py`. Then the name lies within this
module, and spells out the file's path.
"""

import functools
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import cloudpickle

from matinee.errors import InputError

__path__: list[str] = []  # which makes Python ask `_Finder` for the modules within this one

_FIRST_FOLDER = Path.cwd()
_imported: list[ModuleType] = []


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        package, _dot, spelt = name.rpartition(".")
        if package != __name__:
            return None
        return importlib.util.spec_from_file_location(
            name, os.fsdecode(bytes.fromhex(spelt.rpartition("_")[2]))
        )


sys.meta_path.append(_Finder)


def import_file(name: str) -> ModuleType:
    """An earlier environment may have changed the working directory, so the first one counts too."""
    path = Path(name).expanduser()
    return _import((path if path.is_file() else _FIRST_FOLDER / path).resolve())


def send_by_value() -> None:
    """From now on, what these files define travels as code: another machine does not have the files."""
    for module in _imported:
        cloudpickle.register_pickle_by_value(module)


@functools.cache
def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    sys.path.append(str(path.parent))  # for the files beside it, too
    importlib.invalidate_caches()
    try:
        found = importlib.util.find_spec(path.stem) if "." not in path.stem else None
    except ValueError:  # a module of that name was made by hand
        found = None
    is_free = found and found.origin and Path(found.origin).resolve() == path
    spelt = f"{__name__}.{path.stem.replace('.', '_')}_{os.fsencode(path).hex()}"
    _imported.append(importlib.import_module(path.stem if is_free else spelt))
    return _imported[-1]
