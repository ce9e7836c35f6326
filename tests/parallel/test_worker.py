import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from matinee.errors import InputError, TrainingError
from matinee.parallel.crew import Crew
from matinee.parallel.memory import SharedMemory
from matinee.parallel.worker import LocalWorker, WorkerDied, request
from tests.parallel.lab import is_gone, wait_until


def start(**options):
    worker = LocalWorker(lambda: SimpleNamespace(run=lambda function: function()), **options)
    assert worker.receive() is None
    return worker


def run(worker, function):
    worker.send(request("run", function))
    return worker.receive()


@pytest.fixture
def worker():
    worker = start()
    yield worker
    worker.close(0)


def test_error_comes_back_as_itself_with_its_traceback(worker):
    class Jammed(Exception):
        def __init__(self, part, *, force):
            super().__init__(f"{part} jammed")
            self.force = force

    def turn_the_gear():
        raise Jammed("gear", force=3)

    with pytest.raises(Jammed, match="gear jammed") as caught:
        run(worker, turn_the_gear)
    assert caught.value.force == 3
    assert "in turn_the_gear" in str(caught.value.__cause__)
    assert run(worker, lambda: 1 + 1) == 2


def test_error_that_cannot_travel_keeps_its_name_and_message(worker):
    def fail():
        error = OSError("no disk")
        error.held = (x for x in ())
        raise type("Odd", (Exception,), {})(error.held)

    with pytest.raises(TrainingError, match="A worker raised Odd: <generator"):
        run(worker, fail)


def test_what_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to a worker"):
        LocalWorker(lambda: lock)


def test_worker_has_one_thread_no_gpu_and_our_compilation_cache(tmp_path):
    import jax

    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        worker = start()
    finally:
        jax.config.update("jax_compilation_cache_dir", before)

    def look():
        import jax

        return os.environ["PJRT_NPROC"], jax.config.jax_platforms, jax.config.jax_compilation_cache_dir

    assert run(worker, look) == ("1", "cpu", str(tmp_path))
    worker.close()


def test_both_sides_see_the_same_memory():
    memory = SharedMemory.new()
    ours, worker = np.ndarray(4, np.int64, memory(32)), start(memory=memory)
    run(worker, lambda: memory(32).write(bytes([5])))
    assert ours.tolist() == [5, 0, 0, 0]
    worker.close()


@pytest.mark.parametrize(
    ("end", "cause"),
    [(lambda: os._exit(3), "exited with code 3"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9")],
)
def test_death_is_told_with_its_cause(worker, end, cause):
    with pytest.raises(WorkerDied, match=cause):
        run(worker, end)


def test_death_is_noticed_though_a_child_holds_the_connection(worker):
    child = run(worker, lambda: os.fork() or time.sleep(600))
    try:
        with pytest.raises(WorkerDied):
            run(worker, lambda: os._exit(1))
    finally:
        os.kill(child, signal.SIGKILL)


def test_forgotten_worker_ends():
    pid = start().process.pid
    assert is_gone(pid)


def test_worker_that_keeps_dying_ends_the_run_with_the_cause():
    crew = Crew(1, lambda _: lambda: os._exit(5), LocalWorker)
    with pytest.raises(TrainingError, match=r"keeps dying.*exited with code 5"):
        list(crew.drain())
    crew.close()


def test_busy_worker_ends_when_its_parent_is_killed():
    script = """
import time
from matinee.parallel.worker import LocalWorker
worker = LocalWorker(lambda: (print("busy", flush=True), time.sleep(600)))
print(worker.process.pid, flush=True)
worker.receive()"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        pid = int(min(parent.stdout.readline(), parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: is_gone(pid))
