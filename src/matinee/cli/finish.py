"""What `train` and `resume` share: learning to the end of a plan, and the score that follows."""

import dataclasses
import math
import sys
import time
from typing import Annotated, Any

from matinee.agent import Agent
from matinee.algorithms import settings
from matinee.algorithms.settings import SWITCH, Count, Natural
from matinee.cli import shell
from matinee.cli.environment import unsaved_flags
from matinee.cli.output import to_json
from matinee.envs.recipe import Environment
from matinee.runs.plan import Plan
from matinee.runs.progress import Display, watching
from matinee.runs.referee import patience
from matinee.runs.tensor_file import write_atomically
from matinee.training.evaluation import MAX_STEPS, Evaluation

RESULT = "result.json"

_GRACE_SECONDS, _GRACE_SHARE = 5.0, 0.1  # the final evaluation may pass a time limit by the greater of these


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
    run, began = agent.trainee.run, time.perf_counter()
    assert run.folder
    out = run.folder.shown
    cluster = ["--ray", ray] if (ray := agent.trainee.ray) else []  # no file may make us contact a host
    run.how_to_resume = shell.join(["matinee", "resume", out, *unsaved_flags(*envs), *cluster])
    agent.trainee.follow(plan, None, progress)
    if agent.steps < plan.steps and not agent.reached_target:
        print(f"Time is up. To go on: {run.how_to_resume}", file=sys.stderr)
    label = progress if isinstance(progress, str) else ""
    seconds = math.inf if plan.time_limit is None else began + plan.time_limit - time.perf_counter()
    seconds = max(seconds, _GRACE_SECONDS, _GRACE_SHARE * (plan.time_limit or 0))
    score = _final_score(agent, options.eval_episodes, label, seconds) if options.eval_episodes else None
    played = len(score.returns) if score else 0
    result = {
        "steps": agent.steps,
        "seconds": run.seconds,
        "steps_per_second": agent.steps / run.seconds if run.seconds else 0.0,
        "eval_return": score.mean if score and played else None,
        "eval_std": score.std if score and played else None,
        "eval_episodes": played,
        "eval_cut_off": score.cut_off if score else 0,
        "eval_env": agent.trainee.evaluation_source().name,
        "learned": not agent.trainee.is_untrained,
        "reached_target": None if plan.target_return is None else agent.reached_target,
        "out": out,
    }
    write_atomically(run.folder.path / RESULT, to_json(result).encode())
    return result


def _final_score(agent: Agent, episodes: int, label: str, seconds: float) -> Evaluation:
    source = agent.trainee.evaluation_source()
    source.share_sample()  # training is over
    max_steps = patience(MAX_STEPS, agent.history, source.time_limit)
    with Display(label) as display:
        score = agent.trainee.evaluate(
            episodes, 0, max_steps, watch=watching(display, time.perf_counter() + seconds)
        )
    if len(score.returns) < episodes:
        print(
            f"The time limit ended the evaluation after {len(score.returns)} of {episodes} episodes.",
            file=sys.stderr,
        )
    return score


def describe(result: dict[str, Any]) -> str:
    sentences = ["{steps:,} steps in {seconds:,.1f} s."]
    if result["reached_target"] is not None:
        sentences.append("Target reached." if result["reached_target"] else "Target not reached.")
    if not result["learned"]:
        sentences.append("Nothing was learned: the run ended before its first update.")
    if result["eval_episodes"]:
        sentences.append(
            "Return {eval_return:.6g} ± {eval_std:.3g} (standard deviation) "
            "over {eval_episodes} fresh episodes of {eval_env}."
        )
    if result["eval_cut_off"]:
        sentences.append("{eval_cut_off} of those did not end and were cut off, so that return is not whole.")
    return " ".join([*sentences, "Saved in {out}"]).format(**result)
