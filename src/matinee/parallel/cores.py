"""How many workers this machine has room for."""

import functools
import os

import loky
import psutil

from matinee.errors import InputError
from matinee.training.limits import check_memory

_PROCESS = 400e6  # bytes, for a Python that has compiled a small agent


@functools.cache
def cores() -> int:
    """Those that this process may use, by its affinity and its container's quota."""
    return loky.cpu_count() if os.name == "posix" else 1


def check_room(workers: int, bytes_each: float = 0) -> None:
    if os.name != "posix":
        raise InputError("Worker processes need Linux, macOS or WSL: use workers=1.")
    check_memory(workers * (_PROCESS + bytes_each), f"{workers:,} workers", "workers")


def usual_workers(bytes_each: float = 0) -> int:
    """One for each core, as far as memory allows."""
    return max(1, min(cores(), int(0.8 * psutil.virtual_memory().available / (_PROCESS + bytes_each))))
