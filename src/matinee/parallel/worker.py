"""An object in another process, whose methods are called by message.

The process is a fresh interpreter that never imports `__main__`, and code travels by cloudpickle. So scripts
need no guard, and notebooks, lambdas and classes defined on the spot all work.
"""

import abc
import contextlib
import multiprocessing.connection
import os
import pickle
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import jax

from matinee.errors import InputError, TrainingError
from matinee.parallel.host import BUILD, ONE_CORE, Listener, opened
from matinee.parallel.memory import SharedMemory

GRACE = 5.0  # seconds that a worker has to finish, before it is killed

# Ctrl-C is for the parent to handle.
_MAIN = """import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[4:]
from matinee.parallel.host import serve
serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))"""

_INHERITED = (
    "jax_compilation_cache_dir",
    "jax_enable_compilation_cache",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
    "jax_persistent_cache_min_entry_size_bytes",
    "jax_enable_x64",
    "jax_numpy_rank_promotion",
)


class WorkerDied(TrainingError):
    """A worker ended without answering."""


def request(method: str, *args: Any) -> bytes:
    try:
        return cloudpickle.dumps((method, args))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Something cannot be sent to a worker ({error}): "
            "make such things inside the environment or its factory, or use workers=1."
        ) from error


class Worker(abc.ABC):
    """Answers requests in their order. The first answer, None, tells that its object has been built."""

    pending = 0  # answers still to be received
    ended = False

    @property
    def has_news(self) -> bool:
        """Whether `receive` has something to tell, now or later: an answer, or the worker's end."""
        return self.ended or self.pending > 0

    @abc.abstractmethod
    def send(self, request: bytes) -> None:
        """If the worker has died, it is `receive` that says so."""

    @abc.abstractmethod
    def receive(self) -> Any:
        """Wait for the next answer. Raises what the method raised, or `WorkerDied`."""

    @staticmethod
    @abc.abstractmethod
    def answering(workers: Sequence[Any], seconds: float) -> list[Any]:
        """Those for which `receive` would not wait, as soon as there is one, or none after `seconds`."""

    @abc.abstractmethod
    def dismiss(self) -> None:
        """Tell the worker to close its object and end."""

    @abc.abstractmethod
    def close(self, seconds: float = GRACE) -> None:
        """Kill the worker, unless it ends within `seconds`."""


class LocalWorker(Worker):
    """A process on this machine. Each side spins for `patience` seconds before it sleeps on a message."""

    def __init__(
        self, build: Callable[[], Any], memory: SharedMemory | None = None, patience: float = 0.0
    ) -> None:
        first = request(BUILD, build)
        self._connection, theirs = multiprocessing.Pipe()
        settings = {
            name.upper(): value for name in _INHERITED if (value := jax.config.values.get(name)) is not None
        }
        with theirs:
            arguments = map(str, (theirs.fileno(), os.getpid(), patience, *sys.path))
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *([memory.descriptor] if memory else [])],
                env=os.environ | ONE_CORE | {name: str(value) for name, value in settings.items()},
            )
        self._finalize = weakref.finalize(self, _end, self.process, self._connection, 1.0)
        self._listener = Listener(self._connection.fileno(), patience)
        self.send(first)

    def send(self, request: bytes) -> None:
        try:
            self.pending += 1
            self._connection.send_bytes(request)
        except OSError:
            pass
        except BaseException:  # Ctrl-C may have cut the message in two
            self.close(0)
            raise

    def receive(self) -> Any:
        if not self.ended and not self._listener.spin():
            while not self._listener.poller.poll(500):
                if self.process.poll() is not None:  # a child of its own holds the connection open
                    raise self._death()
        try:
            answer = self._connection.recv_bytes()
            self.pending -= 1
        except EOFError, OSError:
            raise self._death() from None
        except BaseException:
            self.close(0)
            raise
        return opened(answer)

    @staticmethod
    def answering(workers: Sequence[LocalWorker], seconds: float) -> list[LocalWorker]:
        if ended := [worker for worker in workers if worker.ended]:
            return ended
        ready = multiprocessing.connection.wait([worker._connection for worker in workers], seconds)
        return [w for w in workers if w._connection in ready or w.process.poll() is not None]

    def dismiss(self) -> None:
        if self.pending and not self.ended:
            self.process.terminate()
        self.ended = True
        self._connection.close()

    def close(self, seconds: float = GRACE) -> None:
        self.ended = True
        _end(self.process, self._connection, seconds)
        self._finalize.detach()

    def _death(self) -> WorkerDied:
        self.close(1)
        code = self.process.returncode
        how = (
            f"was ended by signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with code {code}"
        )
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return WorkerDied(f"Worker process {self.process.pid} {how}{hint}.")


def close_all(workers: Sequence[Worker], seconds: float = GRACE) -> None:
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        for worker in workers:
            stack.callback(lambda worker=worker: worker.close(max(0, deadline - time.monotonic())))  # type: ignore[misc]
            worker.dismiss()


def _end(process: subprocess.Popen, connection: Any, seconds: float) -> None:
    connection.close()
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
    finally:
        process.kill()
        process.wait()
