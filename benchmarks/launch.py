"""Install a peer, and run one runner in a fresh process while watching its memory. Linux only."""

import dataclasses
import functools
import json
import os
import platform
import re
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

RUNNERS = Path(__file__).parent / "runners"
PEERS = Path(__file__).parent / ".peers"
LIMIT_SECONDS = 300

_COMPILE_ALL = """
import compileall, importlib.util, sys, sysconfig
ours = importlib.util.find_spec("matinee")
for folder in sys.argv[1], sysconfig.get_path("purelib"), *(ours.submodule_search_locations if ours else ()):
    compileall.compile_dir(folder, quiet=2)
"""
_UNSET = ("JAX_COMPILATION_CACHE", "JAX_PERSISTENT_CACHE", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")


class RunFailed(Exception):
    pass


def hardware() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gigabytes": round(psutil.virtual_memory().total / 1e9),
    }


def install(venv: Path, requirements: tuple[str, ...]) -> Path:
    """The interpreter of a virtual environment that has these requirements."""
    python, receipt = venv / "bin" / "python", venv / "installed.txt"
    wanted = "\n".join(requirements)
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {', '.join(requirements)}", file=sys.stderr)
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, stdout=sys.stderr)
        receipt.write_text(wanted)
    return python


def environment() -> dict[str, str]:
    """Our variables, without JAX's compilation cache and with Python's bytecode cache."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}
    # RLtools links its module against libpython, which need not be on the system's path.
    libraries = filter(None, [kept.get("LD_LIBRARY_PATH"), sysconfig.get_config_var("LIBDIR")])
    return kept | {"JAX_PLATFORMS": "cpu", "LD_LIBRARY_PATH": os.pathsep.join(libraries)}


@functools.cache
def cache_bytecode(python: Path) -> None:
    """Leave every package compiled, as pip does. Other installers and editable installs do not."""
    subprocess.run([python, "-W", "ignore", "-c", _COMPILE_ALL, RUNNERS], env=environment(), check=True)


def unwind_when_stopped() -> None:
    """Runners have sessions of their own, and would outlive a benchmark that ended on the spot."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda number, _: sys.exit(128 + number))


@dataclasses.dataclass(frozen=True)
class Running:
    process: subprocess.Popen
    started_at: float
    output: IO[str]
    errors: IO[str]

    def messages(self) -> list[dict[str, Any]]:
        """The JSON lines that it printed. Call this once it has ended, or is about to be ended."""
        if status := self.process.returncode:
            raise RunFailed(f"It ended with status {status}:\n{Path(self.errors.name).read_text()[-2000:]}")
        whole_lines = Path(self.output.name).read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith('{"')]


@contextmanager
def running(python: Path, runner: str, job: dict[str, Any], core: int | None = None) -> Iterator[Running]:
    """runners/with_<runner>.py in a fresh process, which ends with the block, as do its workers."""
    cache_bytecode(python)
    allowed = os.sched_getaffinity(0)
    if job.get("variant", {}).get("one_core"):
        core = max(allowed)
    with tempfile.NamedTemporaryFile("w") as output, tempfile.NamedTemporaryFile("w") as errors:
        os.sched_setaffinity(0, allowed if core is None else {core})  # for the child to inherit
        try:
            started_at = time.time()
            process = subprocess.Popen(
                [python, RUNNERS / f"with_{runner}.py", json.dumps(job)],
                stdout=output,
                stderr=errors,
                env=environment(),
                start_new_session=True,
            )
        finally:
            os.sched_setaffinity(0, allowed)
        try:
            yield Running(process, started_at, output, errors)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def family_memory(pid: int) -> int:
    """Bytes held by a process and its descendants, shared pages counted once; 0 if it has none."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        if children := parent.children(recursive=True):
            return sum(process.memory_full_info().pss for process in [parent, *children])
    return 0


def wait_for_peak_memory(process: subprocess.Popen) -> int:
    """The larger of the kernel's peak for any one process and the sampled total of the whole tree."""
    peak, deadline = 0, time.monotonic() + LIMIT_SECONDS
    while time.monotonic() < deadline:
        peak = max(peak, family_memory(process.pid))
        for _ in range(10):  # a sample takes milliseconds from the run, so they are rare
            time.sleep(0.1)
            pid, status, usage = os.wait4(process.pid, os.WNOHANG)
            if pid:
                process.returncode = os.waitstatus_to_exitcode(status)
                return max(peak, usage.ru_maxrss * 1024)
    raise RunFailed(f"It was still running after {LIMIT_SECONDS} s.")


def launch(python: Path, runner: str, job: dict[str, Any]) -> dict[str, Any]:
    """The figures of a runner that reports through runners/timing.py."""
    with running(python, runner, job) as run:
        memory = wait_for_peak_memory(run.process)
        result = next(message for message in run.messages() if "ready_at" in message)
    return {
        "steps_per_second": round(result["steps_per_second"], 1),
        "startup_seconds": round(result["ready_at"] - run.started_at, 2),
        "peak_megabytes": round(memory / 1e6),
        "versions": result["versions"],
    }
