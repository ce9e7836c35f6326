"""Time every feature through Python and the command line, small and large. It takes about four minutes.

Each large size changes one thing in the small one, which is the default settings on Pendulum-v1, and times
the features that this can slow. overhead.py has a run folder's cost to training, and footprint.py the help.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import launch
from records import RESULTS, Records, Work, defaults, markdown, provenance

PYTHON = Path(sys.executable)
WAYS = PYTHON_WAY, COMMAND_WAY = "Python", "command line"
ROWS = {  # and their units
    **{
        f"{a} {figure}": unit
        for a in ("PPO", "SAC")
        for figure, unit in [("start-up", "s"), ("training", "steps/s"), ("memory", "MB")]
    },
    **dict.fromkeys(
        ["evaluate", "act", "save", "load", "checkpoint", "resume", "export", "plot", "record", "check"], "s"
    ),
}
NOTES = """\
Each cell is one measurement through Python / through the command line. A command's time is its whole \
process, and each size's commands share a compilation cache that begins empty. A Python time is the first \
call in a process that has trained, except that `act` is a mean. Start-up runs from the start of a process \
to its first update. From `evaluate` down the agent is SAC, with a full replay that the checkpoint writes \
whole: 10,000 steps, or ten times the default from 256 copies of jax/Pendulum-v1. The command `resume` ends \
with an evaluation."""


@dataclass(frozen=True)
class Size:
    title: str
    features: tuple[str, ...]
    env: str = "Pendulum-v1"
    hidden: tuple[int, ...] | None = None
    n_envs: int | None = None
    replay: int = 1  # times the default

    def work(self, algorithm: str) -> Work:
        """The defaults, as far as the runners must know them, with this size's change."""
        usual = defaults(algorithm, "Pendulum-v1")
        names = ["n_steps"] if algorithm == "PPO" else ["train_freq", "learning_starts"]
        settings = {name: usual["settings"][name] for name in names}
        settings["hidden"] = list(self.hidden or usual["settings"]["hidden"])
        if self.replay > 1:  # otherwise it goes by the size of an observation
            settings["buffer_size"] = self.replay * usual["settings"]["buffer_size"]
        env = f"{launch.RUNNERS.absolute()}/{self.env}" if ".py:" in self.env else self.env
        return usual | {"env": env, "n_envs": self.n_envs or usual["n_envs"], "settings": settings}


OF_THE_NETWORK = ("evaluate", "act", "save", "load", "resume", "export")
SIZES = {
    "small": Size("small", (*OF_THE_NETWORK, "plot", "record", "check")),
    "wide": Size("512 wide", OF_THE_NETWORK, hidden=(512, 512)),
    "observations": Size("1,000 observations", (*OF_THE_NETWORK, "check"), "environments.py:WidePendulum"),
    "copies": Size("256 copies", ("resume",), n_envs=256),
    "replay": Size("ten times the replay", ("resume",), replay=10),
}

Figure = tuple[str, str, float]  # its row, its way and its value


def time_training(size: Size, algorithm: str) -> Iterator[Figure]:
    """With the runners of run.py."""
    job = size.work(algorithm) | {"workers": 1, "seeds": 1, "act_only": False, "variant": {}}
    for way, runner in zip(WAYS, ["matinee", "command_line"], strict=True):
        run = launch.launch(PYTHON, runner, job)
        job["expected_rate"] = run["steps_per_second"]
        yield f"{algorithm} start-up", way, run["startup_seconds"]
        yield f"{algorithm} training", way, run["steps_per_second"]
        yield f"{algorithm} memory", way, run["peak_megabytes"]


def time_command(args: list[str], folder: str) -> float:
    began = time.perf_counter()
    command = [PYTHON, "-m", "matinee", *args]
    done = subprocess.run(command, cwd=folder, env=launch.environment(), capture_output=True, text=True)
    if done.returncode:
        raise launch.RunFailed(
            f"matinee {args[0]} ended with status {done.returncode}:\n{done.stderr[-2000:]}"
        )
    return time.perf_counter() - began


def time_the_rest(size: Size, folder: str, stored: dict[str, Any]) -> Iterator[Figure]:
    job = size.work("SAC") | {"steps": 10_000, "features": size.features, "folder": folder}
    if size.replay > 1:
        job |= {"env": "jax/Pendulum-v1", "n_envs": 256, "steps": job["settings"]["buffer_size"]}
    job["settings"] |= {"buffer_size": job["steps"], "learning_starts": job["steps"]}  # quick to fill
    with launch.running(PYTHON, "features", job) as run:
        run.process.wait()
        result = run.messages()[-1]
    stored["versions"] = result["versions"]
    yield from ((name, PYTHON_WAY, seconds) for name, seconds in result["seconds"].items())
    commands = {
        "evaluate": ["eval", "run", job["env"]],
        "resume": ["resume", "run", job["env"]],
        "export": ["export", "run", "policy.onnx"],
        "plot": ["plot", "run"],
        "record": ["record", "run", "clip.gif"],
        "check": ["check", job["env"]],
    }
    for name in (name for name in commands if name in size.features):
        yield name, COMMAND_WAY, time_command(commands[name], folder)


def measure(size: Size) -> dict[str, Any]:
    """A part that fails is reported, and leaves its cells empty."""
    stored: dict[str, Any] = {"hardware": launch.hardware(), "versions": {}, "figures": {}, "complete": True}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MATINEE_CACHE_DIR"] = folder
        parts = [
            time_training(size, algorithm) for algorithm in (["SAC"] if size.replay > 1 else ["PPO", "SAC"])
        ]
        for part in [*parts, time_the_rest(size, folder, stored)]:
            try:
                for row, way, value in part:
                    print(f"{size.title}: {row}, {way}: {shown(value, ROWS[row])}", file=sys.stderr)
                    stored["figures"].setdefault(row, {})[way] = round(value, 7)
            except launch.RunFailed as error:
                print(f"{size.title}: failed. {error}", file=sys.stderr)
                stored["complete"] = False
    return stored


def key(name: str) -> Work:
    return {"size": name, "defaults": {a: defaults(a, "Pendulum-v1")["settings"] for a in ("PPO", "SAC")}}


def shown(value: float | None, unit: str) -> str:
    if value is None:
        return "–"
    if unit != "s":
        return f"{value:,.0f}"
    return (
        f"{value:.1f} s"
        if value >= 1
        else f"{value * 1e3:.0f} ms"
        if value >= 1e-3
        else f"{value * 1e6:.0f} µs"
    )


def table(records: Records) -> str:
    runs = {size.title: run for name, size in SIZES.items() if (run := records.find(key(name)))}
    if not runs:
        return "No stored run matches the present defaults."

    def cell(figures: dict[str, float] | None, unit: str) -> str:
        return " / ".join(shown(figures.get(way), unit) for way in WAYS) if figures else ""

    rows = [
        [
            row if unit == "s" else f"{row} ({unit})",
            *(cell(run["figures"].get(row), unit) for run in runs.values()),
        ]
        for row, unit in ROWS.items()
    ]
    return "\n\n".join([markdown(["feature", *runs], rows), NOTES, provenance(runs.values())])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--sizes", nargs="+", choices=SIZES, default=SIZES, help="what to time (default: all)"
    )
    parser.add_argument(
        "--results", type=Path, default=RESULTS / "features.jsonl", help="the file to merge into"
    )
    parser.add_argument("--table", action="store_true", help="print the stored results and run nothing")
    args = parser.parse_args()
    launch.unwind_when_stopped()
    records, complete = Records(args.results), True
    for name in () if args.table else args.sizes:
        complete &= records.add(key(name), **measure(SIZES[name]))["complete"]
        records.keep_only(map(key, SIZES))
    print(table(records))
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
