"""Dealing a rollout into minibatches without a sort, which `jax.random.permutation` would run."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from matinee.transition import Transition


def minibatches(
    key: PRNGKeyArray, shape: tuple[int, ...], batch_size: int, length: int, epochs: int
) -> Int[Array, "minibatch length sequence"]:
    """Indices into the flattened `[time, env]` steps, −1 for padding. Each epoch holds every step once.

    The rollout is cut into sequences of `length` steps. Each run of neighbouring sequences is dealt out,
    one to a minibatch, from a random start: so every minibatch is a stratified sample of the rollout.
    """
    time, envs = shape
    length = min(length, time, batch_size)
    per_env = math.ceil(time / length)
    count = math.ceil(per_env * envs / (batch_size // length))
    size = math.ceil(per_env * envs / count)
    start = (jax.random.uniform(key, (epochs, 1, size)) * count).astype(jnp.int32)
    sequence = (start + jnp.arange(count)[None, :, None]) % count + count * jnp.arange(size)[None, None]
    env, piece = jnp.divmod(sequence.reshape(epochs * count, 1, size), per_env)
    step = piece * length + jnp.arange(length)[None, :, None]
    return jnp.where((env < envs) & (step < time), step * envs + env, -1)


def take[T](rollout: Transition, beside: T, steps: Int[Array, "length sequence"]) -> tuple[Transition, T]:
    """One minibatch of a rollout, and of any other arrays over its steps."""

    def rows(x: Array) -> Array:
        if jnp.ndim(x) < 2:
            return x
        flat = x.reshape(math.prod(x.shape[:2]), *x.shape[2:])
        return flat.at[jnp.maximum(steps, 0)].get(mode="promise_in_bounds", wrap_negative_indices=False)

    batch, beside = jax.tree.map(rows, (rollout, beside))
    return batch._replace(valid=batch.valid & (steps >= 0)), beside
