"""One call of each of Matinee's features, in seconds. It leaves a run folder for the command line to use."""

import time
from pathlib import Path
from types import SimpleNamespace

import timing
from with_defaults import PACKAGES

import matinee
from matinee.tools.check import check

ACTS = 1000


def fill(agent: matinee.Agent, steps: int) -> float:
    """Take the steps, and return the seconds of the one checkpoint, which follows the last report."""
    reports = []
    agent.learn(steps, lambda *_: reports.append(time.perf_counter()), eval_every=0, checkpoint_every=1e9)
    return time.perf_counter() - reports[-1]


def act(agent: matinee.Agent) -> float:
    agent.act(obs := agent.spaces.observation_space.sample())
    began = time.perf_counter()
    for _ in range(ACTS):
        agent.act(obs)
    return (time.perf_counter() - began) / ACTS


def main(job: SimpleNamespace) -> None:
    folder, env = Path(job.folder), job.env
    run, file = folder / "run", folder / "agent.safetensors"
    with matinee.Agent(matinee.SAC(**job.settings), env, n_envs=job.n_envs, out=run) as agent:
        seconds = {"checkpoint": fill(agent, job.steps)}
        calls = {
            "evaluate": agent.evaluate,
            "save": lambda: agent.save(file),
            "load": lambda: matinee.load(file),
            "export": lambda: agent.export(folder / "policy.onnx"),
            "plot": lambda: matinee.plot(run, out=folder / "curves.png"),
            "record": lambda: matinee.record(agent, folder / "clip.gif"),
            "check": lambda: check(env),
            "resume": lambda: matinee.resume(run, env).close(),  # last, as it takes the folder over
        }
        for name in (name for name in calls if name in job.features):
            began = time.perf_counter()
            calls[name]()
            seconds[name] = time.perf_counter() - began
        if "act" in job.features:
            seconds["act"] = act(agent)
    timing.say(seconds=seconds, versions=timing.versions(PACKAGES))


if __name__ == "__main__":
    main(timing.read_job())
