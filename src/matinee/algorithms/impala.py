"""The importance-weighted actor-learner (Espeholt et al. 2018)."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from matinee import estimators
from matinee.algorithms.on_policy import values
from matinee.algorithms.policy_gradient import Network, PolicyGradient, Targets
from matinee.algorithms.settings import Count, Positive
from matinee.networks.on_policy import Outputs
from matinee.transition import Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class IMPALA(PolicyGradient):
    """Actors send rollouts to one learner, and V-trace corrects for the lag of their policies."""

    rho_max: Positive = 1.0
    """The cap ρ̄ on each step's importance weight. It decides which policy's value the critic learns."""
    c_max: Positive = 1.0
    """The cap c̄ on the weights along a trace. It decides how far back a correction reaches."""
    n_steps: Count = 32
    optimizer: Literal["adam", "rmsprop", "sgd"] = "rmsprop"
    optimizer_eps: Positive = 1e-5

    def targets(self, policy: Network, rollout: Transition, now: Outputs, key: PRNGKeyArray) -> Targets:
        ratio = jnp.exp(now.policy.log_prob(rollout.action) - rollout.extras["log_prob"])
        value, next_value = values(policy, rollout, now)
        ends = rollout.terminated, rollout.truncated
        return Targets(
            *estimators.vtrace(
                rollout.reward, value, next_value, *ends, self.gamma, ratio, self.rho_max, self.c_max
            )
        )
