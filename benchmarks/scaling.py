"""How A3C and IMPALA scale past this machine's cores, as Markdown tables. Run it on an idle machine.

sleep    Steps a second and memory with 1 to 16 workers, on an environment that sleeps as if it waited for a
         simulator elsewhere, so that cores are no limit.
learner  The processor time that IMPALA's learner spends on a trajectory, and how many actors that can feed.
sharing  A3C's returns with and without shared RMSProp statistics.
"""

import argparse
import statistics
import tempfile
import time

import gymnasium
import jax
import psutil

from matinee import A3C, IMPALA, Agent

NAP = 0.005  # seconds a step


class SleepyCartPole(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: int) -> tuple:
        time.sleep(NAP)
        return self.env.step(action)


def table(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def sleep(options: argparse.Namespace) -> None:
    title = f"CartPole-v1 that sleeps {NAP * 1000:g} ms a step, one copy a worker. Memory is USS."
    table(title, "algorithm", "workers", "steps/s", "speed-up", "staleness", "MB a worker")
    for algorithm in A3C(n_envs=1, n_steps=5), IMPALA(n_envs=1, n_steps=20):
        alone = None
        for workers in (1, *options.workers):
            with Agent(algorithm, SleepyCartPole, workers=workers) as agent:
                before, began = agent.learn(20 * workers).steps, time.perf_counter()
                rate = (agent.learn(400 * workers).steps - before) / (time.perf_counter() - began)
                alone = alone or rate
                sizes = [child.memory_full_info().uss / 1e6 for child in psutil.Process().children()]
                more = (
                    (f"{agent.history['staleness'][-1]:.1f}", f"{statistics.mean(sizes):.0f}")
                    if sizes
                    else "––"
                )
                row(type(algorithm).__name__, workers, f"{rate:,.0f}", f"{rate / alone:.1f}", *more)


def learner(options: argparse.Namespace) -> None:
    title = "IMPALA's defaults with two local actors, in processor time. The learner's includes all messages."
    table(title, "environment", "steps a trajectory", "learner, ms", "actor, ms", "actors a learner")
    for env in "CartPole-v1", "LunarLander-v3", "HalfCheetah-v5":
        with Agent(IMPALA(), env, workers=2) as agent:
            size, count = agent.algorithm.n_envs * agent.algorithm.n_steps, options.trajectories
            agent.learn(10 * size)
            before = processor_seconds()
            agent.learn(count * size)
            own, actors = (1000 * (b - a) / count for a, b in zip(before, processor_seconds(), strict=True))
            row(env, size, f"{own:.2f}", f"{actors:.2f}", f"{actors / own:.0f}")


def processor_seconds() -> tuple[float, float]:
    """Of this process, and of its workers together."""
    return time.process_time(), sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


def sharing(options: argparse.Namespace) -> None:
    title = (
        f"A3C's defaults on CartPole-v1, two workers: the mean training return over {options.steps:,} steps."
    )
    table(title, "statistics", *(f"seed {seed}" for seed in range(options.seeds)), "mean")
    for share in True, False:
        scores = []
        for seed in range(options.seeds):
            with Agent(A3C(share_statistics=share), "CartPole-v1", seed=seed, workers=2) as agent:
                returns = agent.learn(options.steps).history["episode_return"]
                scores.append(returns[agent.history["episodes"] > 0].mean())
        row("shared" if share else "separate", *(f"{x:.0f}" for x in (*scores, statistics.mean(scores))))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (sleep, learner, sharing)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=studies)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--trajectories", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:  # so that sixteen workers do not each compile
        jax.config.update("jax_compilation_cache_dir", jax.config.jax_compilation_cache_dir or cache)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        for name in [arguments.only] if arguments.only else studies:
            studies[name](arguments)
