"""Fast actor-critic reinforcement learning for Gymnasium environments."""

import importlib
from typing import TYPE_CHECKING, Any

from matinee.garbage import uncollected

if TYPE_CHECKING:
    from matinee import estimators as estimators
    from matinee.agent import Agent as Agent
    from matinee.agent import load as load
    from matinee.agent import resume as resume
    from matinee.algorithms.a2c import A2C as A2C
    from matinee.algorithms.a2c import A3C as A3C
    from matinee.algorithms.a2c import REINFORCE as REINFORCE
    from matinee.algorithms.actor_critic import ActorCritic as ActorCritic
    from matinee.algorithms.ddpg import DDPG as DDPG
    from matinee.algorithms.ddpg import TD3 as TD3
    from matinee.algorithms.impala import IMPALA as IMPALA
    from matinee.algorithms.off_policy import OffPolicy as OffPolicy
    from matinee.algorithms.on_policy import OnPolicy as OnPolicy
    from matinee.algorithms.ppo import PPO as PPO
    from matinee.algorithms.sac import SAC as SAC
    from matinee.algorithms.schedules import Linear as Linear
    from matinee.algorithms.signals import Estimates as Estimates
    from matinee.algorithms.signals import Estimator as Estimator
    from matinee.algorithms.trpo import TRPO as TRPO
    from matinee.envs.compiled import CompiledEnv as CompiledEnv
    from matinee.envs.recipe import Environment as Environment
    from matinee.errors import MatineeError as MatineeError
    from matinee.spaces import Spaces as Spaces
    from matinee.tools.plot import plot as plot
    from matinee.tools.record import record as record
    from matinee.tools.seeds import train_seeds as train_seeds
    from matinee.tools.tune import tune as tune
    from matinee.training.evaluation import Evaluation as Evaluation
    from matinee.training.evaluation import evaluate as evaluate
    from matinee.transition import Action as Action
    from matinee.transition import Transition as Transition

# Imported on first use, so that `matinee --help` does not wait for JAX.
_MODULES = {
    "agent": ["Agent", "load", "resume"],
    "algorithms.a2c": ["A2C", "A3C", "REINFORCE"],
    "algorithms.actor_critic": ["ActorCritic"],
    "algorithms.ddpg": ["DDPG", "TD3"],
    "algorithms.impala": ["IMPALA"],
    "algorithms.off_policy": ["OffPolicy"],
    "algorithms.on_policy": ["OnPolicy"],
    "algorithms.ppo": ["PPO"],
    "algorithms.sac": ["SAC"],
    "algorithms.schedules": ["Linear"],
    "algorithms.signals": ["Estimates", "Estimator"],
    "algorithms.trpo": ["TRPO"],
    "envs.compiled": ["CompiledEnv"],
    "envs.recipe": ["Environment"],
    "errors": ["MatineeError"],
    "spaces": ["Spaces"],
    "tools.seeds": ["train_seeds"],
    "tools.tune": ["tune"],
    "tools.plot": ["plot"],
    "tools.record": ["record"],
    "training.evaluation": ["Evaluation", "evaluate"],
    "transition": ["Action", "Transition"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

__all__ = [*_HOMES, "estimators"]


def __getattr__(name: str) -> Any:
    if name == "estimators":
        return importlib.import_module("matinee.estimators")
    if name not in _HOMES:
        raise AttributeError(f"module 'matinee' has no attribute {name!r}")
    with uncollected():
        return getattr(importlib.import_module(f"matinee.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
