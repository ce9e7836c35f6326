"""The cores and memory that this process may use: the host's, or its container's share of them."""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

# Linux limits a container through control groups, in version 2 or in the older version 1.
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CPU_FILES = ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
_MEMORY_FILES = (  # the limit, the use, and the entry of memory.stat for cached files that can be dropped
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@functools.cache
def cores() -> int:
    count = os.process_cpu_count() or 1
    for group in _control_groups("cpu"):
        for names in _CPU_FILES:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max" for no limit
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def free_memory() -> int:
    """In bytes."""
    free = psutil.virtual_memory().available
    for group in _control_groups("memory"):
        for *names, droppable in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                limit, used = (int((group / name).read_text()) for name in names)
                stat = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                free = min(free, max(0, limit - used + int(stat.get(droppable, 0))))
    return free


def return_free_memory() -> None:
    """To the system. glibc would keep what each compiling thread has freed: about 60 MB for every agent."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _control_groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, as the limit of each one holds."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 names none
                own = Path(name.lstrip("/"))
                yield from (_GROUPS / controllers / group for group in (own, *own.parents))
