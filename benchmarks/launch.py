"""Install a peer, and run one runner in a fresh process while watching its memory. Linux only."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

RUNNERS = Path(__file__).parent / "runners"
LIMIT_SECONDS = 300


class RunFailed(Exception):
    pass


def install(venv: Path, requirements: tuple[str, ...], base_python: str) -> Path:
    """The interpreter of a virtual environment that has these requirements."""
    python, receipt = venv / "bin" / "python", venv / "installed.txt"
    wanted = "\n".join(requirements)
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {', '.join(requirements)}", file=sys.stderr)
        if not python.exists():
            subprocess.run([base_python, "-m", "venv", venv], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, stdout=sys.stderr)
        receipt.write_text(wanted)
    return python


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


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
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started_at = time.time()
        process = subprocess.Popen(
            [python, RUNNERS / f"with_{runner}.py", json.dumps(job)],
            stdout=output,
            stderr=errors,
            start_new_session=True,
            preexec_fn=pin_to_one_core if job["variant"].get("one_core") else None,
        )
        try:
            memory = wait_for_peak_memory(process)
        finally:
            with suppress(ProcessLookupError):  # no worker may live on into the next timing
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode:
            errors.seek(0)
            raise RunFailed(f"It ended with status {process.returncode}:\n{errors.read()[-2000:]}")
        output.seek(0)
        result = json.loads(next(line for line in output if line.startswith('{"ready_at"')))
    return {
        "steps_per_second": round(result["steps_per_second"], 1),
        "startup_seconds": round(result["ready_at"] - started_at, 2),
        "peak_megabytes": round(memory / 1e6),
        "versions": result["versions"],
    }
