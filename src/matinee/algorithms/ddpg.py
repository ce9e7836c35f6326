"""Deep deterministic policy gradient (Lillicrap et al. 2015), and TD3 (Fujimoto et al. 2018)."""

import dataclasses
import math
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from matinee.algorithms.off_policy import AS_PUBLISHED, OffPolicy, critic_loss
from matinee.algorithms.settings import Count, Fraction, NonNegative, Scheduled
from matinee.errors import InputError
from matinee.networks.distributions import Distribution, Gaussian
from matinee.networks.off_policy import Actor, Critics
from matinee.packing import Packed
from matinee.spaces import Spaces
from matinee.transition import Action, Carry, Mask, Metrics, Obs, Transition, mean

_FLAT_FROM = 2.0  # where tanh is 0.96, and its slope 0.07


class DDPGState(NamedTuple):
    policy: Packed[Actor]
    target_policy: Packed[Actor]
    critics: Packed[Critics]
    target_critics: Packed[Critics]
    policy_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    updates: Int[Array, ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPG(OffPolicy):
    """A deterministic actor μ(s) that climbs Q(s, a), from replay. For continuous actions."""

    noise: Literal["gaussian", "ornstein_uhlenbeck"] = "gaussian"
    """Exploration noise: fresh at every step, or a walk that is drawn back towards zero."""
    noise_std: NonNegative = 0.3
    """The σ of the exploration noise, where an action's bounds count as ±1."""
    noise_theta: Fraction = 0.15
    """How strongly Ornstein–Uhlenbeck noise is drawn back at each step."""
    actor_learning_rate: Scheduled | None = None
    """The actor's own step size. None follows learning_rate."""
    saturation_penalty: NonNegative = 0.01
    """The weight of a cost on actions deep in tanh's flat ends, where no gradient could bring them back."""
    n_critics: Count = 1
    """Critics to learn. Targets use the lowest."""
    target_policy_noise: NonNegative = 0.0
    """The σ of the noise that smooths the target's action."""
    target_noise_clip: NonNegative = 0.5
    """The limit on that smoothing noise."""

    deterministic_policy: ClassVar[bool] = True
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": AS_PUBLISHED
        | {"learning_rate": 1e-3, "actor_learning_rate": 1e-4, "tau": 0.001, "batch_size": 64}
        | {"hidden": (400, 300), "noise": "ornstein_uhlenbeck", "noise_theta": 0.15, "noise_std": 0.2}
        | {"saturation_penalty": 0.0}
    }

    def init(self, key: PRNGKeyArray, spaces: Spaces) -> DDPGState:
        actor_key, critic_key = jax.random.split(key)
        policy = Packed.of(Actor(actor_key, spaces, self.architecture, stochastic=False))
        critics = Packed.of(Critics(critic_key, spaces, self.architecture, self.n_critics))
        optimizers = self.init_optimizer(policy), self.init_optimizer(critics)
        return DDPGState(policy, policy, critics, critics, *optimizers, jnp.int32(0))

    def act(
        self, policy: Any, carry: Carry, obs: Obs, mask: Mask, key: PRNGKeyArray, deterministic: bool
    ) -> tuple[Action, Carry, Any]:
        action = mu(policy, obs)
        if deterministic:
            return action, carry, {}
        noise = self.noise_std * jax.random.normal(key, action.continuous.shape, jnp.float32)
        if self.noise == "ornstein_uhlenbeck":
            noise = carry = (1 - self.noise_theta) * carry + noise
        return _nudge(action, noise), carry, {}

    def distribution(self, policy: Any, carry: Carry, obs: Obs, mask: Mask) -> Distribution:
        centre = mu(policy, obs).continuous
        log_std = jnp.full_like(centre, math.log(self.noise_std) if self.noise_std else -math.inf)
        return Distribution(policy.net(obs).discrete, Gaussian(centre, log_std))

    def value(
        self, state: DDPGState, carry: Carry, obs: Obs, mask: Mask, action: Action | None, key: PRNGKeyArray
    ) -> Float[Array, "batch"]:
        return state.critics.net.lowest(obs, (action or mu(state.policy, obs)).continuous)[..., 0]

    def update(self, state: DDPGState, batch: Transition, key: PRNGKeyArray) -> tuple[DDPGState, Metrics]:
        loss, grads = jax.value_and_grad(critic_loss)(state.critics, batch, self.q_target(state, batch, key))
        critics, optimizer = self.descend(state.critics, grads, state.critic_optimizer)
        state = state._replace(critics=critics, critic_optimizer=optimizer, updates=state.updates + 1)
        state, metrics = self.if_actors_turn(
            state.updates, lambda s: self._improve(s, batch), state, ["policy_loss"]
        )
        return state, metrics | {"q_loss": loss, "grad_norm": optax.tree.norm(grads)}

    def q_target(self, state: DDPGState, batch: Transition, key: PRNGKeyArray) -> Float[Array, "batch"]:
        action = mu(state.target_policy, batch.next_obs)
        if self.target_policy_noise:
            noise = self.target_policy_noise * jax.random.normal(key, action.continuous.shape, jnp.float32)
            action = _nudge(action, jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip))
        next_q = state.target_critics.net.lowest(batch.next_obs, action.continuous)[..., 0]
        return batch.reward + batch.discount * next_q

    def policy_loss(self, policy: Packed[Actor], critics: Packed[Critics], batch: Transition) -> Array:
        discrete, unsquashed = policy.net(batch.obs).mode()
        q = critics.net(batch.obs, Action(discrete, jnp.tanh(unsquashed)))[0]
        if self.saturation_penalty:
            q -= self.saturation_penalty * (jnp.maximum(abs(unsquashed) - _FLAT_FROM, 0) ** 2).sum(axis=-1)
        return -mean(q, batch.valid)

    def _improve(self, state: DDPGState, batch: Transition) -> tuple[DDPGState, Metrics]:
        loss, grads = jax.value_and_grad(self.policy_loss)(state.policy, state.critics, batch)
        policy, optimizer = self.descend(
            state.policy, grads, state.policy_optimizer, self.actor_learning_rate
        )
        return state._replace(
            policy=policy,
            policy_optimizer=optimizer,
            target_policy=self.follow(state.target_policy, policy),
            target_critics=self.follow(state.target_critics, state.critics),
        ), {"policy_loss": loss}

    def carry_size(self, spaces: Spaces) -> int:
        return spaces.actions.dim if self.noise == "ornstein_uhlenbeck" else 0

    def fitted_to(self, spaces: Spaces) -> Self:
        if spaces.actions.counts:
            name = type(self).__name__
            raise InputError(f"{name} needs continuous actions, not {spaces.action_space}: use SAC or PPO.")
        return super().fitted_to(spaces)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(DDPG):
    """DDPG with twin critics, a delayed actor and smoothed targets. For continuous actions."""

    n_critics: Count = 2
    policy_delay: Count = 2
    target_policy_noise: NonNegative = 0.2

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": AS_PUBLISHED
        | {"learning_rate": 1e-3, "tau": 0.005, "batch_size": 100, "hidden": (400, 300)}
        | {"noise_std": 0.1, "policy_delay": 2, "learning_starts": 10_000, "saturation_penalty": 0.0}
    }


def mu(policy: Packed[Actor], obs: Obs) -> Action:
    discrete, continuous = policy.net(obs).mode()
    return Action(discrete, jnp.tanh(continuous))


def _nudge(action: Action, noise: Array) -> Action:
    # Clipped here, because the critic must learn about the action that had the effect.
    return action._replace(continuous=jnp.clip(action.continuous + noise, -1, 1))
