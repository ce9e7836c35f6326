"""Matinee with its default settings, through its Python interface, until it reaches a score."""

from contextlib import suppress
from typing import Any

import timing
from rule import Judge

import matinee
from matinee.algorithms.settings import to_data
from matinee.errors import TrainingError

PACKAGES = ["matinee", "jax", "gymnasium"]


def default_agent(job: Any, **options: Any) -> matinee.Agent:
    agent = matinee.Agent(getattr(matinee, job.algorithm)(), job.env, seed=job.seed, **options)
    if to_data(agent.algorithm) != job.settings:
        raise ValueError("The defaults changed after the benchmark began. Start it again.")
    return agent


if __name__ == "__main__":
    job = timing.read_job()
    timing.say(versions=timing.versions(PACKAGES))
    with default_agent(job) as agent, suppress(TrainingError):  # a run that diverges is a miss
        judge = Judge(lambda n, seed: agent.evaluate(n, seed=seed).mean, job.score, job.every, job.seed)
        while not judge.reached(agent.steps):
            agent.learn(job.every)
