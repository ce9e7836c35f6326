"""Very short updates, kept on one core.

XLA hands part of any wide computation to its thread pool, and no option stops that. Waking another core,
and being woken by it, takes about 60 µs: half of an A2C update. With one pool thread, held on the caller's
core for the length of the call, most of that is saved.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from matinee import compiler
from matinee.training.program import Program

_THREADS = Path("/proc/self/task")
# The policy's weights times the rows of an iteration. The gain was measured near 400,000; this is an estimate
# of where it ends.
_SHORT = 1_500_000


class OneCore:
    def __init__(self) -> None:
        self._current_core = ctypes.CDLL(None).sched_getcpu
        os.sched_setaffinity(0, os.sched_getaffinity(0))  # a sandbox may forbid it
        before = set(_THREADS.iterdir())
        with _environment_variable("PJRT_NPROC", "1"):  # read when a client is made
            self.device = compiler.synchronous_cpu()
        self._newcomers, self._core = set(_THREADS.iterdir()) - before, -1

    def keeping(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, compiled for `device`, run on whichever core the caller is on."""
        compiled = False

        def call(*args: Any) -> Any:
            nonlocal compiled
            if not compiled:  # the compiler's threads would inherit the one core
                compiled = True
                return function(*args)
            allowed, core = os.sched_getaffinity(0), self._current_core()
            if core != self._core:
                self._move_pool(core)
            try:
                os.sched_setaffinity(0, (core,))
                return function(*args)
            finally:
                os.sched_setaffinity(0, allowed)

        return call

    def _move_pool(self, core: int) -> None:
        self._core = core
        for thread in self._pool:
            os.sched_setaffinity(thread, (core,))

    @functools.cached_property
    def _pool(self) -> list[int]:
        """Looked up late, as threads name themselves once they run."""
        alive = self._newcomers & set(_THREADS.iterdir())
        return [int(path.name) for path in alive if "XLAEigen" in (path / "comm").read_text()]


def one_core_for(program: Program) -> OneCore | None:
    """None if the program's updates are too long to gain, or the system is not Linux on a CPU."""
    rows = program.algorithm.rows_learned(program.rollout_steps * program.copies)
    weights = sum(leaf.size for leaf in jax.tree.leaves(program.weight_shapes.learner.policy))
    if weights * rows > _SHORT or program.longest_episode or program.spaces.observations.has_images:
        return None
    return _shared()


@functools.cache
def _shared() -> OneCore | None:
    if compiler.device().platform == "cpu" and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError, AttributeError):
            return one_core if (one_core := OneCore()).device else None
    return None


@contextlib.contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    old, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if old is None else {name: old})
