"""The metrics of a run on disk: CSV, and TensorBoard's events if they are asked for."""

import csv
import io
import math
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matinee.extras import import_extra
from matinee.runs.tensor_file import write_atomically, writing

NAME = "metrics.csv"


class MetricsFile:
    """Rows after the first `keep` are dropped: a resumed run will report them again."""

    def __init__(self, path: Path, columns: Iterable[str], keep: int) -> None:
        self._path, self._columns = path, list(columns)
        self._unwritten = b""
        self._rewrite(keep)

    def append(self, metrics: Mapping[str, float]) -> None:
        """A row that cannot be written now is written with the next, or by `sync`."""
        self._columns += [name for name in metrics if name not in self._columns]
        cells = (metrics.get(name, math.nan) for name in self._columns)
        self._unwritten += (",".join("" if math.isnan(x) else str(x) for x in cells) + "\n").encode()
        self.sync(to_disk=False)

    def sync(self, to_disk: bool = True) -> None:
        if self._header < len(self._columns):
            self._rewrite(None)
        with writing(self._path), self._path.open("ab", buffering=0) as file:
            while self._unwritten:
                self._unwritten = self._unwritten[file.write(self._unwritten) :]
            if to_disk:
                os.fsync(file.fileno())

    def _rewrite(self, keep: int | None) -> None:
        with writing(self._path):
            old = self._path.read_text("utf-8-sig", "replace") if self._path.exists() else ""
            text = io.StringIO()
            writer = csv.DictWriter(text, self._columns, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            for number, row in enumerate(csv.DictReader(io.StringIO(old[: old.rfind("\n") + 1]))):
                if number == keep:
                    break
                writer.writerow(row)
            write_atomically(self._path, text.getvalue().encode(errors="replace"))
        self._header = len(self._columns)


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
