"""Workers as actors on the Ray cluster that the user names. Nothing here starts one."""

import collections
import contextlib
import re
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

from matinee.envs import files
from matinee.errors import InputError
from matinee.extras import import_extra
from matinee.parallel.host import BUILD, Host, opened
from matinee.parallel.worker import GRACE, Worker, WorkerDied, request

_joined: dict[str, str] = {}  # from an address as it was given to the same as Ray writes it


def check_address(address: object) -> tuple[str, int]:
    """Ray takes some words, such as "local", as leave to start a cluster or look for one."""
    match = (
        re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address) if isinstance(address, str) else None
    )
    if not match or int(match[2]) > 65535:
        raise InputError(f"ray must be the HOST:PORT of a running cluster's head, not {address!r}.")
    return match[1].strip("[]"), int(match[2])


class Cluster:
    """Room for `wanted` workers of `cpus` each; with `at_least`, for as many as fit, down to that number."""

    def __init__(
        self, address: str, wanted: int | None, *, at_least: int | None = None, cpus: int = 1
    ) -> None:
        ray = _join(address)
        files.send_by_value()
        total = int(ray.cluster_resources().get("CPU", 0)) // cpus
        wanted = wanted or total
        deadline = time.monotonic() + GRACE  # workers that were just closed take a moment to give theirs back
        while (free := int(ray.available_resources().get("CPU", 0)) // cpus) < min(wanted, total):
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
        if free < (needed := at_least or wanted):
            raise InputError(
                f"The cluster at {address} has {free * cpus} CPUs free, but this needs {needed * cpus}: "
                "lower workers, or add a node."
            )
        self.size, self._cpus, self._started = min(wanted, free), cpus, 0

    def start(self, build: Callable[[], Any]) -> Worker:
        """A replacement reserves no CPU: with a node gone there may be none, and it would wait for ever."""
        self._started += 1
        return RayWorker(build, self._cpus if self._started <= self.size else 0)


class RayWorker(Worker):
    def __init__(self, build: Callable[[], Any], cpus: int) -> None:
        first = request(BUILD, build)
        self._actor = _ray().remote(Host).options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        self._answers: collections.deque[Any] = collections.deque()
        self._closing: Any = None
        self.send(first)

    def send(self, request: bytes) -> None:
        self._answers.append(self._actor.answer.remote(request))
        self.pending = len(self._answers)

    def receive(self) -> Any:
        if self.ended:
            raise WorkerDied("A Ray actor had to be stopped.")
        ray = _ray()
        try:
            answer = ray.get(self._answers[0])
        except (
            ray.exceptions.RayActorError,
            ray.exceptions.ObjectLostError,
            ray.exceptions.OutOfMemoryError,
            ray.exceptions.NodeDiedError,
            ray.exceptions.WorkerCrashedError,
        ) as error:
            self.close(0)
            raise WorkerDied(f"A Ray actor was lost: {' '.join(str(error).split())}") from None
        self._answers.popleft()
        self.pending = len(self._answers)
        return opened(answer)

    @staticmethod
    def answering(workers: Sequence[RayWorker], seconds: float) -> list[RayWorker]:
        if ended := [worker for worker in workers if worker.ended]:
            return ended
        due = [worker._answers[0] for worker in workers]
        if not _ray().wait(due, timeout=seconds)[0]:
            return []
        ready = set(_ray().wait(due, num_returns=len(due), timeout=0)[0])
        return [worker for worker in workers if worker._answers[0] in ready]

    def dismiss(self) -> None:
        if not self.ended and not self.pending and _ray().is_initialized():
            self._closing = self._actor.close.remote()

    def close(self, seconds: float = GRACE) -> None:
        ray, ended, self.ended = _ray(), self.ended, True
        if not ended and ray.is_initialized():
            with contextlib.ExitStack() as stack:
                stack.callback(ray.kill, self._actor)
                if self._closing:
                    ray.wait([self._closing], timeout=seconds)


def _ray() -> Any:
    return import_extra("ray", extra="ray", purpose="Training on a cluster")


def _join(address: str) -> Any:
    place, ray = check_address(address), _ray()
    if not ray.is_initialized():
        try:
            socket.create_connection(place, timeout=5).close()  # Ray would go on trying for minutes
            ray.init(address=address, logging_level="warning", log_to_driver=False)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(
                f"Cannot join the Ray cluster at {address} ({error}): "
                "start it, and run this on one of its nodes."
            ) from error
        _joined[address] = ray.get_runtime_context().gcs_address
    if (current := ray.get_runtime_context().gcs_address) not in (address, _joined.get(address)):
        raise InputError(
            f"This process has joined the Ray cluster at {current}: name that, or call ray.shutdown()."
        )
    return ray
