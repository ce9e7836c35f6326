"""The metrics of a run on disk: CSV, and TensorBoard's events if they are asked for."""

import bisect
import itertools
import math
import operator
import os
import re
import time
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from matinee.errors import FileError
from matinee.extras import import_extra
from matinee.runs.table import Row, Table
from matinee.runs.tensor_file import remove, write_atomically, writing

NAME = "metrics.csv"

_RECENT_ROWS = 10_000  # kept in memory, as a spreadsheet saves only the rows that were there when it opened
_STEPS = operator.itemgetter("steps")


class MetricsFile:
    """Adds a run's rows to a file that the user may open, edit and save meanwhile.

    Rows after step `reported` are dropped, as a resumed run will report them again. While the file is locked
    or cannot be understood, the rows after step N wait in `metrics-after-N.csv` beside it.
    """

    def __init__(self, path: Path, columns: Iterable[str], reported: int) -> None:
        self._path, self._columns, self._rows = path, dict.fromkeys(columns), list[Row]()
        self._written, self._retry_at = reported, 0.0
        self._overflow: _Sheet | None = None
        with writing(path):
            found = _newest_overflow(path)
            if found and not _gap(found.path) < reported <= found.last_step:
                found = None  # it is of no use to the checkpoint that the run goes on from
            if found:
                self._overflow, self._written = _Sheet(found.path, reported), _gap(found.path)
                self._rows = [row for row in _rows_of(found) if row["steps"] <= reported]
                self._columns |= dict.fromkeys(found)
        self._sheet = _Sheet(path, reported, found)
        obstacle = self._write(self._sheet, self._rows, to_disk=False)
        if obstacle and obstacle != _locked(path):
            raise FileError(obstacle)
        if not found:
            self._remove_overflows()

    def fill_in(self, history: Mapping[str, np.ndarray]) -> None:
        """Put back the rows that are missing at the end of the file, as when an older copy was saved."""
        first = self._rows[0]["steps"] if self._rows else math.inf
        self._rows[:0] = [row for row in _rows_of(history) if row["steps"] < first]

    def append(self, metrics: Row) -> None:
        """A row that cannot be written now is written with the next, or by `sync`."""
        self._columns |= dict.fromkeys(metrics)
        self._rows.append(dict(metrics))
        self.sync(to_disk=False)

    def sync(self, to_disk: bool = True) -> None:
        began, obstacle = time.monotonic(), None
        if to_disk or began >= self._retry_at:
            if not (obstacle := self._write(self._sheet, self._rows, to_disk)):
                self._written = int(self._rows[-1]["steps"]) if self._rows else self._written
                del self._rows[:-_RECENT_ROWS]
                if self._overflow:
                    self._remove_overflows()
                return
            if (took := time.monotonic() - began) > 0.1:  # slow attempts must not hold up training
                self._retry_at = began + 50 * took
        if waiting := _after(self._written, self._rows):
            if not self._overflow:
                self._overflow = _Sheet(self._path.with_stem(f"{self._path.stem}-after-{self._written}"))
                warnings.warn(
                    f"{obstacle or _locked(self._path)} Training goes on, and new rows wait in "
                    f"{self._overflow.path.name} until this run or a resumed one can move them.",
                    stacklevel=2,
                )
            self._write(self._overflow, waiting, to_disk)

    def _write(self, sheet: _Sheet, rows: list[Row], to_disk: bool) -> str | None:
        """Why the file did not take the rows, if it did not. A failure of the disk is an error instead."""
        try:
            with writing(sheet.path):
                sheet.write(self._columns, rows, to_disk)
        except FileError as error:
            if isinstance(error.__cause__, PermissionError):
                return _locked(sheet.path)
            if error.__cause__:
                raise
            return str(error)
        return None

    def _remove_overflows(self) -> None:
        self._overflow = None
        with writing(self._path.parent):
            for path in _overflows(self._path):
                remove(path)


class _Sheet:
    """One CSV file, which is read again whenever somebody else has changed it.

    The first write drops the rows after step `upto`, and those that an earlier run's `overflow` replaces.
    """

    def __init__(self, path: Path, upto: float = math.inf, overflow: Table | None = None) -> None:
        self.path, self._upto, self._overflow = path, upto, overflow
        self._seen: tuple[int, ...] = ()
        self._last_step = math.inf

    def write(self, names: Mapping[str, None], rows: list[Row], to_disk: bool) -> None:
        """Add those of the rows that come after the file's last."""
        if self._state(len(names)) != self._seen:
            self._fit(names)
        rows = _after(self._last_step, rows)
        data = self._layout.lines(rows).encode()
        with self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                file.truncate(size)  # half a number would be read as a whole one
                raise
            self._last_step = rows[-1]["steps"] if rows else self._last_step
            if to_disk:
                os.fsync(file.fileno())
        self._seen = self._state(len(names))

    def _state(self, columns: int) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return (columns,)
        return columns, status.st_ino, status.st_mtime_ns, status.st_size

    def _fit(self, names: Iterable[str]) -> None:
        # In the middle of a run, an empty file is one that a spreadsheet has begun to save.
        if exists := self.path.exists() and bool(self._seen or self.path.stat().st_size):
            table = Table.read(self.path)
            self.path.open("ab").close()  # a lock shows here at once, and in a rewrite only after retries
        else:
            table = Table(self.path, "steps\n")
        upto = min(self._upto, _valid_until(table, self._overflow))
        text, self._layout = table.fitted(names, upto)
        if table.has_text_after(upto):
            self._keep_copy(table, upto)
        if text != table.text or not exists:
            write_atomically(self.path, text.encode())
        # A row beyond the last that was written is the user's, such as a sum, and must not hold back ours.
        steps = table["steps"]
        self._last_step = steps.max(initial=-1, where=steps <= min(upto, self._last_step))
        self._upto, self._overflow = math.inf, None

    def _keep_copy(self, table: Table, upto: float) -> None:
        copies = (self.path.with_stem(f"{self.path.stem}-before-resume-{n}") for n in itertools.count(1))
        data = table.text.encode()
        copy = next(path for path in copies if not path.exists() or path.read_bytes() == data)
        write_atomically(copy, data)
        warnings.warn(
            f"The rows after step {upto:,} will be reported again. Your notes in them are in {str(copy)!r}.",
            stacklevel=2,
        )


def read(path: Path) -> Table:
    """A run's table, with any rows that wait beside it."""
    try:
        table, overflow = Table.read(path), _newest_overflow(path)
    except OSError as error:
        raise FileError(f"Cannot read {str(error.filename or path)!r}: {error.strerror}.") from error
    if overflow is None or (upto := _valid_until(table, overflow)) == math.inf:
        return table
    text, layout = table.fitted(overflow, upto)
    return Table(path, text + layout.lines(_rows_of(overflow)))


def _locked(path: Path) -> str:
    return f"{str(path)!r} is read-only or open in another program."


def _overflows(path: Path) -> list[Path]:
    return [one for one in path.parent.glob("*.csv") if re.fullmatch(rf"{path.stem}-after-\d+", one.stem)]


def _newest_overflow(path: Path) -> Table | None:
    return max(map(Table.read, _overflows(path)), key=lambda table: table.last_step, default=None)


def _gap(overflow: Path) -> int:
    """The step after which the rows went to this file."""
    return int(overflow.stem.rpartition("-")[2])


def _valid_until(table: Table, overflow: Table | None) -> float:
    """A file that was locked when a run resumed still has the rows which that run reported again."""
    return _gap(overflow.path) if overflow and overflow.last_step > table.last_step else math.inf


def _rows_of(columns: Mapping[str, np.ndarray]) -> list[Row]:
    lists = {name: values.tolist() for name, values in columns.items()}
    lists["steps"] = columns["steps"].astype(int).tolist()
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _after(steps: float, rows: list[Row]) -> list[Row]:
    return rows[bisect.bisect_right(rows, steps, key=_STEPS) :]


def import_tensorboard() -> Any:
    return import_extra("tensorboardX", extra="tensorboard", purpose="TensorBoard")


class Board:
    """TensorBoard's events, one for each row. `SummaryWriter` would add a thread, which hides a full disk."""

    def __init__(self, folder: Path, steps: int) -> None:
        self._folder, tensorboard = folder, import_tensorboard()
        self._proto = proto = tensorboard.proto.event_pb2
        with writing(folder):
            folder.mkdir(exist_ok=True)
            suffix = f".{len(list(folder.iterdir())):06}"  # in order, even within one second
            self._writer = tensorboard.event_file_writer.EventsWriter(str(folder / "events"), suffix)
        # This hides what an earlier process wrote after `steps`.
        self._write(step=steps + 1, session_log={"status": proto.SessionLog.START})

    def append(self, metrics: Mapping[str, float]) -> None:
        values = [
            {"tag": k, "simple_value": x} for k, x in metrics.items() if k != "steps" and not math.isnan(x)
        ]
        self._write(step=metrics["steps"], summary={"value": values})

    def close(self) -> None:
        with writing(self._folder):
            self._writer.close()

    def _write(self, **fields: Any) -> None:
        with writing(self._folder):
            self._writer.write_event(self._proto.Event(wall_time=time.time(), **fields))
            self._writer.flush()
