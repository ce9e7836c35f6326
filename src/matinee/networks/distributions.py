"""Distributions over actions. Log-probabilities and entropies are summed over an action's entries."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from matinee.spaces.masks import existing_options
from matinee.transition import Action, Mask

_ILLEGAL = -1e9  # not −∞, so that p·log p and its gradient are 0 rather than NaN
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


class Categorical(eqx.Module):
    """Independent discrete choices."""

    log_probs: Float[Array, "*batch choice option"]
    counts: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self, logits: Float[Array, "*batch choice option"], counts: tuple[int, ...], mask: Mask = None
    ):
        if mask is not None or len(set(counts)) > 1:
            legal = jnp.broadcast_to(existing_options(counts) if mask is None else mask, logits.shape)
            logits = jnp.where(legal, logits, _ILLEGAL)
        self.log_probs, self.counts = jax.nn.log_softmax(logits) if counts else logits, counts

    @property
    def probs(self) -> Float[Array, "*batch choice option"]:
        return jnp.exp(self.log_probs)

    def mode(self) -> Int[Array, "*batch choice"]:
        return self.log_probs.argmax(axis=-1).astype(jnp.int32)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch choice"]:
        return jax.random.categorical(key, self.log_probs).astype(jnp.int32) if self.counts else self.mode()

    def log_prob(self, choices: Int[Array, "*batch choice"]) -> Float[Array, "*batch"]:
        return pick(self.log_probs, choices).sum(axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return -(self.probs * self.log_probs).sum(axis=(-2, -1))

    def kl(self, other: Categorical) -> Float[Array, "*batch"]:
        """KL(self ‖ other). The terms q − p sum to 0, and make its Hessian in log q the Fisher metric."""
        p, q = self.probs, other.probs
        return (p * (self.log_probs - other.log_probs) + (q - p)).sum(axis=(-2, -1))

    def max_entropy(self) -> Float[Array, "*batch"]:
        """The logarithm of the number of legal actions."""
        return jnp.log((self.log_probs > _ILLEGAL / 2).sum(axis=-1)).sum(axis=-1)

    def joint_probs(self) -> Float[Array, "*batch joint"]:
        """The probability of every combination of the choices, in the order of `joint_index`."""
        return jnp.exp(self._joint_log_probs())

    def joint_legal(self) -> Bool[Array, "*batch joint"]:
        return self._joint_log_probs() > _ILLEGAL / 2

    def _joint_log_probs(self) -> Float[Array, "*batch joint"]:
        if len(self.counts) <= 1:
            return self.log_probs.sum(axis=-2)
        combinations = np.array(list(itertools.product(*map(range, self.counts))))
        return self.log_probs[..., np.arange(len(self.counts)), combinations].sum(axis=-1)


def joint_index(choices: Int[Array, "*batch choice"], counts: tuple[int, ...]) -> Int[Array, "*batch"]:
    strides = np.array([math.prod(counts[i + 1 :]) for i in range(len(counts))], np.int32)
    return (choices * np.broadcast_to(strides, choices.shape)).sum(axis=-1)


def pick(values: Float[Array, "*batch option"], index: Int[Array, "*batch"]) -> Float[Array, "*batch"]:
    """`values[..., index]`, as a masked sum: the gradient of a gather is a scatter, which is slow."""
    options = jax.lax.broadcasted_iota(index.dtype, values.shape, values.ndim - 1)
    return jnp.where(options == index[..., None], values, 0).sum(axis=-1)


class Gaussian(eqx.Module):
    """Independent normal dimensions, or if `squashed` the tanh of them."""

    mean: Float[Array, "*batch dim"]
    log_std: Float[Array, "*batch dim"]
    squashed: bool = eqx.field(static=True, default=False)

    def at(self, noise: Float[Array, "*batch dim"] | float) -> Float[Array, "*batch dim"]:
        """The action that lies `noise` standard deviations from the centre."""
        x = self.mean + jnp.exp(self.log_std) * noise
        return jnp.tanh(x) if self.squashed else x

    def mode(self) -> Float[Array, "*batch dim"]:
        return jnp.tanh(self.mean) if self.squashed else self.mean

    def noise(self, key: PRNGKeyArray) -> Float[Array, "*batch dim"]:
        return jax.random.normal(key, self.mean.shape, self.mean.dtype) if self.mean.size else self.mean

    def log_prob_at(self, noise: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
        """The log-density of `at(noise)`. Going by the noise keeps it exact where tanh rounds to ±1."""
        log_prob = -0.5 * noise**2 - self.log_std - _LOG_ROOT_2PI
        if self.squashed:
            # log(1 − tanh² x). With `log`, as XLA does not vectorise the `log1p` inside `softplus`.
            x = abs(self.mean + jnp.exp(self.log_std) * noise)
            log_prob -= 2 * (math.log(2) - x - jnp.log(1 + jnp.exp(-2 * x)))
        return log_prob.sum(axis=-1)

    def log_prob(self, x: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
        assert not self.squashed, "tanh cannot be inverted at the bounds: use log_prob_at"
        return self.log_prob_at((x - self.mean) * jnp.exp(-self.log_std))

    def entropy(self) -> Float[Array, "*batch"]:
        assert not self.squashed, "a squashed Gaussian's entropy has no closed form: use log_prob_at"
        return (self.log_std + 0.5 + _LOG_ROOT_2PI).sum(axis=-1)

    def kl(self, other: Gaussian) -> Float[Array, "*batch"]:
        """KL(self ‖ other), which squashing both does not change."""
        log_ratio, shift = self.log_std - other.log_std, (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.exp(2 * log_ratio) - 1 + shift**2) - log_ratio).sum(axis=-1)


class Distribution(NamedTuple):
    """π(·|s), over both parts of an action."""

    discrete: Categorical
    continuous: Gaussian

    def mode(self) -> Action:
        return Action(self.discrete.mode(), self.continuous.mode())

    def sample(self, key: PRNGKeyArray) -> Action:
        keys = jax.random.split(key) if self.discrete.counts and self.continuous.mean.size else (key, key)
        return Action(self.discrete.sample(keys[0]), self.continuous.at(self.continuous.noise(keys[1])))

    def log_prob(self, action: Action) -> Float[Array, "*batch"]:
        return self.discrete.log_prob(action.discrete) + self.continuous.log_prob(action.continuous)

    def entropy(self) -> Float[Array, "*batch"]:
        return self.discrete.entropy() + self.continuous.entropy()

    def kl(self, other: Distribution) -> Float[Array, "*batch"]:
        return self.discrete.kl(other.discrete) + self.continuous.kl(other.continuous)
