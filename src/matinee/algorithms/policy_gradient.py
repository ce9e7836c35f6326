"""One step along ∇J = E[Σ_j ∇ log π(a_j|s_j) Ψ_j] for each rollout. Subclasses say what Ψ is."""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.algorithms.on_policy import OnPolicy, OnPolicyState, explained_variance, unroll
from matinee.algorithms.settings import Count, Positive, Scheduled
from matinee.networks.on_policy import ActorCriticNetwork, Outputs
from matinee.packing import Packed
from matinee.transition import Metrics, Transition, mean, standardize

Network = Packed[ActorCriticNetwork]


class Targets(NamedTuple):
    signal: Float[Array, "time env"]  # Ψ
    value: Float[Array, "time env"] | None = None
    q: Float[Array, "time env"] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient(OnPolicy):
    sum_over_time: bool = False
    """Sum the loss over a rollout's steps, as the A3C paper does, in place of averaging it."""
    n_steps: Count = 16
    ent_coef: Scheduled = 0.001
    normalize_advantage: bool = False
    max_grad_norm: Positive | None = 0.5

    @abc.abstractmethod
    def targets(self, policy: Network, rollout: Transition, now: Outputs, key: PRNGKeyArray) -> Targets:
        """The actor's signal and the critics' targets, given `now`, the network's outputs on the rollout."""

    def update(
        self, state: OnPolicyState, batch: Transition, key: PRNGKeyArray
    ) -> tuple[OnPolicyState, Metrics]:
        grads, metrics = self.gradient(state.policy, batch, key)
        return OnPolicyState(*self.descend(state.policy, grads, state.optimizer)), metrics

    def gradient(self, policy: Network, rollout: Transition, key: PRNGKeyArray) -> tuple[Network, Metrics]:
        """The gradient of the loss. The actor's part is −Σ ∇ log π Ψ over the number of valid steps."""
        grads, metrics = jax.grad(self.loss, has_aux=True)(policy, rollout, key)
        return grads, metrics | {"grad_norm": optax.tree.norm(grads)}

    def loss(self, policy: Network, rollout: Transition, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        out, valid = unroll(policy, rollout), rollout.valid
        constant_policy, constant_out = jax.lax.stop_gradient((policy, out))  # no gradient through a target
        targets = self.targets(constant_policy, rollout, constant_out, key)
        signal = self._standardize(targets.signal, rollout) if self.normalize_advantage else targets.signal

        policy_loss = -mean(out.policy.log_prob(rollout.action) * signal, valid)
        entropy = mean(out.policy.entropy(), valid)
        metrics = {"policy_loss": policy_loss, "entropy": entropy}
        if targets.value is not None:
            metrics["value_loss"] = mean((out.value - targets.value) ** 2, valid)
            metrics["explained_variance"] = explained_variance(constant_out.value, targets.value, valid)
        if targets.q is not None:
            metrics["q_loss"] = mean((out.q(rollout.action) - targets.q) ** 2, valid)
        critic_loss = metrics.get("value_loss", 0) + metrics.get("q_loss", 0)
        loss = policy_loss + self.vf_coef * critic_loss - self.ent_coef * entropy
        return loss * (valid.sum() / valid.shape[1] if self.sum_over_time else 1), metrics

    def _standardize(self, signal: Float[Array, "time env"], rollout: Transition) -> Float[Array, "time env"]:
        standard = standardize(signal, rollout.valid)
        if not self.longest_episode:
            return standard
        # Taking a lone episode's own mean from its signal would erase how well that episode went.
        return jnp.where((rollout.done & rollout.valid).sum() > 1, standard, signal)
