"""Pytrees as named arrays. Packed networks are named layer by layer, so no file depends on the packing."""

from typing import Any

import jax
import numpy as np

from matinee.packing import Packed


class Mismatch(Exception):
    """The arrays do not fit the tree."""


def to_named(tree: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(_unpacked(jax.tree.map(np.asarray, tree)))
    return {_name(path): leaf for path, leaf in leaves}


def from_named[T](example: T, named: dict[str, np.ndarray]) -> T:
    """A tree like `example`, of which only the shapes and dtypes are read."""

    def find(path: Any, like: Any) -> np.ndarray:
        if (name := _name(path)) not in named:
            raise Mismatch(f"it lacks {name}")
        if named[name].shape != like.shape:
            raise Mismatch(f"its {name} has shape {named[name].shape}, not {like.shape}")
        return named[name].astype(like.dtype)

    def repack(like: Any, value: Any) -> Any:
        return Packed(like.layout.pack(value), like.layout) if _is_packed(like) else value

    shapes = jax.tree.map(
        lambda node: node.layout.example() if _is_packed(node) else node, example, is_leaf=_is_packed
    )
    return jax.tree.map(repack, example, jax.tree.map_with_path(find, shapes), is_leaf=_is_packed)


def within(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def taken_from(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inverse of `within`."""
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def _unpacked(tree: Any) -> Any:
    return jax.tree.map(lambda node: node.net if _is_packed(node) else node, tree, is_leaf=_is_packed)


def _is_packed(node: Any) -> bool:
    return isinstance(node, Packed)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path).removeprefix(".")
