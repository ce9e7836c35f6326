"""Which algorithm to train, and on how many workers, from the spaces and from what a step costs."""

import math
import time
from typing import Any, NamedTuple

from matinee.algorithms.catalogue import algorithm_class
from matinee.envs.source import Source
from matinee.networks.heads import MOST_JOINT_ACTIONS
from matinee.spaces import Spaces
from matinee.tools.walk import WORKERS_PAY, Walk

DEAR_STEP = 1e-3  # seconds, from which a step is worth an update of its own
MOST_WORKERS = 8  # each needs a copy of the environment, and many copies change how an algorithm learns

_TIMED_STEPS, _TIMED_SECONDS = 300, 0.25


class Choice(NamedTuple):
    algorithm: str  # its name in the catalogue
    settings: dict[str, Any]  # on top of its defaults
    workers: int
    reason: str

    def under(self, spaces: Spaces, settings: dict[str, Any], workers: int | None) -> Choice:
        """This choice with the user's `settings` and `workers` on top, and a copy for every worker."""
        settings = self.settings | settings
        copies = algorithm_class(self.algorithm).from_settings(settings).fitted_to(spaces).n_envs
        if "n_envs" in settings:
            return self._replace(settings=settings, workers=workers or min(self.workers, copies))
        workers = workers or self.workers
        if spare := -copies % workers:  # the worker with the most copies sets the pace
            settings["n_envs"] = copies + spare
        return self._replace(settings=settings, workers=workers)


def choose(spaces: Spaces, seconds_per_step: float | None, cores: int) -> Choice:
    """The rule. `seconds_per_step` is None for a compiled environment."""
    if seconds_per_step is None:
        return Choice("ppo", {}, 1, "the environment is compiled, so steps cost far less than updates")
    actions, dear = spaces.actions, seconds_per_step >= DEAR_STEP
    if spaces.observations.has_images:
        name, why = "ppo", "the observations hold images, which are costly to replay"
    elif actions.unbounded:
        name, why = "ppo", "some actions have no bound, which SAC needs"
    elif not actions.counts:
        name, why = "sac", "the actions are continuous and bounded"
    elif math.prod(actions.counts) > MOST_JOINT_ACTIONS:
        name, why = "ppo", "the actions have too many combinations for SAC's critics"
    elif dear:
        name, why = "sac", "it learns from the fewest steps"
    else:
        name, why = "ppo", "there are discrete actions"
    reason = f"{why}, and a step takes {seconds_per_step * 1e3:,.3f} ms"
    settings = {}
    if name == "sac" and dear:
        settings, reason = {"gradient_steps": -1}, f"{reason}, which is worth an update of its own"
    workers = min(cores, MOST_WORKERS) if seconds_per_step >= WORKERS_PAY else 1
    return Choice(name, settings, workers, reason)


def measure(source: Source) -> float | None:
    """Seconds for a random step of one copy, with its share of the resets. None if it is compiled."""
    if source.compiled:
        return None
    walk = Walk(source, seed=0).go(1, math.inf)  # the first step may load or compile something
    return walk.go(_TIMED_STEPS, time.perf_counter() + _TIMED_SECONDS).seconds_per_step(skip=1)
