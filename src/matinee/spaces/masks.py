"""Action masks, from the forms in which environments give them to one `[choice, option]` table."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Tuple
from jaxtyping import Bool

from matinee.spaces.actions import Actions
from matinee.spaces.parts import Malformed, Part, numbers

Table = Bool[np.ndarray, "choice option"]


def existing_options(counts: tuple[int, ...]) -> Table:
    """Choices are padded to the widest one. This tells the real options from the padding."""
    return np.arange(max(counts, default=1)) < np.array(counts, int)[:, None]


class Masks:
    """A mask is flat over all options in the space's own order, or nested like the space."""

    def __init__(self, actions: Actions) -> None:
        self.options = existing_options(actions.counts)
        self._parts = [part for part in actions.parts if not part.is_box]
        self._nested = bool(actions.parts[0].path)
        # Our parts are sorted by key, whereas a flat mask follows each Dict's own order.
        sizes = {part.path: int(part.counts.sum()) for part in self._parts}
        declared = [path for path in _paths(actions.space, ()) if path in sizes]
        starts = dict(zip(declared, np.cumsum([0, *(sizes[path] for path in declared)]), strict=False))
        self.size = sum(sizes.values())
        self.order = np.zeros(self.options.shape, int)  # where each option stands in a flat mask
        self.order[self.options] = [
            i for path, n in sizes.items() for i in range(starts[path], starts[path] + n)
        ]

    def read(self, mask: Any) -> Table:
        if self._nested and (isinstance(mask, Mapping) or _is_nested(mask)):
            table = np.zeros_like(self.options)
            table[self.options] = np.concatenate([_read_part(part, mask) for part in self._parts])
            return table
        return _flags(mask, self.size)[self.order] & self.options

    def read_legal(self, mask: Any) -> Table:
        """`read`, for a state in which something must be done."""
        table = self.read(mask)
        if np.count_nonzero(table.any(axis=-1)) < len(table):  # quicker than all()
            raise Malformed("the action mask is all false, so no action is legal")
        return table

    def trace(self, mask: Any) -> Any:
        """`read` for compiled code, without its checks. A nested mask must have every discrete part."""
        flat = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(mask)]).astype(bool)
        if flat.size != self.size:
            raise Malformed(f"the action mask has {flat.size} entries, but its space has {self.size} options")
        in_our_order = np.cumsum(self.options).reshape(self.options.shape) - 1
        return flat[in_our_order if isinstance(mask, Mapping) else self.order] & self.options

    def flatten(self, table: Table) -> Bool[np.ndarray, "option"]:
        flat = np.zeros(self.size, bool)
        flat[self.order[self.options]] = table[self.options]
        return flat


def _read_part(part: Part, whole: Any) -> np.ndarray:
    size = int(part.counts.sum())
    mask = part._replace(name=f"the mask of {part.name}").find(whole)
    return np.ones(size, bool) if mask is None else _flags(mask, size)


def _flags(mask: Any, size: int) -> np.ndarray:
    flat = _flatten(mask)
    if flat.size != size:
        raise Malformed(f"the action mask has {flat.size} entries, but its space has {size} options")
    flags = flat.astype(bool, copy=False)
    if flags is not flat and np.count_nonzero(flags != flat):
        raise Malformed("the action mask holds values other than 0 and 1")
    return flags


def _flatten(mask: Any) -> np.ndarray:
    if _is_nested(mask):
        return np.concatenate([_flatten(inner) for inner in mask])
    return numbers(mask, "the action mask").ravel()


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, list | tuple) and len(mask) > 0 and not np.isscalar(mask[0])


def _paths(space: Any, path: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    if not isinstance(space, Dict | Tuple):
        return [path]
    children = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
    return [found for key, child in children for found in _paths(child, (*path, key))]
