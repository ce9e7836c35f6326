"""The built-in algorithms, by the names that the command line and files use. Imports none until asked."""

import importlib
from typing import TYPE_CHECKING, NamedTuple

from matinee.errors import unknown

if TYPE_CHECKING:
    from matinee.algorithms.base import Algorithm


class Entry(NamedTuple):
    module: str
    name: str
    summary: str


ALGORITHMS = {
    "ppo": Entry("ppo", "PPO", "the first one to try"),
    "sac": Entry("sac", "SAC", "learns from the fewest steps"),
    "td3": Entry("ddpg", "TD3", "a deterministic actor with twin critics"),
    "ddpg": Entry("ddpg", "DDPG", "a deterministic actor"),
    "trpo": Entry("trpo", "TRPO", "natural gradient steps within a KL limit"),
    "a2c": Entry("a2c", "A2C", "one update for each short rollout"),
    "a3c": Entry("a2c", "A3C", "A2C on every core, without locks"),
    "impala": Entry("impala", "IMPALA", "many actors and one learner, on one machine or many"),
    "reinforce": Entry("a2c", "REINFORCE", "the Monte Carlo policy gradient"),
    "actor-critic": Entry("actor_critic", "ActorCritic", "any estimator with any critic"),
}


def algorithm_class(name: str) -> type[Algorithm]:
    if name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    entry = ALGORITHMS[name]
    return getattr(importlib.import_module(f"matinee.algorithms.{entry.module}"), entry.name)


def algorithm_name(algorithm: Algorithm) -> str:
    """The name in `ALGORITHMS`. A user's own class, even a subclass of ours, gets `custom:` and its name."""
    kind = type(algorithm)
    for name, entry in ALGORITHMS.items():
        if (kind.__module__, kind.__name__) == (f"matinee.algorithms.{entry.module}", entry.name):
            return name
    return f"custom:{kind.__name__}"
