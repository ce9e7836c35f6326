"""The named members of the `ActorCritic` family, which differ only in their defaults."""

import dataclasses
from typing import Any, ClassVar, Literal

from matinee.algorithms.actor_critic import ActorCritic, Choice
from matinee.algorithms.on_policy import falling_rate
from matinee.algorithms.settings import Fraction, Positive, Scheduled, ScheduledOrUsual
from matinee.spaces import Spaces

_MNIH_2016 = {
    "n_steps": 5,
    "gamma": 0.99,
    "gae_lambda": 1.0,
    "sum_over_time": True,
    "optimizer": "rmsprop",
    "optimizer_eps": 0.1,
    "learning_rate": 7e-4,
    "max_grad_norm": 40.0,
    "ent_coef": None,
    "log_std_init": 0.0,
    "convolutions": ((16, 8, 4), (32, 4, 2)),
    "hidden": (256,),
    "activation": "relu",
    "normalize_advantage": False,
    "normalize_observations": False,
    "normalize_rewards": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class REINFORCE(ActorCritic):
    """The Monte Carlo policy gradient (Williams 1992). The preset `baseline` subtracts a learned V."""

    estimator: Choice = "reward_to_go"
    gae_lambda: Fraction = 1.0
    learning_rate: Scheduled = 3e-3

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "baseline": {"estimator": "baseline", "critic": "monte_carlo"}
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2C(ActorCritic):
    """Advantage actor-critic (Mnih et al. 2016): one step of the policy gradient for each short rollout."""

    gae_lambda: Fraction = 0.95
    log_std_init: float = -1.0
    optimizer: Literal["adam", "rmsprop", "sgd"] = "rmsprop"
    optimizer_eps: Positive = 1e-10
    ent_coef: ScheduledOrUsual = 0.001
    """The entropy bonus, or a schedule of it. None is the paper's: 0.01, or 1e-4 for continuous actions."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _MNIH_2016 | {"n_envs": 16}}

    def usual(self, spaces: Spaces) -> dict[str, Any]:
        papers = 0.01 if spaces.actions.counts else 1e-4
        return super().usual(spaces) | falling_rate(spaces) | {"ent_coef": papers}


@dataclasses.dataclass(frozen=True, kw_only=True)
class A3C(A2C):
    """A2C's gradient, from workers that write to shared weights without waiting or locking (Hogwild)."""

    optimizer_eps: Positive = 1e-5
    share_statistics: bool = True
    """Whether the workers share the optimiser's statistics, or each keeps its own."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _MNIH_2016 | {"n_envs": 1}}
