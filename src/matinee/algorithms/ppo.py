"""Proximal policy optimisation (Schulman et al. 2017)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.algorithms.base import has_large_images
from matinee.algorithms.minibatches import minibatches, take
from matinee.algorithms.on_policy import (
    OnPolicy,
    OnPolicyState,
    explained_variance,
    falling_rate,
    unroll,
    values_and_advantages,
)
from matinee.algorithms.schedules import Linear
from matinee.algorithms.settings import Count, Fraction, Positive, Scheduled, ScheduledOrUsual
from matinee.networks.on_policy import ActorCriticNetwork
from matinee.packing import Packed
from matinee.spaces import Spaces
from matinee.transition import Metrics, Transition, mean, standardize


class Targets(NamedTuple):
    advantage: Float[Array, "time env"]
    value: Float[Array, "time env"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(OnPolicy):
    """Proximal policy optimisation: several epochs over each rollout, on a clipped probability ratio."""

    n_steps: Count = 256
    batch_size: Count = 256
    """Steps in one minibatch. A rollout that does not divide by it gives slightly smaller ones."""
    n_epochs: Count | None = None
    """Passes over each rollout. None is 8, or 4 for large images."""
    gae_lambda: Fraction = 0.97
    """From 0, which trusts the critic, to 1, which trusts the rewards."""
    clip_range: Scheduled = 0.2
    """How far an action's probability ratio may move from 1 and still be pushed. May be a schedule."""
    sequence_length: Count = 16
    """With memory, minibatches hold stretches of this many steps, and gradients go back no further."""
    ent_coef: ScheduledOrUsual = None
    """The weight of the entropy bonus, which keeps the policy exploring. None goes by the space."""
    max_grad_norm: Positive | None = 0.5
    optimizer_eps: Positive = 1e-5

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {  # its MuJoCo experiments
            "n_envs": 1,
            "n_steps": 2048,
            "batch_size": 64,
            "n_epochs": 10,
            "learning_rate": Linear(3e-4, 0, 10**6),  # As in its code, learning ends after a million steps.
            "gamma": 0.99,
            "gae_lambda": 0.95,
            "clip_range": 0.2,
            "ent_coef": 0.0,
            "hidden": (64, 64),
            "activation": "tanh",
            "log_std_init": 0.0,
        }
    }

    def usual(self, spaces: Spaces) -> dict[str, Any]:
        own = {
            "ent_coef": 0 if spaces.actions.dim else 0.005,
            "n_epochs": 4 if has_large_images(spaces) else 8,
        }
        return super().usual(spaces) | falling_rate(spaces) | own

    def update(
        self, state: OnPolicyState, batch: Transition, key: PRNGKeyArray
    ) -> tuple[OnPolicyState, Metrics]:
        value, advantage = values_and_advantages(state.policy, batch, self.gamma, self.gae_lambda)
        targets = Targets(advantage, value + advantage)

        def learn(state: OnPolicyState, steps: Array) -> tuple[OnPolicyState, Metrics]:
            grads, metrics = jax.grad(self.loss, has_aux=True)(state.policy, *take(batch, targets, steps))
            state = OnPolicyState(*self.descend(state.policy, grads, state.optimizer))
            return state, metrics | {"grad_norm": optax.tree.norm(grads)}

        assert self.n_epochs
        length = self.sequence_length if self.memory else 1
        schedule = minibatches(key, batch.valid.shape, self.batch_size, length, self.n_epochs)
        state, metrics = jax.lax.scan(learn, state, schedule)
        fit = explained_variance(value, targets.value, batch.valid)
        return state, jax.tree.map(jnp.mean, metrics) | {"explained_variance": fit}

    def rows_learned(self, collected: int) -> int:
        assert self.n_epochs
        return self.n_epochs * collected

    def loss(
        self, policy: Packed[ActorCriticNetwork], batch: Transition, targets: Targets
    ) -> tuple[Array, Metrics]:
        out = unroll(policy, batch)
        advantage = (
            standardize(targets.advantage, batch.valid) if self.normalize_advantage else targets.advantage
        )
        log_ratio = jnp.where(batch.valid, out.policy.log_prob(batch.action) - batch.extras["log_prob"], 0)
        ratio = jnp.exp(jnp.minimum(log_ratio, 20))  # an overflow would make even a clipped gradient NaN
        clipped = jnp.clip(ratio, 1 - self.clip_range, 1 + self.clip_range)

        policy_loss = -mean(jnp.minimum(ratio * advantage, clipped * advantage), batch.valid)  # equation 7
        value_loss = mean((out.value - targets.value) ** 2, batch.valid)
        entropy = mean(out.policy.entropy(), batch.valid)
        return policy_loss + self.vf_coef * value_loss - self.ent_coef * entropy, {  # equation 9
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": mean(ratio - 1 - log_ratio, batch.valid),
            "clip_fraction": mean(ratio != clipped, batch.valid),
        }
