"""The actor's signal Ψ and the critics' targets: each row of the family's table, as one line."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from matinee import estimators
from matinee.algorithms import settings
from matinee.errors import InputError
from matinee.transition import Transition

Steps = Float[Array, "time env"]


@dataclasses.dataclass(frozen=True)
class Estimates:
    """What an estimator may use. All are constants: no gradient flows through them."""

    rollout: Transition
    gamma: float
    gae_lambda: float
    lookahead: int
    by_critic: dict[str, Any]  # under "v" and "q", what each critic that exists makes of the rollout

    @property
    def value(self) -> Steps:
        """V(s_j)."""
        return self._of("v")[0]

    @property
    def next_value(self) -> Steps:
        """V(s_{j+1})."""
        return self._of("v")[1]

    @property
    def q(self) -> Steps:
        """Q(s_j, a_j)."""
        return self._of("q")

    def over_returns(self, estimator: Callable[..., Steps]) -> Steps:
        """Call a function of `matinee.estimators` that has the signature of `reward_to_go`."""
        return estimator(self.rollout.reward, *self._ends, self.gamma)

    def over_values(self, estimator: Callable[..., Any], *more: Any) -> Any:
        """Call a function of `matinee.estimators` that has the signature of `gae`."""
        return estimator(self.rollout.reward, self.value, self.next_value, *self._ends, self.gamma, *more)

    @property
    def _ends(self) -> tuple[Array, Array]:
        # A vector environment's dummy step must not pass for the first step of the episode after it.
        return self.rollout.terminated, self.rollout.truncated | ~self.rollout.valid

    def _of(self, kind: str) -> Any:
        if kind not in self.by_critic:
            raise InputError(
                f"The estimator reads {kind.upper()}, but asks for no such critic: "
                f"pass it as Estimator(function, critics={kind!r}), or critics='vq' for both."
            )
        return self.by_critic[kind]


@dataclasses.dataclass(frozen=True)
class Estimator:
    """A way to compute Ψ, and what it needs."""

    signal: Callable[[Estimates], Steps]
    critics: Literal["", "v", "q", "vq"] = "v"
    whole_episodes: bool = False
    takes_discount: bool = True  # whether `discount_gradient` multiplies it by γ^j

    def __post_init__(self) -> None:
        settings.check(self)

    def of(self, estimates: Estimates) -> Steps:
        signal, shape = self.signal(estimates), estimates.rollout.reward.shape
        if (given := getattr(signal, "shape", type(signal).__name__)) != shape:
            raise InputError(f"An estimator must return one number for each step, {shape}, not {given}.")
        return signal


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

    def one_number(obs: Any) -> Array:
        if (b := jnp.asarray(baseline(obs), float)).size != 1:
            raise InputError(f"baseline must return one number for one observation, not the shape {b.shape}.")
        return b.reshape(())

    def signal(e: Estimates) -> Steps:
        obs = e.rollout.obs if e.rollout.raw_obs is None else e.rollout.raw_obs
        b = jax.vmap(jax.vmap(one_number))(obs)
        return e.over_returns(estimators.reward_to_go) - b * e.rollout.reward_scale

    return Estimator(signal, "", True)
