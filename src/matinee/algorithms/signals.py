"""The actor's signal Ψ and the critics' targets: each row of the family's table, as one line."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from matinee import estimators
from matinee.transition import Transition

Steps = Float[Array, "time env"]


class Estimates(NamedTuple):
    """What an estimator may use. All are constants: no gradient flows through them."""

    rollout: Transition
    value: Steps  # V(s_j), or 0 without a V critic
    next_value: Steps  # V(s_{j+1})
    q: Steps  # Q(s_j, a_j), or 0 without a Q critic
    gamma: float
    gae_lambda: float
    lookahead: int

    def over_returns(self, estimator: Callable[..., Steps]) -> Steps:
        return estimator(self.rollout.reward, self.rollout.terminated, self.rollout.truncated, self.gamma)

    def over_values(self, estimator: Callable[..., Any], *settings: Any) -> Any:
        """Call a function of `matinee.estimators` that has the signature of `gae`."""
        ends = self.rollout.terminated, self.rollout.truncated
        return estimator(self.rollout.reward, self.value, self.next_value, *ends, self.gamma, *settings)


@dataclasses.dataclass(frozen=True)
class Estimator:
    """A way to compute Ψ, and what it needs."""

    signal: Callable[[Estimates], Steps]
    critics: Literal["", "v", "q", "vq"] = "v"
    whole_episodes: bool = False
    takes_discount: bool = True  # whether `discount_gradient` multiplies it by γ^j


EstimatorName = Literal["total_return", "reward_to_go", "baseline", "td", "n_step", "gae", "q", "advantage"]

ESTIMATORS: dict[str, Estimator] = {
    "total_return": Estimator(lambda e: e.over_returns(estimators.total_return), "", True, False),
    "reward_to_go": Estimator(lambda e: e.over_returns(estimators.reward_to_go), "", True),
    "baseline": Estimator(lambda e: e.over_values(estimators.gae, 1.0), "v", True),
    "td": Estimator(lambda e: e.over_values(estimators.gae, 0.0)),
    "n_step": Estimator(lambda e: e.over_values(estimators.n_step, e.lookahead)),
    "gae": Estimator(lambda e: e.over_values(estimators.gae, e.gae_lambda)),
    "q": Estimator(lambda e: e.q, "q"),
    "advantage": Estimator(lambda e: e.q - e.value, "vq"),
}

# A V critic's target is V plus the estimate of the same kind.
V_CRITICS = {"td": "td", "n_step": "n_step", "td_lambda": "gae", "monte_carlo": "baseline"}


def minus_baseline(baseline: Callable[[Any], Any]) -> Estimator:
    """G_j − b(s_j), for a function from one observation to a return, both in the environment's units."""

    def signal(e: Estimates) -> Steps:
        obs = e.rollout.obs if e.rollout.raw_obs is None else e.rollout.raw_obs
        b = jax.vmap(jax.vmap(lambda one: jnp.asarray(baseline(one), float).reshape(())))(obs)
        return e.over_returns(estimators.reward_to_go) - b * e.rollout.reward_scale

    return Estimator(signal, "", True)
