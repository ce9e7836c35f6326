"""How many workers this machine has room for."""

import os

from matinee.errors import InputError
from matinee.machine import cores, free_memory
from matinee.training.limits import check_memory

_PROCESS = 400e6  # bytes, for a Python that has compiled a small agent


def check_room(workers: int, bytes_each: float = 0) -> None:
    if os.name != "posix":
        raise InputError("Worker processes need Linux, macOS or WSL: use workers=1.")
    check_memory(workers * (_PROCESS + bytes_each), f"{workers:,} workers", "workers")


def usual_workers(bytes_each: float = 0) -> int:
    """One for each core, as far as memory allows."""
    fitting = int(0.8 * free_memory() / (_PROCESS + bytes_each))
    return max(1, min(cores(), fitting)) if os.name == "posix" else 1
