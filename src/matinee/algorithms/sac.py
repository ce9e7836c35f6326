"""Soft actor-critic (Haarnoja et al. 2018), with exact sums over discrete actions (Christodoulou 2019)."""

import dataclasses
import math
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from matinee.algorithms.off_policy import AS_PUBLISHED, OffPolicy, critic_loss
from matinee.algorithms.settings import Count, Fraction, NonNegative, Positive
from matinee.networks.distributions import Distribution
from matinee.networks.off_policy import Actor, Critics
from matinee.packing import Packed
from matinee.spaces import Spaces
from matinee.transition import Action, Carry, Mask, Metrics, Obs, Transition, mean

# The discrete and the continuous part of an action each have their own entropy, target and α.
Pair = Float[Array, "*batch 2"]

# The state keeps this for log 0, as an infinity there means divergence. In float32 its exponential is 0.
_LOG_ZERO = -200.0


class SACState(NamedTuple):
    policy: Packed[Actor]
    critics: Packed[Critics]
    target_critics: Packed[Critics]
    log_alpha: Pair
    policy_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    alpha_optimizer: optax.OptState
    updates: Int[Array, ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic: maximises return plus α times entropy, from replay, with twin critics."""

    ent_coef: Literal["auto"] | NonNegative = "auto"
    """α, the price of entropy, in the environment's reward units. auto tunes it towards a target entropy."""
    ent_coef_init: Positive = 0.01
    """Where a tuned α starts, in the units of the normalised rewards."""
    ent_coef_rate: Positive | None = 3e-3
    """The step size of a tuned log α. None follows learning_rate."""
    target_entropy: Literal["auto"] | float = "auto"
    """The entropy to aim for over continuous actions. auto goes by target_entropy_per_action."""
    target_entropy_per_action: float = -0.5
    """What auto aims for, for each continuous action. More explores more."""
    target_entropy_fraction: Fraction = 0.5
    """The entropy to aim for over discrete actions, as a share of the most that the legal ones allow."""
    policy_delay: Count = 4
    recent_n_steps: Count = 3

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": AS_PUBLISHED
        | {"learning_rate": 3e-4, "tau": 0.005, "batch_size": 256, "hidden": (256, 256)}
        | {"ent_coef_init": 1.0, "ent_coef_rate": None, "target_entropy_per_action": -1.0}
    }

    def init(self, key: PRNGKeyArray, spaces: Spaces) -> SACState:
        actor_key, critic_key = jax.random.split(key)
        policy = Packed.of(Actor(actor_key, spaces, self.architecture, stochastic=True))
        critics = Packed.of(Critics(critic_key, spaces, self.architecture, count=2))
        log_alpha = jnp.full(
            2, _LOG_ZERO if self.ent_coef == 0 else math.log(self.ent_coef_init), jnp.float32
        )
        optimizers = [self.init_optimizer(weights) for weights in (policy, critics, log_alpha)]
        return SACState(policy, critics, critics, log_alpha, *optimizers, updates=jnp.int32(0))  # type: ignore[misc]

    def act(
        self, policy: Any, carry: Carry, obs: Obs, mask: Mask, key: PRNGKeyArray, deterministic: bool
    ) -> tuple[Action, Carry, Any]:
        pi, extras = policy.net(obs, mask), {}
        if self.longest_sum > 1:  # for the entropy bonuses on the way
            key, entropy_key = jax.random.split(key)
            extras["entropy"] = _entropy(pi, pi.continuous.noise(entropy_key))
        return pi.mode() if deterministic else pi.sample(key), carry, extras

    def distribution(self, policy: Any, carry: Carry, obs: Obs, mask: Mask) -> Distribution:
        return policy.net(obs, mask)

    def value(
        self, state: SACState, carry: Carry, obs: Obs, mask: Mask, action: Action | None, key: PRNGKeyArray
    ) -> Float[Array, "batch"]:
        if action is not None:
            return jnp.minimum(*state.critics.net(obs, action))
        pi, alpha = state.policy.net(obs, mask), jnp.exp(state.log_alpha)
        sample = jax.vmap(lambda key: soft_value(pi, state.critics.net, obs, alpha, pi.continuous.noise(key)))
        return sample(jax.random.split(key, 256 if pi.continuous.mean.size else 1)).mean(axis=0)

    def update(self, state: SACState, batch: Transition, key: PRNGKeyArray) -> tuple[SACState, Metrics]:
        if self.ent_coef != "auto":
            state = state._replace(
                log_alpha=jnp.full(2, jnp.log(self.ent_coef * batch.reward_scale), jnp.float32)
            )
        next_noise, noise = jax.random.normal(key, (2, *batch.action.continuous.shape), jnp.float32)
        loss, grads = jax.value_and_grad(critic_loss)(
            state.critics, batch, self.q_target(state, batch, next_noise)
        )
        critics, optimizer = self.descend(state.critics, grads, state.critic_optimizer)
        state = state._replace(
            critics=critics,
            critic_optimizer=optimizer,
            target_critics=self.follow(state.target_critics, critics),
            updates=state.updates + 1,
        )
        state, metrics = self.if_actors_turn(
            state.updates, lambda s: self._improve(s, batch, noise), state, ["policy_loss", "entropy"]
        )
        alpha = jnp.exp(state.log_alpha[1 if noise.size else 0]) / batch.reward_scale
        state = state._replace(log_alpha=jnp.maximum(state.log_alpha, _LOG_ZERO))
        return state, metrics | {"q_loss": loss, "grad_norm": optax.tree.norm(grads), "ent_coef": alpha}

    def q_target(self, state: SACState, batch: Transition, noise: Array) -> Float[Array, "batch"]:
        alpha, pi = jnp.exp(state.log_alpha), state.policy.net(batch.next_obs, batch.next_mask)
        next_value = soft_value(pi, state.target_critics.net, batch.next_obs, alpha, noise)
        on_the_way = batch.later_extras["entropy"] @ alpha if self.longest_sum > 1 else 0
        return batch.reward + on_the_way + batch.discount * next_value

    def policy_loss(
        self, policy: Packed[Actor], state: SACState, batch: Transition, noise: Array
    ) -> tuple[Array, Distribution]:
        pi = policy.net(batch.obs, batch.mask)
        return -mean(
            soft_value(pi, state.critics.net, batch.obs, jnp.exp(state.log_alpha), noise), batch.valid
        ), pi

    def _improve(self, state: SACState, batch: Transition, noise: Array) -> tuple[SACState, Metrics]:
        (loss, pi), grads = jax.value_and_grad(self.policy_loss, has_aux=True)(
            state.policy, state, batch, noise
        )
        policy, optimizer = self.descend(state.policy, grads, state.policy_optimizer)
        state = state._replace(policy=policy, policy_optimizer=optimizer)
        entropy = jnp.stack([mean(part, batch.valid) for part in _entropy(pi, noise).T])
        if self.ent_coef == "auto":  # the gradient of log α · (entropy − target)
            discrete = self.target_entropy_fraction * mean(pi.discrete.max_entropy(), batch.valid)
            auto = self.target_entropy_per_action * noise.shape[-1]
            continuous = auto if self.target_entropy == "auto" else self.target_entropy
            excess = entropy - jnp.array([discrete, continuous if noise.size else 0])
            log_alpha, optimizer = self.descend(
                state.log_alpha, excess, state.alpha_optimizer, self.ent_coef_rate
            )
            state = state._replace(log_alpha=jnp.clip(log_alpha, -30, 30), alpha_optimizer=optimizer)
        return state, {"policy_loss": loss, "entropy": entropy.sum()}


def soft_value(
    pi: Distribution, critics: Critics, obs: Obs, alpha: Pair, noise: Array
) -> Float[Array, "batch"]:
    """E_{a∼π}[min Q(s, a) − α log π(a|s)], from one reparameterised sample of the continuous part."""
    q = critics.lowest(obs, pi.continuous.at(noise))
    return (pi.discrete.joint_probs() * q).sum(axis=-1) + (_entropy(pi, noise) * alpha[None]).sum(axis=-1)


def _entropy(pi: Distribution, noise: Array) -> Pair:
    return jnp.stack([pi.discrete.entropy(), -pi.continuous.log_prob_at(noise)], axis=-1)
