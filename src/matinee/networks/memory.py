"""Recurrent cells."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.nn import sigmoid
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from matinee.networks.layers import Dense
from matinee.transition import Carry, where


def carry_size(kind: str | None, size: int) -> int:
    return {None: 0, "gru": size, "lstm": 2 * size}[kind]


class Memory(eqx.Module):
    """A GRU (Cho et al. 2014) or an LSTM (Hochreiter and Schmidhuber 1997)."""

    from_input: Dense
    from_state: Dense
    kind: str = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, key: PRNGKeyArray, inputs: int, kind: str, size: int) -> None:
        gates = size * (3 if kind == "gru" else 4)
        input_key, state_key = jax.random.split(key)
        self.from_input = Dense(input_key, inputs, gates)
        self.from_state = Dense(state_key, size, gates, bias=False)
        self.kind, self.size = kind, size

    def __call__(
        self, carry: Carry, x: Float[Array, "*batch in"], first: Bool[Array, "time env"] | None = None
    ) -> tuple[Float[Array, "*batch size"], Carry]:
        """Each step's output and next carry. Given where episodes begin, only the first carries are read."""
        inputs = self.from_input(x)  # for all steps in one product
        if first is None:
            return self._step(carry, inputs)

        def step(carry: Carry, now: tuple[Array, Array]) -> tuple[Carry, tuple[Array, Carry]]:
            output, carry = self._step(where(now[1], jnp.zeros_like(carry), carry), now[0])
            return carry, (output, carry)

        return jax.lax.scan(step, carry[0], (inputs, first))[1]

    def _step(self, carry: Carry, inputs: Array) -> tuple[Array, Carry]:
        if self.kind == "gru":
            x_reset, x_keep, x_new = jnp.split(inputs, 3, axis=-1)
            h_reset, h_keep, h_new = jnp.split(self.from_state(carry), 3, axis=-1)
            keep = sigmoid(x_keep + h_keep)
            output = keep * carry + (1 - keep) * jnp.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
            return output, output
        output, cell = jnp.split(carry, 2, axis=-1)
        write, keep, new, show = jnp.split(inputs + self.from_state(output), 4, axis=-1)
        cell = sigmoid(keep + 1) * cell + sigmoid(write) * jnp.tanh(new)  # +1: remember from the start
        output = sigmoid(show) * jnp.tanh(cell)
        return output, jnp.concatenate([output, cell], axis=-1)
