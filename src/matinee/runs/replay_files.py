"""Replay on disk, in pieces. A checkpoint adds the rows that are new, and lists the pieces that it needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matinee.runs import tensor_file
from matinee.runs.naming import Mismatch
from matinee.training.replay import Replay
from matinee.training.trainer import Trainer

VERSION = 1

_MOST_BYTES = 2**26  # in a piece, so that writing one needs little memory
_BYTES_AT_ONCE = 2**20  # when reading


class Piece(NamedTuple):
    name: str
    stop: list[int]  # for each copy, the number of the row after its last


def append(folder: Path, steps: int, replay: Replay, pieces: list[Piece]) -> list[Piece]:
    """Write what `pieces` lack, and return those that hold the whole ring."""
    stop, length = np.array(replay.newest, np.int64) + 1, len(replay.buffers[0])
    written = np.array(pieces[-1].stop) if pieces else np.zeros_like(stop)
    oldest = np.maximum(stop - length, 0)
    if np.array_equal(written, stop):
        return pieces
    pieces = [piece for piece in pieces if (piece.stop > oldest).any()]
    buffers = [np.asarray(buffer) for buffer in replay.buffers]  # views, which must not outlive this call
    rows = max(1, _MOST_BYTES // sum(buffer[0].nbytes for buffer in buffers))
    start = np.maximum(written - 1, oldest)  # what was the newest row has since been given its action
    while (start < stop).any():
        end = np.minimum(start + rows, stop)
        name = f"replay-{steps:010}-{len(pieces)}.safetensors"
        arrays = {
            str(i): np.concatenate([buffer[place, copy] for place, copy in _runs(start, end, length)])
            for i, buffer in enumerate(buffers)
        }
        tensor_file.write(
            folder / name, "replay", VERSION, {"start": start.tolist(), "stop": end.tolist()}, arrays
        )
        pieces.append(Piece(name, end.tolist()))
        start = end
    return pieces


def check(folder: Path, pieces: list[Piece]) -> None:
    for piece in pieces:
        _read(folder, piece)


def restore(folder: Path, pieces: list[Piece], trainer: Trainer) -> None:
    """Into the trainer's empty replay, a little at a time, so that the whole is never in memory twice."""
    assert trainer.replay
    buffers, ring, trainer.replay = trainer.replay.buffers, trainer.program.ring, None
    write = trainer.program.compiled(_write_rows, donate_argnums=0)
    size = (
        max(
            1,
            _BYTES_AT_ONCE // sum(shape.size * shape.dtype.itemsize // ring.length for shape in ring.shapes),
        )
        * ring.copies
    )
    for piece in pieces:
        header, arrays = _read(folder, piece)
        spans = [np.arange(start, stop) for start, stop in zip(header["start"], header["stop"], strict=True)]
        place = np.concatenate(spans) % ring.length
        copy = np.repeat(np.arange(ring.copies), [len(span) for span in spans])
        for first in range(0, len(place), size):
            some = np.minimum(np.arange(first, first + size), len(place) - 1)  # one shape, so one compilation
            rows = [arrays[str(i)][some] for i in range(len(buffers))]
            buffers = write(buffers, place[some].astype(np.int32), copy[some].astype(np.int32), rows)
    stop = np.array(pieces[-1].stop if pieces else [0] * ring.copies, np.int32)
    trainer.replay = Replay(buffers, trainer.put(stop - 1))


def _write_rows(_: object, buffers: list[Any], place: Any, copy: Any, rows: list[Any]) -> list[Any]:
    return [buffer.at[place, copy].set(new) for buffer, new in zip(buffers, rows, strict=True)]


def _read(folder: Path, piece: Piece) -> tuple[dict[str, Any], tensor_file.Arrays]:
    header, arrays = tensor_file.read(folder / Path(piece.name).name, "replay", VERSION)
    if header["stop"] != piece.stop:
        raise Mismatch(f"{piece.name} belongs to another checkpoint")
    return header, arrays


def _runs(starts: np.ndarray, stops: np.ndarray, length: int) -> Iterator[tuple[slice, int]]:
    """Where each copy's rows lie in the ring: up to its end, and from its beginning."""
    for copy, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        first, last = start % length, start % length + stop - start
        yield slice(first, min(last, length)), copy
        yield slice(0, max(last - length, 0)), copy
