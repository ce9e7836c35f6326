"""Returns and advantages, as plain functions over arrays.

Time is the first axis, and any further axes are separate environments. `next_value[j]` is the value of
step j's true successor. A terminated step has no successor value; a truncated one, and the last of the
array, bootstrap from theirs. No sum crosses the end of an episode. Every cost is linear in time.
"""

import numbers

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

__all__ = ["discounted_sum", "gae", "n_step", "reward_to_go", "td", "total_return", "vtrace"]

Steps = Float[Array, "time *env"]


def discounted_sum(x: ArrayLike, decay: ArrayLike) -> Steps:
    """y_j = x_j + decay_j · y_{j+1}, with nothing after the last step."""
    x = jnp.asarray(x, float)

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        total = step[0] + step[1] * later
        return total, total

    decay = jnp.broadcast_to(jnp.asarray(decay, x.dtype), x.shape)
    return jax.lax.scan(back, jnp.zeros_like(x[0]), (x, decay), reverse=True)[1]


def reward_to_go(reward: ArrayLike, terminated: ArrayLike, truncated: ArrayLike, gamma: float) -> Steps:
    """G_j = Σ_{i≥j} γ^(i−j) r_i. With no critic to bootstrap from, a time limit ends the sum."""
    _same_shape(reward, terminated, truncated)
    return discounted_sum(reward, gamma * _goes_on(terminated, truncated))


def total_return(reward: ArrayLike, terminated: ArrayLike, truncated: ArrayLike, gamma: float) -> Steps:
    """G_0 of each step's own episode. The array must begin where an episode does."""
    to_go = reward_to_go(reward, terminated, truncated, gamma)
    inherits = jnp.roll(_goes_on(terminated, truncated), 1, axis=0).at[0].set(0)
    return discounted_sum(((1 - inherits) * to_go)[::-1], inherits[::-1])[::-1]


def td(
    reward: ArrayLike, value: ArrayLike, next_value: ArrayLike, terminated: ArrayLike, gamma: float
) -> Steps:
    """δ_j = r_j + γ V(s_{j+1}) − V(s_j)."""
    _same_shape(reward, value, next_value, terminated)
    return jnp.asarray(reward) + gamma * jnp.where(terminated, 0, next_value) - jnp.asarray(value)


def gae(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: float,
    gae_lambda: float,
) -> Steps:
    """Σ_k (γλ)^k δ_{j+k} (Schulman et al. 2016). Add `value` for the TD(λ) target."""
    delta = td(reward, value, next_value, terminated, gamma)
    return discounted_sum(delta, gamma * gae_lambda * _goes_on(terminated, truncated))


def n_step(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: float,
    n: int,
) -> Steps:
    """Σ_{k<n} γ^k r_{j+k} + γ^n V(s_{j+n}) − V(s_j), over fewer steps where episode or array ends sooner."""
    if not isinstance(n, numbers.Integral) or n < 1:
        raise ValueError(f"n must be a whole number, at least 1, not {n!r}.")
    delta, decay = td(reward, value, next_value, terminated, gamma), gamma * _goes_on(terminated, truncated)
    # Σ_{k<n} γ^k δ_{j+k}, by doubling a window. A difference of two long sums would lose its digits.
    total, weight, width = delta, decay, 1
    for digit in f"{min(n, len(delta)):b}"[1:]:
        total, weight = total + weight * _later(total, width), weight * _later(weight, width)
        if digit == "1":
            total, weight = delta + decay * _later(total, 1), decay * _later(weight, 1)
        width = 2 * width + int(digit)
    return total


def vtrace(
    reward: ArrayLike,
    value: ArrayLike,
    next_value: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    gamma: float,
    ratio: ArrayLike,
    rho_max: float = 1.0,
    c_max: float = 1.0,
) -> tuple[Steps, Steps]:
    """The actor's advantage and the critic's target v_j, given `ratio` = π/μ (Espeholt et al. 2018)."""
    _same_shape(reward, ratio)
    rho, c = jnp.minimum(ratio, rho_max), jnp.minimum(ratio, c_max)
    delta = td(reward, value, next_value, terminated, gamma)
    discount = gamma * _goes_on(terminated, truncated)
    correction = discounted_sum(rho * delta, discount * c)  # v_j − V(s_j)
    return rho * (delta + discount * _later(correction, 1)), correction + jnp.asarray(value)


def _later(x: Steps, steps: int) -> Steps:
    """x_{j+steps}, and 0 past the end."""
    return jnp.concatenate([x[steps:], jnp.zeros_like(x[:steps])])


def _goes_on(terminated: ArrayLike, truncated: ArrayLike) -> Steps:
    _same_shape(terminated, truncated)
    return 1.0 - jnp.logical_or(terminated, truncated).astype(float)


def _same_shape(*arrays: ArrayLike) -> None:
    if len(shapes := {jnp.shape(array) for array in arrays}) > 1:
        raise ValueError(f"The arrays must all have one shape, but have {sorted(shapes)}.")
