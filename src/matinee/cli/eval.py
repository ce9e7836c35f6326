"""`matinee eval`: score an agent on fresh episodes."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from matinee.agent import load
from matinee.algorithms import settings
from matinee.algorithms.settings import SWITCH, Count, Positive
from matinee.cli import flags
from matinee.cli.environment import EnvFlags
from matinee.cli.output import result_only
from matinee.errors import InputError
from matinee.training.evaluation import MAX_STEPS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(settings.Checked):
    agent: Annotated[str | None, flags.POSITIONAL] = None
    """An agent's file, or a run folder for its latest agent."""
    episodes: Count = 10
    """How many episodes to play."""
    seed: int = 0
    """Chooses the episodes, which are the same for every agent."""
    deterministic: bool = True
    """Take the most likely action, or sample one."""
    max_steps: Count = MAX_STEPS
    """A longer episode is cut off, with a warning."""
    time_limit: Positive | None = None
    """Stop after this many seconds, and score the episodes that have ended."""
    json: Annotated[bool, SWITCH] = False
    """Print the result as one JSON object."""


def main(args: Sequence[str]) -> None:
    about = "Score an agent on fresh episodes, by default of the environment that it was trained on."
    given, env = flags.parse("matinee eval", about, {"evaluation": Options, "environment": EnvFlags}, args)
    options = Options(**given)
    if options.agent is None:
        raise InputError("Name an agent's file or a run folder, as in: matinee eval runs/ppo-CartPole-v1-1.")
    with result_only(options.json) as show:
        agent = load(options.agent)
        score = agent.evaluate(
            options.episodes,
            env=EnvFlags(**env).environment(agent.trainee.env_json),
            seed=options.seed,
            deterministic=options.deterministic,
            max_steps=options.max_steps,
            time_limit=options.time_limit,
            progress=True,
        )
        if not len(score.returns):
            raise InputError("No episode ended within the time limit: raise --time-limit.")
        data: dict[str, Any] = {
            "eval_return": score.mean,
            "eval_std": score.std,
            "episodes": len(score.returns),
        }
        data |= {"cut_off": score.cut_off, "env": score.env}
        show(
            data | {"returns": score.returns.tolist(), "lengths": score.lengths.tolist()}, f"Return {score}."
        )
