"""A nested space as a flat list of its parts."""

import math
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from matinee.errors import InputError

# Whole numbers travel as float32, which is exact up to here. It also bounds the size of one part.
LARGEST = 2**24


class Malformed(InputError):
    """A value that does not fit its space. Whoever knows where it came from adds that to the message."""


class Part(NamedTuple):
    """A space that holds no others, and its place in the whole."""

    path: tuple[str | int, ...]
    space: Any
    shape: tuple[int, ...]
    name: str  # such as observation['goal'][0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_box(self) -> bool:
        return isinstance(self.space, Box)

    @property
    def counts(self) -> np.ndarray:
        """How many values each entry of a discrete part can take."""
        if isinstance(self.space, MultiBinary):
            return np.full(self.shape, 2)
        return np.asarray(self.space.n if isinstance(self.space, Discrete) else self.space.nvec, np.int64)

    @property
    def start(self) -> np.ndarray:
        return np.asarray(getattr(self.space, "start", 0), np.int64)

    def find(self, whole: Any) -> Any:
        try:
            for key in self.path:
                whole = whole[key]
        except LookupError, TypeError:
            raise Malformed(f"{self.name} is missing") from None
        return whole

    def read(self, whole: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """This part of a value, as numbers of the right shape."""
        array = numbers(self.find(whole), self.name)
        if array.shape != (shape := batch + self.shape):
            if self.size != 1 or array.size != math.prod(shape):
                raise Malformed(f"{self.name} has shape {array.shape}, but its space has {shape}")
            array = array.reshape(shape)
        return array


def numbers(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
    except ValueError:  # a ragged list
        pass
    raise Malformed(f"{name} is not numeric: {value!r:.60}")


def without_text(space: Any) -> tuple[Any, list[str]]:
    """An observation space less its parts that are text, which no network here reads, and their keys."""
    if not isinstance(space, Dict | Tuple):
        return space, []
    kept, dropped = {}, []
    for key, inner in space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces):
        if getattr(getattr(inner, "dtype", None), "kind", None) in ("U", "S"):
            dropped.append(f"[{key!r}]")
        else:
            kept[key], within = without_text(inner)
            dropped += [f"[{key!r}]{path}" for path in within]
    if not dropped:
        return space, []
    if isinstance(space, Dict):
        return Dict(list(kept.items())), dropped
    return Tuple([kept.get(i, Tuple([])) for i in range(len(space))]), dropped  # the others keep their places


def split(space: gymnasium.Space, role: str) -> tuple[list[Part], Any]:
    """The parts of a space, in JAX's order, and the treedef that puts values of them together."""

    def nest(space: Any, path: tuple[str | int, ...]) -> Any:
        name = role + "".join(f"[{key!r}]" for key in path)
        if isinstance(space, Dict):
            if not all(isinstance(key, str) for key in space.spaces):
                raise InputError(f"The keys of the {name} space must be strings, not {list(space.spaces)}.")
            return {key: nest(inner, (*path, key)) for key, inner in space.spaces.items()}
        if isinstance(space, Tuple):
            return tuple(nest(inner, (*path, i)) for i, inner in enumerate(space.spaces))
        if not isinstance(space, Box | Discrete | MultiDiscrete | MultiBinary):
            raise InputError(
                f"The {name} space is a {type(space).__name__}, but only Gymnasium's Box, Discrete, "
                "MultiDiscrete, MultiBinary, Dict and Tuple are supported."
            )
        part = Part(path, space, tuple(map(int, space.shape or ())), name)
        too_many = not part.is_box and (
            part.counts.sum() > LARGEST or (abs(part.start) > LARGEST - part.counts).any()
        )
        if part.size > LARGEST or too_many:
            raise InputError(f"The {name} space is too large: sizes and discrete values end at {LARGEST:,}.")
        return part

    parts, treedef = jax.tree.flatten(nest(space, ()), is_leaf=lambda node: isinstance(node, Part))
    if not sum(part.size for part in parts):
        raise InputError(f"The {role} space is empty.")
    return parts, treedef
