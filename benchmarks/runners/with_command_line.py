"""`matinee train`, timed by the metrics file that it writes."""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timing

ROW_STEPS = 1000  # about how often a row is written


def flags(settings: dict[str, object]) -> list[str]:
    words = []
    for name, value in settings.items():
        words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
    return words


def rows_from(metrics: Path, steps: float) -> list[tuple[float, float]]:
    """(steps, seconds) of the rows that are complete so far."""
    lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
    rows = [(float(row["steps"]), float(row["seconds"])) for row in csv.DictReader(lines)]
    return [row for row in rows if row[0] >= steps]


if __name__ == "__main__":
    job = timing.read_job()
    steady = max(1.5 * timing.STEADY_SECONDS * job.expected_rate, 4 * job.iteration, 2.2 * ROW_STEPS)
    steps = job.first_update + round(steady / job.iteration) * job.iteration
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder, "run", "metrics.csv")
        options = {"steps": steps, "n_envs": job.n_envs, "out": metrics.parent, **job.settings}
        command = [sys.executable, "-m", "matinee", "train", job.algorithm.lower(), job.env, "--json"]
        process = subprocess.Popen([*command, *flags(options)])
        while process.poll() is None and not rows_from(metrics, job.first_update):
            time.sleep(0.02)
        ready_at = time.time()
        if process.wait():
            sys.exit(process.returncode)
        first, *_, last = rows_from(metrics, max(job.first_update, steps / 5))
    timing.report(ready_at, (last[0] - first[0]) / (last[1] - first[1]), ["matinee", "jax", "gymnasium"])
