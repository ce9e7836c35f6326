"""The network of the on-policy algorithms: an actor and its critics, which may remember."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from matinee.networks.distributions import Distribution
from matinee.networks.encoders import Architecture, Encoder
from matinee.networks.heads import Features, PolicyHead, QHead
from matinee.networks.layers import MLP, Dense
from matinee.networks.memory import Memory
from matinee.spaces import Spaces
from matinee.transition import Action, Carry, Mask, Obs

First = Bool[Array, "time env"] | None


class Torso(eqx.Module):
    """Encoder, hidden layers, memory."""

    encoder: Encoder
    mlp: MLP
    memory: Memory | None
    size: int = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        spaces: Spaces,
        shape: Architecture,
        memory: tuple[str, int] | None,
        actor: bool,
    ) -> None:
        keys = jax.random.split(key, 3)
        self.encoder = Encoder(keys[0], spaces.observations, shape, actor=actor)
        self.mlp = MLP(keys[1], self.encoder.size, shape.hidden, shape.activation)
        self.memory = Memory(keys[2], self.mlp.size, *memory) if memory else None
        self.size = (self.memory or self.mlp).size

    def __call__(self, carry: Carry, obs: Obs, first: First) -> tuple[Features, Carry]:
        features = self.mlp(self.encoder(obs))
        return (features, carry) if self.memory is None else self.memory(carry, features, first)


class Outputs(NamedTuple):
    """All that the network makes of some observations. The compiler drops what nobody reads."""

    policy: Distribution
    carry: Carry
    features: Features  # the critics'
    v_head: Dense | None
    q_head: QHead | None

    @property
    def value(self) -> Float[Array, "*batch"]:
        """V(s), or 0 without a V critic."""
        return self.v_head(self.features)[..., 0] if self.v_head else jnp.zeros(self.features.shape[:-1])

    def q(self, action: Action) -> Float[Array, "*batch"]:
        """Q(s, a), or 0 without a Q critic."""
        return self.q_head.of(self.features, action) if self.q_head else jnp.zeros(self.features.shape[:-1])

    def expected_q(self, key: PRNGKeyArray, pairs: int = 1) -> Float[Array, "*batch"]:
        """E_{a∼π} Q(s, a): an exact sum over the choices, and a mean of samples over the dimensions.

        The samples come in mirrored `pairs`, which cancels the error of whatever is linear in the action.
        """
        head = self.q_head
        assert head
        discrete, continuous = self.policy

        def mirrored(key: PRNGKeyArray) -> Float[Array, "*batch joint"]:
            noise = continuous.noise(key)
            one, other = (head(self.features, continuous.at(side)) for side in (noise, -noise))
            return (one + other) / 2

        q = mirrored(key) if pairs == 1 else jax.lax.map(mirrored, jax.random.split(key, pairs)).mean(axis=0)
        return (discrete.joint_probs() * q).sum(axis=-1)

    def best_q(self) -> Float[Array, "*batch"]:
        """max_a Q(s, a), over the legal discrete actions."""
        assert self.q_head
        q = self.q_head(self.features, self.policy.continuous.mean)
        return jnp.where(self.policy.discrete.joint_legal(), q, -jnp.inf).max(axis=-1)


class ActorCriticNetwork(eqx.Module):
    torso: Torso
    head: PolicyHead
    critic_torso: Torso | None  # None where the critics share the actor's, or there are none
    v: Dense | None
    q: QHead | None

    def __init__(
        self,
        key: PRNGKeyArray,
        spaces: Spaces,
        shape: Architecture,
        *,
        critics: str,
        shared_torso: bool,
        memory: tuple[str, int] | None,
        log_std: float,
    ) -> None:
        keys = jax.random.split(key, 5)
        self.torso = Torso(keys[0], spaces, shape, memory, actor=True)
        separate = critics and not shared_torso
        self.critic_torso = Torso(keys[1], spaces, shape, memory, actor=False) if separate else None
        bias = bool(shape.hidden or memory) or not self.torso.encoder.is_table  # a table has no shared term
        self.head = PolicyHead(keys[2], self.torso.size, spaces.actions, log_std, bias)
        size = (self.critic_torso or self.torso).size
        self.v = Dense(keys[3], size, 1, gain=0.1, bias=bias) if "v" in critics else None
        mixing = shape.hidden[-1:] if spaces.actions.dim else ()  # one layer in which state and action meet
        self.q = (
            QHead(keys[4], size, spaces.actions, mixing, shape.activation, bias) if "q" in critics else None
        )

    def __call__(self, carry: Carry, obs: Obs, mask: Mask, first: First = None) -> Outputs:
        """One step from each carry or, given where episodes begin, sequences from their first carries."""
        if self.critic_torso is None:
            features, carry = self.torso(carry, obs, first)
            return Outputs(self.head(features, mask), carry, features, self.v, self.q)
        actor_carry, critic_carry = jnp.split(carry, 2, axis=-1)
        features, actor_carry = self.torso(actor_carry, obs, first)
        critic_features, critic_carry = self.critic_torso(critic_carry, obs, first)
        carry = jnp.concatenate([actor_carry, critic_carry], axis=-1)
        return Outputs(self.head(features, mask), carry, critic_features, self.v, self.q)
