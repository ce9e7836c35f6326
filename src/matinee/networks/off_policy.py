"""The networks of the off-policy algorithms: an actor, and Q critics apart from it."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.networks.distributions import Distribution
from matinee.networks.encoders import Architecture, Encoder
from matinee.networks.heads import PolicyHead, QHead
from matinee.networks.layers import MLP
from matinee.spaces import Spaces
from matinee.transition import Action, Mask, Obs


class Actor(eqx.Module):
    encoder: Encoder
    mlp: MLP
    head: PolicyHead

    def __init__(self, key: PRNGKeyArray, spaces: Spaces, shape: Architecture, stochastic: bool) -> None:
        keys = jax.random.split(key, 3)
        self.encoder = Encoder(keys[0], spaces.observations, shape, actor=True)
        self.mlp = MLP(keys[1], self.encoder.size, shape.hidden, shape.activation)
        self.head = PolicyHead(keys[2], self.mlp.size, spaces.actions, None if stochastic else 0.0)

    def __call__(self, obs: Obs, mask: Mask = None) -> Distribution:
        return self.head(self.mlp(self.encoder(obs)), mask)


class Critics(eqx.Module):
    """Q critics over one encoder. They are called one by one, which on a CPU beats `vmap`."""

    encoder: Encoder
    heads: list[QHead]

    def __init__(self, key: PRNGKeyArray, spaces: Spaces, shape: Architecture, count: int) -> None:
        encoder_key, *keys = jax.random.split(key, count + 1)
        self.encoder = Encoder(encoder_key, spaces.observations, shape, actor=False)
        self.heads = [
            QHead(k, self.encoder.size, spaces.actions, shape.hidden, shape.activation) for k in keys
        ]

    def __call__(self, obs: Obs, action: Action) -> list[Float[Array, "*batch"]]:
        """Each critic's Q(s, a)."""
        features = self.encoder(obs)
        return [head.of(features, action) for head in self.heads]

    def lowest(self, obs: Obs, continuous: Float[Array, "*batch dim"]) -> Float[Array, "*batch joint"]:
        """The most cautious Q, for each discrete action."""
        features = self.encoder(obs)
        return functools.reduce(jnp.minimum, [head(features, continuous) for head in self.heads])
