"""`matinee train auto`: choosing the algorithm, and telling the user."""

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

from matinee.cli import shell
from matinee.cli.flags import flag
from matinee.envs.recipe import Environment
from matinee.envs.source import Source
from matinee.parallel.cores import usual_workers
from matinee.tools.auto import DEAR_STEP, Choice, choose, measure
from matinee.tools.walk import WORKERS_PAY

ABOUT = (
    "Time a few random steps, choose an algorithm, and print the reason and the equivalent command. PPO for "
    "images and compiled environments; SAC for bounded continuous actions; otherwise PPO. From "
    f"{DEAR_STEP * 1e3:g} ms a step, SAC also takes discrete actions, and makes an update for each step. "
    f"From {WORKERS_PAY * 1e3:g} ms, several workers step the environment. The flags below win over the "
    "choice. For a setting that only some algorithms have, add it to the printed command."
)


def decide(
    env: Environment, args: Sequence[str], given: dict[str, Any], workers: int | None, *, agents: int | None
) -> Choice:
    """`given` and `workers` are what `args` set. `agents` will share this machine, or None a cluster."""
    with contextlib.closing(Source(env)) as source:
        cores = 1 if source.fixed_copies or not agents else max(1, usual_workers() // agents)
        choice = choose(source.spaces, measure(source), cores).under(source.spaces, given, workers)
    added = {name: value for name, value in choice.settings.items() if name not in given}
    if workers is None and choice.workers > 1:
        added["workers"] = choice.workers
    words = [word for name, value in added.items() for word in (flag(name), str(value))]
    crew = f" with {choice.workers} workers" if "workers" in added else ""
    print(
        f"Chose {choice.algorithm.upper()}{crew}: {choice.reason}. This is the same as:",
        f"  {shell.join(['matinee', 'train', choice.algorithm, *args, *words])}",
        sep="\n",
        file=sys.stderr,
    )
    return choice
