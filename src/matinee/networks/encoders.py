"""From an observation of any space to one vector of features."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from matinee.errors import InputError
from matinee.networks.convolution import ConvNet, Convolution
from matinee.spaces.observations import Observations, image_axes
from matinee.spaces.parts import Part
from matinee.transition import Obs

# The user's own encoder: (observation space, key) -> a module from one observation to one vector.
NetworkFactory = Callable[[Any, PRNGKeyArray], Any]


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The settings that shape the networks."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    convolutions: Sequence[Convolution] | None = None
    network: NetworkFactory | None = None
    critic_keys: tuple[str, ...] = ()


class Encoder(eqx.Module):
    """Flattens boxes, one-hot codes discrete parts, convolves images, and joins them all."""

    parts: list[Any]
    keys: tuple[str, ...] | None = eqx.field(static=True)  # of a Dict, if it sees only some
    first_ndim: int = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self, key: PRNGKeyArray, seen: Observations, architecture: Architecture, *, actor: bool
    ) -> None:
        self.keys = None
        if actor and architecture.critic_keys:
            whole: Any = seen.space
            self.keys = tuple(name for name in whole if name not in architecture.critic_keys)
            seen = Observations(gymnasium.spaces.Dict([(name, whole[name]) for name in self.keys]))
        if architecture.network:
            self.parts = [_Custom(architecture.network(seen.space, key), seen)]
        else:
            self.parts = [_encoder(key, i, part, architecture) for i, part in enumerate(seen.parts)]
        self.first_ndim = len(seen.parts[0].shape)
        self.size = sum(part.size for part in self.parts)

    @property
    def is_table(self) -> bool:
        """Whether the features are one one-hot code, so that a linear map of them is a table."""
        return len(self.parts) == 1 and isinstance(self.parts[0], _OneHot) and len(self.parts[0].counts) == 1

    def __call__(self, obs: Obs) -> Float[Array, "*batch size"]:
        obs = obs if self.keys is None else {name: obs[name] for name in self.keys}
        first = jax.tree.leaves(obs)[0]
        batch = first.shape[: first.ndim - self.first_ndim]
        obs = jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), obs)
        inputs = [obs] if isinstance(self.parts[0], _Custom) else jax.tree.leaves(obs)
        features = jnp.concatenate([part(x) for part, x in zip(self.parts, inputs, strict=True)], axis=-1)
        return features.reshape(*batch, self.size)


def _encoder(key: PRNGKeyArray, index: int, part: Part, architecture: Architecture) -> eqx.Module:
    if axes := image_axes(part):
        white = max(int(part.space.high.max()), 1) if part.space.dtype == np.uint8 else 1
        return ConvNet(jax.random.fold_in(key, index), part.shape, axes, architecture.convolutions, white)
    if part.is_box or isinstance(part.space, gymnasium.spaces.MultiBinary):
        return _Flatten(part.size)
    return _OneHot(tuple(part.counts.ravel().tolist()), tuple(part.start.ravel().tolist()))


class _Flatten(eqx.Module):
    size: int = eqx.field(static=True)

    def __call__(self, x: Array) -> Float[Array, "batch size"]:
        return x.reshape(len(x), self.size).astype(jnp.float32)


class _OneHot(eqx.Module):
    counts: tuple[int, ...] = eqx.field(static=True)
    starts: tuple[int, ...] = eqx.field(static=True)

    @property
    def size(self) -> int:
        return sum(self.counts)

    def __call__(self, x: Array) -> Float[Array, "batch size"]:
        x = x.reshape(len(x), len(self.counts))
        values = np.concatenate(
            [start + np.arange(n) for start, n in zip(self.starts, self.counts, strict=True)]
        )
        if len(self.counts) > 1:
            x = x[:, np.repeat(np.arange(len(self.counts)), self.counts)]
        return (x == values[None].astype(np.int32)).astype(jnp.float32)


class _Custom(eqx.Module):
    """The user's module, with whatever is not an array kept out of the weights."""

    weights: Any
    rest: Any = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(self, module: Any, seen: Observations) -> None:
        if not isinstance(module, eqx.Module) or not callable(module):
            raise InputError(f"network must return a callable Equinox module, not {type(module).__name__}.")
        self.weights, self.rest = eqx.partition(module, eqx.is_array)
        features = jax.eval_shape(lambda obs: module(obs), seen.rounded(seen.example()))
        if getattr(features, "ndim", None) != 1:
            raise InputError(f"The network must map one observation to one vector, but gave {features}.")
        self.size = features.shape[0]

    def __call__(self, obs: Obs) -> Float[Array, "batch size"]:
        module = eqx.combine(self.weights, self.rest)
        return jax.vmap(lambda one: module(one))(obs).astype(jnp.float32)
