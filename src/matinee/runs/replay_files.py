"""Replay on disk, in pieces. A checkpoint adds the rows that are new, and lists the pieces that it needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from matinee.runs import tensor_file
from matinee.runs.naming import Mismatch
from matinee.training.replay import Replay, Ring

VERSION = 1

_MOST_BYTES = 2**26  # in a piece, so that writing one needs little memory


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


def read(folder: Path, ring: Ring, pieces: list[Piece]) -> Replay:
    """In NumPy."""
    buffers: list = [np.zeros(shape.shape, shape.dtype) for shape in ring.shapes]
    for piece in pieces:
        header, arrays = tensor_file.read(folder / Path(piece.name).name, "replay", VERSION)
        if header["stop"] != piece.stop:
            raise Mismatch(f"{piece.name} belongs to another checkpoint")
        taken = 0
        for place, copy in _runs(header["start"], header["stop"], ring.length):
            count = place.stop - place.start
            for i, buffer in enumerate(buffers):
                buffer[place, copy] = arrays[str(i)][taken : taken + count]
            taken += count
    stop = np.array(pieces[-1].stop if pieces else [0] * ring.copies, np.int32)
    return Replay(buffers, stop - 1)  # type: ignore[arg-type]


def _runs(starts: np.ndarray, stops: np.ndarray, length: int) -> Iterator[tuple[slice, int]]:
    """Where each copy's rows lie in the ring: up to its end, and from its beginning."""
    for copy, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        first, last = start % length, start % length + stop - start
        yield slice(first, min(last, length)), copy
        yield slice(0, max(last - length, 0)), copy
