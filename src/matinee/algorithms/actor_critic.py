"""The policy gradient with any estimator Ψ for the actor, and any target for the critics."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from matinee.algorithms.on_policy import at_successors, values
from matinee.algorithms.policy_gradient import Network, PolicyGradient, Targets
from matinee.algorithms.settings import Count, Fraction
from matinee.algorithms.signals import (
    ESTIMATORS,
    V_CRITICS,
    Estimates,
    Estimator,
    EstimatorName,
    Steps,
    minus_baseline,
)
from matinee.errors import InputError
from matinee.networks.on_policy import Outputs
from matinee.spaces import Spaces
from matinee.transition import Transition

One = EstimatorName | Estimator | Callable[..., Any]
Choice = One | tuple[tuple[One, float], ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCritic(PolicyGradient):
    """One gradient step for each rollout, with any estimator for the actor and any target for the critic."""

    estimator: Choice = "gae"
    """The signal that weights each action. Python also takes a dict of weights, or your own function."""
    gae_lambda: Fraction = 0.9
    """The λ of the gae estimator: from 0, which trusts the critic, to 1, which trusts the rewards."""
    lookahead: Count = 5
    """The n of the n_step estimator: rewards to sum before the critic takes over."""
    baseline: Callable[..., Any] | None = None
    """For the baseline estimator, a JAX function of one observation to subtract in place of V."""
    critic: Literal["td", "n_step", "td_lambda", "monte_carlo"] | None = None
    """The V critic's target. None is td_lambda, if the estimator needs V."""
    critic_lambda: Fraction | None = None
    """The λ of the td_lambda critic. None follows gae_lambda."""
    critic_lookahead: Count | None = None
    """The n of the n_step critic. None follows lookahead."""
    q_critic: Literal["sarsa", "expected_sarsa", "q_learning"] | None = None
    """The Q critic's target. None is expected_sarsa, if the estimator needs Q."""
    discount_gradient: bool = False
    """Weight step j by γ^j, as the true gradient of the discounted return does."""
    max_episode_steps: Count = 100_000
    """For methods that wait for whole episodes: a longer one is an error."""

    def targets(self, policy: Network, rollout: Transition, now: Outputs, key: PRNGKeyArray) -> Targets:
        outputs = {"v": values(policy, rollout, now), "q": now.q(rollout.action)}
        by_critic = {kind: outputs[kind] for kind in self.critics}
        estimates = Estimates(rollout, self.gamma, self.gae_lambda, self.lookahead, by_critic)
        return Targets(
            self.signal(estimates),
            self.value_target(estimates) if "v" in self.critics else None,
            self.q_target(policy, rollout, now, key) if "q" in self.critics else None,
        )

    def signal(self, estimates: Estimates) -> Steps:
        discount = self.gamma**estimates.rollout.t if self.discount_gradient else 1
        terms = (
            weight * estimator.of(estimates) * (discount if estimator.takes_discount else 1)
            for estimator, weight in self._mix
        )
        return jnp.asarray(sum(terms))

    def value_target(self, estimates: Estimates) -> Steps:
        critics_own = dataclasses.replace(
            estimates,
            gae_lambda=self.gae_lambda if self.critic_lambda is None else self.critic_lambda,
            lookahead=self.critic_lookahead or self.lookahead,
        )
        return estimates.value + self._v_critic.of(critics_own)

    def q_target(self, policy: Network, rollout: Transition, now: Outputs, key: PRNGKeyArray) -> Steps:
        def read(out: Outputs) -> Array:
            if self.q_critic == "sarsa":  # where no next action was taken
                return out.q(out.policy.sample(key))
            return out.best_q() if self.q_critic == "q_learning" else out.expected_q(key)

        here = now.q(rollout.action) if self.q_critic == "sarsa" else read(now)
        next_q = at_successors(policy, rollout, now, here, read)
        return rollout.reward + self.gamma * jnp.where(rollout.terminated, 0, next_q)

    @property
    def critics(self) -> str:
        return "".join(kind for kind in "vq" if any(kind in estimator.critics for estimator, _ in self._mix))

    @property
    def longest_episode(self) -> int | None:
        whole = self._v_critic.whole_episodes or any(estimator.whole_episodes for estimator, _ in self._mix)
        return self.max_episode_steps if whole else None

    @property
    def _v_critic(self) -> Estimator:
        return ESTIMATORS[V_CRITICS[self.critic or "td_lambda"]]

    @property
    def choices(self) -> tuple[tuple[One, float], ...]:
        """Each estimator as it was given, and its weight."""
        return self.estimator if isinstance(self.estimator, tuple) else ((self.estimator, 1.0),)

    @property
    def _mix(self) -> list[tuple[Estimator, float]]:
        def look_up(one: One) -> Estimator:
            if isinstance(one, str):
                return (
                    minus_baseline(self.baseline) if one == "baseline" and self.baseline else ESTIMATORS[one]
                )
            return one if isinstance(one, Estimator) else Estimator(one)

        return [(look_up(one), weight) for one, weight in self.choices]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isclose(total := sum(weight for _, weight in self.choices), 1, abs_tol=1e-6):
            raise InputError(f"The weights of a mix of estimators must sum to 1, not {total:g}.")
        if self.baseline and "baseline" not in dict(self.choices):
            raise InputError(f"estimator={self.estimator!r} ignores a baseline: use estimator='baseline'.")
        for setting, kind, instead in ("critic", "v", "gae"), ("q_critic", "q", "advantage"):
            if getattr(self, setting) and kind not in self.critics:
                raise InputError(
                    f"estimator={self.estimator!r} has no use for {setting}={getattr(self, setting)!r}: "
                    f"leave {setting} out, or use estimator={instead!r}."
                )
        in_use = (self.critic or "td_lambda") if "v" in self.critics else None
        for setting, critic in ("critic_lambda", "td_lambda"), ("critic_lookahead", "n_step"):
            if getattr(self, setting) is not None and in_use != critic:
                raise InputError(
                    f"Only critic={critic!r} has a use for {setting}: "
                    f"leave it out, or use that critic with an estimator that needs V, such as 'gae'."
                )

    def fitted_to(self, spaces: Spaces) -> Self:
        if self.q_critic == "q_learning" and spaces.actions.dim:
            raise InputError("q_learning needs discrete actions: use q_critic='expected_sarsa', or DDPG.")
        return super().fitted_to(spaces)
