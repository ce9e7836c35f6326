"""The container of our binary files: safetensors, with one JSON header, a version and a checksum."""

import contextlib
import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from matinee.errors import FileError
from matinee.training.limits import check_memory

Arrays = dict[str, np.ndarray]

_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal, such as a full disk, into one sentence."""
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot write {str(path)!r}: {error.strerror}.") from error


def write_atomically(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either its old contents or all of the new."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _retry_while_held(lambda: partial.replace(path))
        finally:
            remove(partial)


def remove(path: Path) -> None:
    """Delete a file that is no longer needed. One that another program keeps open is left where it is."""
    with contextlib.suppress(PermissionError):
        _retry_while_held(lambda: path.unlink(missing_ok=True))


def _retry_while_held(action: Callable[[], object]) -> None:
    """Windows cannot replace or delete an open file, and virus scanners open each new one for a moment."""
    for seconds in _RETRY_SECONDS:
        with contextlib.suppress(PermissionError):
            action()
            return
        time.sleep(seconds)
    action()


def write(path: Path, kind: str, version: int, header: dict[str, Any], arrays: Arrays) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}  # others are scrambled
    body = {"kind": kind, "version": version, **header}
    text = json.dumps(body | {"checksum": _checksum(body, arrays)})
    write_atomically(path, safetensors.numpy.save(arrays, {"matinee": text}))


def read(path: Path, kind: str, newest_version: int) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays. Foreign and newer files are refused before their arrays are read."""
    name = repr(str(path))
    if not path.is_file():
        raise FileError(f"There is no file {name}.")
    try:
        with safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get("matinee", "null"))
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise FileError(f"{name} is a safetensors file, but not a Matinee {kind}.")
            if header["version"] > newest_version:
                raise FileError(
                    f"{name} has format version {header['version']}, but this Matinee reads up to "
                    f"{newest_version}: upgrade Matinee."
                )
            check_memory(2 * path.stat().st_size, f"Reading {name}", "the memory that other programs use")
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot read {name}: {error}.") from error
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError, RecursionError) as error:
        raise FileError(f"{name} is cut short, damaged or not a Matinee {kind} ({error}).") from error
    if header.pop("checksum", None) != _checksum(header, arrays):
        raise FileError(f"{name} is damaged: its contents do not match its checksum.")
    return header, arrays


def _checksum(header: dict[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
