"""Memory that a process shares with its workers."""

import mmap
import os
import tempfile
import weakref
from typing import Any, Self


class SharedMemory:
    """One block, for `allocate` or `Rows`. Its file has no name, so none is left however a run ends.

    A worker inherits the descriptor, and finds the same arrays by allocating the same shapes.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def new(cls) -> Self:
        if hasattr(os, "memfd_create"):
            return cls(os.memfd_create("matinee"))
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))

    def __call__(self, size: int) -> mmap.mmap:
        os.ftruncate(self.descriptor, size)
        return mmap.mmap(self.descriptor, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedMemory, (self.descriptor,)
