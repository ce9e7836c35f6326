"""A long run of Matinee's defaults, which goes on from its folder's newest checkpoint if there is one."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import timing
from with_defaults import PACKAGES, default_agent

import matinee
from matinee.tools.curves import curves, read_run

POINTS = 50
LAST_STEPS = 50_000
EPISODES = 20


def train(job: SimpleNamespace) -> matinee.Agent:
    """To `steps`, or for `more_seconds` as far as `most_seconds` in all allow."""
    resumed = Path(job.folder, "settings.toml").exists()
    agent = matinee.resume(job.folder) if resumed else default_agent(job, workers=job.workers, out=job.folder)
    limit = None
    if job.more_seconds:
        limit = min(job.more_seconds, job.most_seconds - agent.history["seconds"].max(initial=0))
    if limit is None or limit > 0:
        agent.learn(None if resumed else job.steps, time_limit=limit, eval_every=0)
    return agent


def training_figures(folder: str) -> dict[str, Any]:
    """From the folder's table, which has every report. `curve` has steps, minutes and training return."""
    run = read_run(folder)
    steps, seconds, episodes, returns = map(
        run.seeds[0].get, ("steps", "seconds", "episodes", "episode_return")
    )
    last = (steps > steps[-1] - LAST_STEPS) & (episodes > 0)
    points = zip(*curves(run, "episode_return", "steps", POINTS)[0], strict=True) if episodes.any() else ()
    return {
        "steps": int(steps[-1]),
        "minutes": round(seconds[-1] / 60, 2),
        "training_return": round(np.average(returns[last], weights=episodes[last]), 1)
        if last.any()
        else None,
        "curve": [[round(x), round(np.interp(x, steps, seconds) / 60, 2), round(y, 1)] for x, y in points],
    }


if __name__ == "__main__":
    job = timing.read_job()
    with train(job) as agent:
        score = agent.evaluate(EPISODES, seed=job.seed)  # the run evaluates nothing, so these are fresh
    evaluation = {"eval_return": round(score.mean, 1), "eval_std": round(score.std, 1)}
    timing.say(**evaluation, versions=timing.versions(PACKAGES), **training_figures(job.folder))
