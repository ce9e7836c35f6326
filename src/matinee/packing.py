"""Many small arrays as few large ones.

Every array costs 1 to 2 µs at the boundary of a compiled call, and a kernel of its own in an optimiser.
For small networks that is most of the time, so weights, state and records all travel packed.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# Given a leaf, the dtype of the buffer that it shares with others, or None to leave it on its own.
type Carrier = Callable[[Any], Any]


def as_columns(leaf: Any) -> Any:
    """For records: one float32 matrix, which holds integers exactly up to 2**24. Images stay bytes."""
    return None if leaf.dtype == np.uint8 else np.float32


def as_state(leaf: Any) -> Any:
    """For state: one vector for each dtype. Copying a large array would cost more than passing it."""
    return leaf.dtype if leaf.size <= 1024 else None


def _as_weights(leaf: Any) -> Any:
    return np.float32 if leaf.size <= 16384 or leaf.dtype != np.float32 else None


class _Slot(NamedTuple):
    leaf: int
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclasses.dataclass(frozen=True)
class Layout[T]:
    """Which leaf of a pytree lies where in which buffer. Leaves may have any leading batch axes."""

    treedef: Any
    buffers: tuple[tuple[np.dtype | None, tuple[_Slot, ...]], ...]

    @staticmethod
    def of[Tree](example: Tree, carrier: Carrier) -> Layout[Tree]:
        leaves, treedef = jax.tree.flatten(example)
        shared: dict[np.dtype, list[_Slot]] = {}
        alone = []
        for index, leaf in enumerate(leaves):
            slot = _Slot(index, tuple(leaf.shape), np.dtype(leaf.dtype))
            if (dtype := carrier(leaf)) is None:
                alone.append((None, (slot,)))
            else:
                shared.setdefault(np.dtype(dtype), []).append(slot)
        return Layout(treedef, (*((dtype, tuple(slots)) for dtype, slots in shared.items()), *alone))

    def example(self) -> T:
        slots = sorted(slot for _, slots in self.buffers for slot in slots)
        return jax.tree.unflatten(
            self.treedef, [jax.ShapeDtypeStruct(slot.shape, slot.dtype) for slot in slots]
        )

    def shapes(self, *batch: int) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct((*batch, *slots[0].shape), slots[0].dtype)
            if dtype is None
            else jax.ShapeDtypeStruct((*batch, sum(math.prod(slot.shape) for slot in slots)), dtype)
            for dtype, slots in self.buffers
        ]

    def pack(self, tree: T) -> list[Any]:
        """The buffers: NumPy's if every leaf is, else JAX's."""
        leaves = jax.tree.leaves(tree)
        xp: Any = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np

        def flat(slot: _Slot, dtype: np.dtype) -> Any:
            leaf = xp.asarray(leaves[slot.leaf], dtype)
            return leaf.reshape(*leaf.shape[: leaf.ndim - len(slot.shape)], math.prod(slot.shape))

        return [
            leaves[slots[0].leaf] if dtype is None else xp.concatenate([flat(s, dtype) for s in slots], -1)
            for dtype, slots in self.buffers
        ]

    def unpack(self, buffers: Sequence[Any]) -> T:
        return self._split(buffers, lambda leaf, dtype: leaf.astype(dtype))

    def views(self, buffers: Sequence[np.ndarray]) -> T:
        """The leaves as windows onto NumPy buffers, and so in the buffers' dtypes."""
        return self._split(buffers, lambda leaf, _: leaf)

    def _split(self, buffers: Sequence[Any], finish: Callable[[Any, np.dtype], Any]) -> T:
        leaves: list[Any] = [None] * self.treedef.num_leaves
        for buffer, (dtype, slots) in zip(buffers, self.buffers, strict=True):
            if dtype is None:
                leaves[slots[0].leaf] = buffer
                continue
            # One split, not many slices: its gradient is a single concatenation.
            xp: Any = jnp if isinstance(buffer, jax.Array) else np
            ends = np.cumsum([math.prod(slot.shape) for slot in slots])
            for slot, part in zip(slots, xp.split(buffer, ends[:-1], axis=-1), strict=True):
                leaves[slot.leaf] = finish(part.reshape((*buffer.shape[:-1], *slot.shape)), slot.dtype)
        return jax.tree.unflatten(self.treedef, leaves)


class Packed[T](eqx.Module):
    """A network whose small weights lie in one vector. Gradients and optimisers take it as any pytree."""

    buffers: list[Array]
    layout: Layout[T] = eqx.field(static=True)

    @staticmethod
    def of[Network](network: Network) -> Packed[Network]:
        layout = Layout.of(network, _as_weights)
        return Packed(layout.pack(network), layout)

    @property
    def net(self) -> T:
        """The network itself."""
        return self.layout.unpack(self.buffers)
