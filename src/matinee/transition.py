"""The one record that collectors produce and algorithms learn from."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

Obs = Any  # arrays, nested like the observation space
Mask = Bool[Array, "*batch choice option"] | None  # which options of each discrete choice are legal
Carry = Float[Array, "*batch carry"]  # what acting remembers within an episode; often empty
Metrics = dict[str, Any]

_LONGEST_SUM = 4096  # numbers that can be added one by one in float32 without losing digits that matter


class Action(NamedTuple):
    """An action as algorithms see it, whatever the space. Either part may be empty."""

    discrete: Int[Array, "*batch choice"]  # counted from 0
    continuous: Float[Array, "*batch dim"]  # the bounds are at ±1; this is the sample before any clipping


class Transition(NamedTuple):
    """Steps of experience: `[time, env]` of them in a rollout, `[batch]` of them from replay."""

    obs: Obs
    action: Action
    reward: Float[Array, "*batch"]
    next_obs: Obs  # the true successor, never the first observation after a reset
    terminated: Bool[Array, "*batch"]
    truncated: Bool[Array, "*batch"]
    t: Int[Array, "*batch"]  # the step within its episode
    valid: Bool[Array, "*batch"]  # false for padding and dummy steps, which must count for nothing
    mask: Mask = None
    next_mask: Mask = None
    carry: Any = None  # what `act` was given
    extras: Any = None  # what `act` added

    # From replay only, where a row may span several steps and `reward` is their discounted sum:
    discount: Any = None  # the weight of the value of `next_obs`, 0 after termination
    later_extras: Any = None  # the discounted sum of `extras` over the steps after the first

    # From the normaliser, for whatever must be reckoned in the environment's own units:
    raw_obs: Obs = None
    reward_scale: Any = 1.0  # `reward` is the environment's reward times this

    @property
    def done(self) -> Bool[Array, "*batch"]:
        return self.terminated | self.truncated


def mean(x: Float[Array, "*batch"], valid: Bool[Array, "*batch"]) -> Float[Array, ""]:
    """The mean over the valid steps."""
    assert x.shape == valid.shape, f"{x.shape} against {valid.shape}"
    if x.size > _LONGEST_SUM:
        return jnp.where(valid, x, 0).sum() / jnp.maximum(valid.sum(), 1)
    return _short_mean(jnp.asarray(x, jnp.float32), valid)


@jax.custom_jvp
def _short_mean(x: Array, valid: Array) -> Array:
    total, count = reduce_together((jnp.add, jnp.where(valid, x, 0)), (jnp.add, valid), axes=x.ndim)
    return total / jnp.maximum(count, 1)


_short_mean.defjvps(lambda dx, _, x, valid: jnp.where(valid, dx, 0).sum() / jnp.maximum(valid.sum(), 1), None)


def reduce_together(*pairs: tuple[Any, Array], axes: int = 2) -> list[Array]:
    """Each array over its first `axes`, by `add`, `minimum` or `maximum`.

    Every kernel takes about 15 ms to compile, and a lone reduction is up to three. These all make one.
    """
    operations, arrays = zip(*pairs, strict=True)
    starts = {jnp.add: 0, jnp.minimum: jnp.inf, jnp.maximum: -jnp.inf}
    return jax.lax.reduce(
        [array.astype(jnp.float32) for array in arrays],
        [jnp.float32(starts[operation]) for operation in operations],
        lambda left, right: [f(a, b) for f, a, b in zip(operations, left, right, strict=True)],
        tuple(range(axes)),
    )


def variance(x: Float[Array, "*batch"], valid: Bool[Array, "*batch"]) -> Float[Array, ""]:
    return mean((x - mean(x, valid)) ** 2, valid)


def standardize(x: Float[Array, "*batch"], valid: Bool[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Zero mean and unit sample deviation over the valid steps. A lone step is left as it is."""
    count = valid.sum()
    deviation = jnp.sqrt(variance(x, valid) * count / jnp.maximum(count - 1, 1))
    return jnp.where(count > 1, (x - mean(x, valid)) / (deviation + 1e-8), x)


def where(condition: Bool[Array, "*batch"], yes: PyTree, no: PyTree) -> PyTree:
    """`jnp.where` over pytrees whose leaves have more axes behind those of the condition."""

    def select(a: Array, b: Array) -> Array:
        return jnp.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)

    return jax.tree.map(select, yes, no)


def in_types_of[T](like: T, tree: T) -> T:
    """A loop must keep its types, and in JAX's 64-bit mode some arithmetic widens them."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), like, tree)
