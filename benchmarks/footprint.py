"""How soon the help answers, and whether memory grows with the length of a run."""

import resource
import statistics
import subprocess
import sys
import time

RUNS = {  # a tenth of each run, in steps
    "PPO CartPole-v1": 50_000,
    "PPO jax/CartPole-v1": 100_000,
    "SAC Pendulum-v1": 6_000,
}


def seconds(*args: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "matinee", *args], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def print_peaks(name: str) -> None:
    import matinee

    algorithm, env = name.split()
    agent, peaks = matinee.Agent(getattr(matinee, algorithm)(), env), []
    for steps in RUNS[name], 9 * RUNS[name]:
        agent.learn(steps)
        peaks.append(
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB at {agent.steps:,} steps"
        )
    print(f"{name}: peak memory {', '.join(peaks)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print_peaks(sys.argv[1])
    else:
        for args in ["--help"], ["train", "ppo", "--help"]:
            print(
                f"matinee {' '.join(args)}: {statistics.median(seconds(*args) for _ in range(3)):.2f} s",
                flush=True,
            )
        for name in RUNS:  # each in a fresh process
            subprocess.run([sys.executable, __file__, name], check=True)
