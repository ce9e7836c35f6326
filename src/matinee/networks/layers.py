"""Dense layers."""

import functools
import math
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": functools.partial(jax.nn.leaky_relu, negative_slope=0.1),
    "elu": jax.nn.elu,
    "silu": jax.nn.silu,
}


def initial_weight(key: PRNGKeyArray, inputs: int, outputs: int, gain: float) -> Float[Array, "in out"]:
    """Uniform, with the variance that multiplies the size of a signal by `gain`."""
    limit = gain * math.sqrt(3 / max(inputs, 1))
    return limit * _uniform(key, inputs * outputs).reshape(inputs, outputs)


def _uniform(key: PRNGKeyArray, size: int) -> Float[Array, "size"]:
    """Within ±1, by hashing a counter with each word of the key in turn (MurmurHash3's finaliser).

    `jax.random.uniform` would compile a whole generator for each layer, which is a tenth of a run's start-up.
    """
    bits = jnp.arange(size, dtype=jnp.uint32)
    for word in jax.random.key_data(key):
        bits += word
        for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
            bits = (bits ^ (bits >> shift)) * jnp.uint32(factor)
    return (bits >> 8).astype(jnp.float32) * 2.0**-23 - 1


@jax.custom_vjp
def matmul(x: Float[Array, "batch in"], weight: Float[Array, "in out"]) -> Float[Array, "batch out"]:
    """`x @ weight`, with a gradient that is up to a third faster on a CPU.

    XLA folds the transpose of `x.T @ g` into the product, which then misses its fast kernels and takes 2.5
    times as long. So the narrower operand is transposed for real, behind a barrier.
    """
    return x @ weight


def _matmul_gradient(operands: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    (x, weight), for_real = operands, jax.lax.optimization_barrier
    return g @ weight.T, for_real(x.T) @ g if x.shape[1] <= g.shape[1] else for_real(for_real(g.T) @ x).T


matmul.defvjp(lambda x, weight: (x @ weight, (x, weight)), _matmul_gradient)


class Dense(eqx.Module):
    weight: Float[Array, "in out"]
    bias: Float[Array, "out"] | None

    def __init__(
        self, key: PRNGKeyArray, inputs: int, outputs: int, gain: float = 1.0, bias: bool = True
    ) -> None:
        self.weight = initial_weight(key, inputs, outputs, gain)
        self.bias = jnp.zeros(outputs, jnp.float32) if bias else None

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch out"]:
        y = matmul(x.reshape(-1, x.shape[-1]), self.weight)
        y = y if self.bias is None else y + self.bias[None]
        return y.reshape(*x.shape[:-1], y.shape[-1])


class MLP(eqx.Module):
    """Hidden layers, each followed by the activation. With none, it is the identity."""

    layers: list[Dense]
    activation: str = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, inputs: int, hidden: Sequence[int], activation: str) -> None:
        sizes = [inputs, *hidden]
        keys = jax.random.split(key, len(sizes))
        self.layers = [Dense(keys[i], sizes[i], sizes[i + 1]) for i in range(len(hidden))]
        self.activation, self.size = activation, sizes[-1]

    def __call__(self, x: Float[Array, "*batch in"]) -> Float[Array, "*batch size"]:
        for layer in self.layers:
            x = ACTIVATIONS[self.activation](layer(x))
        return x
