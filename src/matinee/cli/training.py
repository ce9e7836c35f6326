"""A new run, from flags on top of a preset on top of a settings file."""

import dataclasses
import functools
import inspect
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matinee
from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_class
from matinee.algorithms.settings import Count
from matinee.cli import auto, flags
from matinee.cli.environment import TrainingEnvFlags
from matinee.cli.finish import RESULT, RunFlags, describe, finish
from matinee.cli.output import result_only
from matinee.cli.start import RUNS, read_config, run_folder, settings_under_flags
from matinee.cli.train import AUTO
from matinee.errors import InputError
from matinee.runs.folder import Anchored
from matinee.runs.plan import Plan
from matinee.tools.statistics import interquartile_mean


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(RunFlags):
    seed: int = 0
    """The same seed gives the same weights."""
    seeds: Count | None = None
    """Train this many agents side by side, with seeds from --seed on, each in a folder seed-N."""
    out: str | None = None
    """The run folder, which must be new or empty. Unless given, a new one under runs/."""
    preset: str | None = None
    """Named settings of the algorithm, with flags on top."""
    config: str | None = None
    """Repeat a run from its settings.toml, with flags on top."""
    start_from: str | None = None
    """Begin with the networks and normalisers of this agent's file or run folder."""


def train(name: str | None, config: str | None, args: Sequence[str]) -> None:
    name, saved = read_config(name, config)
    kind: Any = Algorithm if name == AUTO else algorithm_class(name)
    about = (
        auto.ABOUT
        if name == AUTO
        else f"{inspect.getdoc(kind)} Presets: {', '.join(kind.presets) or 'none'}."
    )
    groups = {"environment": TrainingEnvFlags, "length": Plan, "run": Options, name.replace("-", "_"): kind}
    env_flags, planned, given, changes = flags.parse(f"matinee train {name}", about, groups, args)

    inherited = {key: getattr(saved, key) for key in ("seed", "workers", "start_from")} if saved else {}
    options, envs = Options(**inherited | given), TrainingEnvFlags(**env_flags)
    plan = dataclasses.replace(saved.plan if saved else Plan(), **planned)
    if name == AUTO and options.preset:
        raise InputError("A preset belongs to one algorithm: name that in place of auto.")
    values = settings_under_flags(kind, saved, options.preset)
    # Before any of the user's code runs, which may change the working directory.
    place = Anchored(RUNS if options.out is None else options.out)
    start_from = Anchored(options.start_from) if options.start_from else None

    with result_only(options.json) as show:
        env = envs.environment(saved.env if saved else None)
        eval_env = envs.eval_environment(env, saved)
        if name == AUTO:
            agents = None if options.ray else options.seeds or 1
            name, changes, workers, _ = auto.decide(env, args, changes, options.workers, agents=agents)
            options = dataclasses.replace(options, workers=workers if workers > 1 else options.workers)
        algorithm = algorithm_class(name).from_settings(values | changes)
        learn = functools.partial(finish, plan=plan, options=options, envs=(env, eval_env))
        with run_folder(place, name, env, chosen=options.out is not None) as out:
            shared: dict[str, Any] = {"seed": options.seed, "n_envs": changes.get("n_envs"), "out": out}
            shared |= {"workers": options.workers, "ray": options.ray, "eval_env": eval_env}
            if options.seeds is None:
                with matinee.Agent(algorithm, env, start_from=start_from, **shared) as agent:
                    result = learn(agent)
                show(result, describe(result))
                return

            def learn_one(agent: matinee.Agent, _steps: int) -> None:
                if start_from:
                    agent.trainee.start_from(start_from)
                learn(agent, progress=f"seed {agent.seed}")

            began = time.perf_counter()
            matinee.train_seeds(algorithm, env, plan.steps, seeds=options.seeds, learn=learn_one, **shared)
            show(
                *_summary(out, range(options.seed, options.seed + options.seeds), time.perf_counter() - began)
            )


def _summary(out: Anchored, seeds: range, seconds: float) -> tuple[dict[str, Any], str]:
    folders = {seed: out / f"seed-{seed}" for seed in seeds}
    runs = [
        # A seed that trained on another machine knew its folder by another name.
        {"seed": seed} | json.loads(Path(folder, RESULT).read_bytes()) | {"out": str(folder)}
        for seed, folder in folders.items()
    ]
    mean, low, high = map(float, interquartile_mean([run["eval_return"] for run in runs]))
    steps = sum(run["steps"] for run in runs)
    reached = [run["reached_target"] for run in runs]
    data = {
        "steps": steps,
        "seconds": seconds,
        "steps_per_second": steps / seconds,
        "eval_return": mean,
        "eval_interval": [low, high],
        "reached_target": None if None in reached else all(reached),
        "out": str(out),
        "runs": runs,
    }
    lines = [f"Seed {run['seed']}: {describe(run)}" for run in runs]
    if all(run["eval_episodes"] for run in runs):
        lines.append(f"Interquartile mean {mean:.6g}, 95% interval {low:.6g} to {high:.6g}.")
    return data, "\n".join(lines)
