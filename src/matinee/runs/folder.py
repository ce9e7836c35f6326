"""A run's folder, and the lock that leaves it one writer."""

import contextlib
import itertools
import os
import shutil
import weakref
from pathlib import Path
from typing import ClassVar

import filelock

from matinee.errors import FileError
from matinee.runs import settings_file
from matinee.runs.tensor_file import remove, writing

_LOCK = ".lock"
_PARTIAL = ".*.partial"  # left by a process that was killed while it wrote


class Anchored(os.PathLike[str]):
    """A path that keeps its place if an environment changes the working directory, and its spelling too."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown: str = path.shown if isinstance(path, Anchored) else os.fspath(path)
        self._path = str(Path(path).absolute())

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self.shown

    @property
    def nearest(self) -> Path:
        """As it was spelt if that still leads there, and otherwise in full."""
        return Path(self.shown if str(Path(self.shown).absolute()) == self._path else self._path)

    def __truediv__(self, name: str) -> Anchored:
        inner = Anchored(Path(self, name))
        inner.shown = os.path.join(self.shown, name)
        return inner


def check_one_run(folder: Path) -> None:
    seeds = sorted(folder.glob(f"seed-*/{settings_file.NAME}"))
    if seeds and not (folder / settings_file.NAME).is_file():
        raise FileError(f"Each seed is a run of its own: name one, such as {str(seeds[0].parent)!r}.")


def settings_in(folder: Path) -> settings_file.RunSettings:
    check_one_run(folder)
    if not (folder / settings_file.NAME).is_file():
        raise FileError(f"{str(folder)!r} is not a run folder: it has no {settings_file.NAME}.")
    return settings_file.RunSettings.read(folder)


def check_empty(folder: str | os.PathLike[str]) -> None:
    """Of all but what a run leaves if it is refused or killed before it begins."""
    path, shown = Path(folder), Anchored(folder).shown
    with writing(path):
        if (path / settings_file.NAME).exists():
            raise FileError(f"{shown!r} already holds a run: resume it, or choose another folder.")
        if path.exists() and any(p.name != _LOCK and not p.match(_PARTIAL) for p in path.iterdir()):
            raise FileError(f"{shown!r} is not empty: choose a new folder for the run.")


def remove_if_unused(path: Path) -> None:
    with contextlib.suppress(OSError):
        if [entry.name for entry in path.iterdir()] == [_LOCK]:
            (path / _LOCK).unlink()
        path.rmdir()


class Folder:
    """Held until `close`, or the end of the process."""

    _held: ClassVar[weakref.WeakValueDictionary[Path, Folder]] = weakref.WeakValueDictionary()

    def __init__(self, path: str | os.PathLike[str], *, new: bool) -> None:
        self.shown, self.path = Anchored(path).shown, Path(path).resolve()
        self.learning = False
        with writing(self.path):
            if new:
                check_empty(path)
            elif (earlier := self._held.get(self.path)) and not earlier.learning:
                earlier.close()  # as in a notebook, where the interrupted agent lives on
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self.path / _LOCK, timeout=0, thread_local=False)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise FileError(
                    f"Another run is writing to {self.shown!r}: wait for it, or stop it."
                ) from None
            if new:
                check_empty(path)  # again, now that nobody else can begin here
            for partial in [*self.path.glob(_PARTIAL), *self.path.glob(f"checkpoints/{_PARTIAL}")]:
                remove(partial)
        self._held[self.path] = self

    def keep_copies(self, names: list[str]) -> str | None:
        """Copy those of these files that exist into a new folder `earlier-N`, and give its name."""
        if not (paths := [path for name in names if (path := self.path / name).is_file()]):
            return None
        name = next(name for n in itertools.count(1) if not (self.path / (name := f"earlier-{n}")).exists())
        with writing(self.path / name):
            (self.path / name).mkdir()
            for path in paths:
                shutil.copy2(path, self.path / name)
        return name

    def check_held(self) -> None:
        if not self._lock.is_locked:
            raise FileError(f"The run in {self.shown!r} was resumed by another agent: go on with that one.")

    def close(self) -> None:
        self._lock.release()
