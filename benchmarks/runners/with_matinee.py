"""Matinee through its Python interface, with the process left as a user's script would have it."""

import math
import time
from types import SimpleNamespace
from typing import Any

import environments
import timing

import matinee

PACKAGES = ["matinee", "jax", "gymnasium"]


def time_agent(job: SimpleNamespace, algorithm: Any, env: Any) -> None:
    workers = job.variant.get("workers", job.workers)

    with matinee.Agent(algorithm, env, seed=0, n_envs=job.n_envs, workers=workers) as agent:

        def advance(steps: int) -> int:
            before = agent.steps
            return agent.learn(steps).steps - before

        if job.act_only:
            obs, _ = environments.make(job.env).reset(seed=0)
            timing.time_calls(lambda: agent.act(obs), PACKAGES)
        else:
            timing.time_training(advance, job, PACKAGES)


def time_seeds(job: SimpleNamespace, algorithm: Any, env: Any) -> None:
    """Each `train_seeds` starts afresh, so the rate is that of a long call less a short one."""

    def train(steps: int) -> int:
        agents = matinee.train_seeds(algorithm, env, steps, seeds=job.seeds, n_envs=job.n_envs)
        return sum(agent.steps for agent in agents)

    train(job.first_update)
    ready_at = time.time()
    short_steps, short_seconds = timing.timed(train, 16 * job.iteration)
    wanted = 2 * timing.STEADY_SECONDS  # a difference is noisier than a plain timing
    iterations = 400
    while True:
        steps, seconds = timing.timed(train, iterations * job.iteration)
        gap = seconds - short_seconds
        if gap >= wanted:
            break
        iterations = math.ceil(iterations * 1.3 * wanted / max(gap, 0.5))
    timing.report(ready_at, (steps - short_steps) / gap, PACKAGES)


if __name__ == "__main__":
    job = timing.read_job()
    algorithm = getattr(matinee, job.algorithm)(**{**job.settings, "hidden": tuple(job.settings["hidden"])})
    env = environments.CLASSES.get(job.env, job.env)
    (time_seeds if job.seeds > 1 else time_agent)(job, algorithm, env)
