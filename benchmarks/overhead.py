"""What a run folder costs, and how soon a saved agent acts: python benchmarks/overhead.py [--scale 0.1]

Each figure is the median of three runs, which take turns so that a drifting machine favours none.
"""

import argparse
import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from matinee import PPO, SAC, Agent

RUNS = 3
FIRST_ACTION = """
import sys, time
from matinee import load
began = time.perf_counter()
agent = load(sys.argv[1])
agent.act(agent.spaces.observation_space.sample())
print(time.perf_counter() - began)
"""


@dataclasses.dataclass(frozen=True)
class Workload:
    algorithm: PPO | SAC
    env: str
    steps: int
    replay: int = 0  # random steps that fill the buffer before the clock starts

    def __str__(self) -> str:
        full = f", replay of {self.replay:,}" if self.replay else ""
        return f"{type(self.algorithm).__name__}, {self.env}, {self.steps:,} steps{full}"


WORKLOADS = [
    Workload(PPO(), "CartPole-v1", 400_000),
    Workload(PPO(), "jax/CartPole-v1", 1_500_000),
    Workload(SAC(learning_starts=0), "Pendulum-v1", 20_000),
    Workload(SAC(), "jax/Pendulum-v1", 24_000, replay=1_000_000),
]
WAYS = {"no folder": None, "logs and checkpoints": {"eval_every": 0}, "and evaluations": {}}


def timed(workload: Workload, options: dict | None, scratch: Path) -> tuple[float, int]:
    """The seconds of learning, and the bytes left on disk."""
    algorithm = workload.algorithm
    if workload.replay:
        algorithm = dataclasses.replace(algorithm, learning_starts=workload.replay)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        with Agent(algorithm, workload.env, out=None if options is None else folder) as agent:
            agent.learn(workload.replay or 1, **options or {}).evaluate(1)  # which also compiles
            began = time.perf_counter()
            agent.learn(workload.steps)
            seconds = time.perf_counter() - began
            agent.save(scratch / "agent.safetensors")
        return seconds, sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def first_action(path: Path) -> tuple[float, float]:
    """In a new process: the seconds from `load` to an action, and those of the whole process."""
    began = time.perf_counter()
    inside = float(subprocess.check_output([sys.executable, "-c", FIRST_ACTION, path]))
    return inside, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of every workload's steps and replay")
    parser.add_argument("--disk", default=".", help="a folder on the disk to measure")
    args = parser.parse_args()
    columns = ["workload", *WAYS, "on disk", "load and act", "with Python's start and imports"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with tempfile.TemporaryDirectory(dir=args.disk) as name:
        for full in WORKLOADS:
            steps, replay = (int(args.scale * number) for number in (full.steps, full.replay))
            workload, scratch = dataclasses.replace(full, steps=steps, replay=replay), Path(name)
            rounds = [[timed(workload, options, scratch) for options in WAYS.values()] for _ in range(RUNS)]
            plain, *others = (statistics.median(s for s, _ in way) for way in zip(*rounds, strict=True))
            loads = zip(*(first_action(scratch / "agent.safetensors") for _ in range(RUNS)), strict=True)
            cells = [str(workload), f"{plain:.1f} s", *(f"{seconds / plain - 1:+.1%}" for seconds in others)]
            cells += [f"{rounds[-1][-1][1] / 1e6:.1f} MB", *(f"{statistics.median(x):.2f} s" for x in loads)]
            print(f"| {' | '.join(cells)} |", flush=True)
    print("\nTargets: logs and checkpoints under 3%; load and act under 2 s.")


if __name__ == "__main__":
    main()
