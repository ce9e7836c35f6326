"""`matinee resume`: go on with a run that was stopped."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from matinee.agent import resume
from matinee.cli import flags
from matinee.cli.environment import TrainingEnvFlags
from matinee.cli.finish import RunFlags, describe, finish
from matinee.cli.output import result_only
from matinee.errors import InputError
from matinee.runs.folder import Anchored, settings_in
from matinee.runs.plan import Plan


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(RunFlags):
    dir: Annotated[str | None, flags.POSITIONAL] = None
    """The run folder."""


def main(args: Sequence[str]) -> None:
    about = (
        "Go on with a run from its newest checkpoint. Its own settings replace the defaults below, but for "
        "--time-limit. An environment or wrappers that are code must be named again."
    )
    groups = {"run": Options, "environment": TrainingEnvFlags, "length": Plan}
    given, env_flags, planned = flags.parse("matinee resume", about, groups, args, hide=["frame_stack"])
    options, envs = Options(**given), TrainingEnvFlags(**env_flags)
    if options.dir is None:
        raise InputError("Name a run folder, as in: matinee resume runs/ppo-CartPole-v1-1.")
    saved, folder = settings_in(Path(options.dir)), Anchored(options.dir)
    plan = dataclasses.replace(dataclasses.replace(saved.plan, time_limit=None), **planned)
    with result_only(options.json) as show:
        env = envs.environment(saved.env, same=True)
        eval_env = envs.eval_environment(env, saved)
        with resume(folder, env, eval_env=eval_env, workers=options.workers, ray=options.ray) as agent:
            if plan.steps < min(agent.steps, saved.plan.steps):
                raise InputError(f"--steps is the run's total, and it already has {agent.steps:,}.")
            result = finish(agent, plan, options, (env, eval_env))
        show(result, describe(result))
