"""What `train` and `resume` share: learning to the end of a plan, and the score that follows."""

import dataclasses
import shlex
import sys
from typing import Annotated, Any

from matinee.agent import Agent
from matinee.algorithms import settings
from matinee.algorithms.settings import SWITCH, Count, Natural
from matinee.cli.environment import unsaved_flags
from matinee.cli.output import to_json
from matinee.envs.recipe import Environment
from matinee.runs.plan import Plan
from matinee.runs.tensor_file import write_atomically

RESULT = "result.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunFlags(settings.Checked):
    workers: Count | None = None
    """Processes that step environments. Unless given, all cores for A3C and IMPALA, and otherwise one."""
    ray: str | None = None
    """The address of a Ray cluster to join."""
    eval_episodes: Natural = 10
    """Episodes in the final evaluation. They chose neither the best agent nor when to stop."""
    json: Annotated[bool, SWITCH] = False
    """Print the result as one JSON object. All else goes to standard error."""


def finish(
    agent: Agent,
    plan: Plan,
    options: RunFlags,
    envs: tuple[Environment, Environment | None],
    progress: bool | str = True,
) -> dict[str, Any]:
    run = agent.trainee.run
    assert run.folder
    out = run.folder.shown
    cluster = ["--ray", ray] if (ray := agent.trainee.ray) else []  # no file may make us contact a host
    run.how_to_resume = shlex.join(["matinee", "resume", out, *unsaved_flags(*envs), *cluster])
    agent.trainee.follow(plan, agent.evaluate, None, progress)
    if agent.steps < plan.steps and not agent.reached_target:
        print(f"Time is up. To go on: {run.how_to_resume}", file=sys.stderr)
    score = agent.evaluate(options.eval_episodes) if options.eval_episodes else None
    result = {
        "steps": agent.steps,
        "seconds": run.seconds,
        "steps_per_second": agent.steps / run.seconds if run.seconds else 0.0,
        "eval_return": score.mean if score else None,
        "eval_std": score.std if score else None,
        "eval_episodes": options.eval_episodes,
        "reached_target": None if plan.target_return is None else agent.reached_target,
        "out": out,
    }
    write_atomically(run.folder.path / RESULT, to_json(result).encode())
    return result


def describe(result: dict[str, Any]) -> str:
    sentences = ["{steps:,} steps in {seconds:,.1f} s."]
    if result["reached_target"] is not None:
        sentences.append("Target reached." if result["reached_target"] else "Target not reached.")
    if result["eval_episodes"]:
        sentences.append("Return {eval_return:.6g} ± {eval_std:.3g} over {eval_episodes} fresh episodes.")
    return " ".join([*sentences, "Saved in {out}"]).format(**result)
