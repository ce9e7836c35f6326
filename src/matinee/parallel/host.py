"""A worker's side: it holds one object, and calls its methods on request. This module does not import JAX."""

import contextlib
import dataclasses
import importlib
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from matinee.errors import TrainingError

BUILD = "__init__"  # the first request, whose argument is a function that makes the object

# Small matrices dislike threads, and the other cores and the accelerator belong to somebody else.
ONE_CORE = {
    "JAX_PLATFORMS": "cpu",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    **dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
}

_NOTHING = pickle.dumps((None, None))


class WorkerTraceback(Exception):
    """The cause of an error that came from a worker."""


class Host:
    def __init__(self) -> None:
        os.environ.update(ONE_CORE)
        self._object: Any = None

    def answer(self, request: bytes) -> bytes:
        try:
            method, args = pickle.loads(request)
            if method == BUILD:
                self._object, result = args[0](), None
            else:
                result = getattr(self._object, method)(*args)
            return _NOTHING if result is None else cloudpickle.dumps((result, None))
        except Exception as error:
            return _failure(error)

    def close(self) -> None:
        if hasattr(self._object, "close"):
            self._object.close()


def registered_environments() -> dict[str, bytes]:
    """The ids that packages and scripts have added to Gymnasium's, which a new process would not know."""
    found = {}
    for name, spec in sys.modules["gymnasium"].registry.items() if "gymnasium" in sys.modules else ():
        with contextlib.suppress(Exception):  # an entry may hold anything, and may never be needed
            if str(spec.entry_point).startswith("__main__:"):  # a worker has another main module
                maker = getattr(sys.modules["__main__"], spec.entry_point.partition(":")[2])
                spec = dataclasses.replace(spec, entry_point=maker)
            found[name] = cloudpickle.dumps(spec)
    return found


def catch_up(environments: dict[str, bytes], build: Callable[[], Any], requests: Sequence[bytes]) -> Any:
    """Register the `environments`, build an object, and have it do what its predecessors were told."""
    for name, spec in environments.items():
        if name not in (registry := importlib.import_module("gymnasium").registry):
            with contextlib.suppress(Exception):
                registry.setdefault(name, pickle.loads(spec))
    built = build()
    for method, args in map(pickle.loads, requests):
        getattr(built, method)(*args)
    return built


def opened(answer: bytes) -> Any:
    """The result in an answer, or the worker's error raised here, with its traceback as the cause."""
    result, trace = pickle.loads(answer)
    if trace is not None:
        raise result from WorkerTraceback(f"\n{trace}")
    return result


class Listener:
    """Awaits a message without sleeping for `patience` seconds, as a wake-up takes about 50 µs.

    On a busy machine that only keeps the sender from a core. The more it fails, the less it is tried.
    """

    def __init__(self, descriptor: int, patience: float) -> None:
        self.poller, self._patience = select.poll(), patience
        self.poller.register(descriptor, select.POLLIN)
        self._failures = self._rest = 0

    def spin(self) -> bool:
        """Whether the message has come."""
        if self._rest:
            self._rest -= 1
            return False
        deadline = time.perf_counter() + self._patience
        while not self.poller.poll(0):
            if time.perf_counter() >= deadline:
                self._rest, self._failures = 2**self._failures - 1, min(self._failures + 2, 8)
                return False
        self._failures = max(self._failures - 1, 0)
        return True


def serve(descriptor: int, parent: int, patience: float) -> None:
    """A worker process's whole life."""
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    signal.signal(signal.SIGTERM, _interrupt_once)
    os.set_inheritable(descriptor, False)
    host, connection, listener = Host(), Connection(descriptor), Listener(descriptor, patience)
    with contextlib.closing(host), contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            listener.spin()
            connection.send_bytes(host.answer(connection.recv_bytes()))


def _interrupt_once(*_: object) -> None:
    """Clean up as after Ctrl-C, undisturbed by a second SIGTERM: a scheduler and the parent each send one."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _die_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.25)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(2)  # the main thread's chance to write a checkpoint and close its environments
    os._exit(1)


def _failure(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    for form in error, _WithoutInit(error):
        with contextlib.suppress(Exception):  # it may hold anything, such as an open file
            if str(pickle.loads(answer := cloudpickle.dumps((form, trace)))[0]) == str(error):
                return answer
    return pickle.dumps((TrainingError(f"A worker raised {type(error).__name__}: {error}"), trace))


class _WithoutInit:
    """Unpickles as the error. Pickle itself fails on one whose `__init__` has parameters of its own."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return BaseException.__new__, (type(self.error), *self.error.args), vars(self.error)
