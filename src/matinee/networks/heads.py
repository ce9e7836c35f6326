"""From features to a policy, or to action values."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.errors import InputError
from matinee.networks.distributions import Categorical, Distribution, Gaussian, joint_index, pick
from matinee.networks.layers import MLP, Dense
from matinee.spaces.actions import Actions
from matinee.transition import Action, Mask

Features = Float[Array, "*batch feature"]

MOST_JOINT_ACTIONS = 65_536


class PolicyHead(eqx.Module):
    """Logits for the choices, and a Gaussian for the dimensions.

    Given `log_std`, the spread is one learned vector that starts there. Without it, the spread depends on
    the state and the Gaussian is squashed, as in SAC.
    """

    output: Dense
    log_std: Float[Array, "dim"] | None
    counts: tuple[int, ...] = eqx.field(static=True)
    dim: int = eqx.field(static=True)

    def __init__(
        self, key: PRNGKeyArray, inputs: int, actions: Actions, log_std: float | None, bias: bool = True
    ) -> None:
        self.counts, self.dim = actions.counts, actions.dim
        outputs = math.prod(self._table) + self.dim * (2 if log_std is None else 1)
        self.output = Dense(key, inputs, outputs, gain=0.01, bias=bias)  # start out indifferent to the state
        self.log_std = None if log_std is None else jnp.full(self.dim, log_std, jnp.float32)

    @property
    def _table(self) -> tuple[int, int]:
        return len(self.counts), max(self.counts, default=1)

    def __call__(self, features: Features, mask: Mask) -> Distribution:
        options = math.prod(self._table)
        logits, mean, log_std = jnp.split(self.output(features), [options, options + self.dim], axis=-1)
        discrete = Categorical(logits.reshape(features.shape[:-1] + self._table), self.counts, mask)
        if self.log_std is None:
            return Distribution(discrete, Gaussian(mean, jnp.clip(log_std, -20, 2), squashed=True))
        return Distribution(discrete, Gaussian(mean, jnp.broadcast_to(self.log_std, mean.shape)))


class QHead(eqx.Module):
    """Q(s, a): takes an action's continuous part, and has one output for each discrete combination.

    Those outputs share a `level` (Wang et al. 2016). Without it, the most frequent action's value would rise
    first as values grow, which makes it more frequent still. A table has none.
    """

    mlp: MLP
    output: Dense
    level: Dense | None
    counts: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        inputs: int,
        actions: Actions,
        hidden: Sequence[int],
        activation: str,
        bias: bool = True,
    ) -> None:
        if (joint := math.prod(actions.counts)) > MOST_JOINT_ACTIONS:
            raise InputError(
                f"A Q critic has one output for each combination of discrete actions, at most "
                f"{MOST_JOINT_ACTIONS:,}, but {actions.space} has more: use PPO, or estimator='gae'."
            )
        mlp_key, output_key, level_key = jax.random.split(key, 3)
        self.mlp = MLP(mlp_key, inputs + actions.dim, hidden, activation)
        self.level = Dense(level_key, self.mlp.size, 1, gain=0.1) if joint > 1 and bias else None
        self.output = Dense(output_key, self.mlp.size, joint, gain=0.01 if self.level else 0.1, bias=bias)
        self.counts = actions.counts

    def __call__(
        self, features: Features, continuous: Float[Array, "*batch dim"]
    ) -> Float[Array, "*batch joint"]:
        x = self.mlp(jnp.concatenate([features, continuous], axis=-1))
        q = self.output(x)
        return q if self.level is None else self.level(x) + q - q.mean(axis=-1, keepdims=True)

    def of(self, features: Features, action: Action) -> Float[Array, "*batch"]:
        return pick(self(features, action.continuous), joint_index(action.discrete, self.counts))
