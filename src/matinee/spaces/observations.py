"""Observations, from whatever an environment returns to arrays of one dtype and shape."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from matinee.spaces.parts import Malformed, Part, split

_SMALLEST_IMAGE = 8


def image_axes(part: Part) -> tuple[int, int] | None:
    """Where an image's height and width are. Its other axes are channels or frames. None for no image."""
    shape = part.shape
    if not part.is_box or not 2 <= len(shape) <= 4:
        return None
    if len(shape) == 2 and (part.space.dtype != np.uint8 or part.space.high.max() != 255):
        return None
    height = len(shape) - (3 if len(shape) > 2 and _channels_last(*shape[-3:]) else 2)
    return (height, height + 1) if min(shape[height : height + 2]) >= _SMALLEST_IMAGE else None


def _channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal neighbours are the sides of a square. Failing that, the channels are the shorter end."""
    return first == middle if middle in (first, last) else last <= first


def _dtype(part: Part) -> Any:
    if not part.is_box:
        return np.int32
    return np.uint8 if part.space.dtype == np.uint8 and image_axes(part) else np.float32


def _check_whole(part: Part, array: np.ndarray, low: Any, high: Any) -> None:
    if not array.shape and array.dtype.kind == "i" and int(low) <= int(array) <= int(high):
        return  # a tenth of the time that NumPy would take
    fits = (low <= array) & (array <= high)
    if array.dtype.kind == "f":
        fits &= array == np.round(array)
    if not fits.all():
        raise Malformed(f"{part.name} holds {array[~fits].flat[0]}, which is not in {part.space}")


def in_two_floats(array: np.ndarray) -> np.ndarray:
    """About 48 bits of each number, as two float32 along a new last axis."""
    pair = np.empty((*array.shape, 2), np.float32)
    pair[..., 0] = array
    with np.errstate(invalid="ignore"):  # an infinity is refused later, by name
        np.subtract(array, pair[..., 0], out=pair[..., 1], dtype=np.float64, casting="unsafe")
    return pair


class Observations:
    """Boxes become float32, except images of bytes, which stay bytes. Discrete parts become int32.

    A part whose number is in `precise` gets a last axis of two: its nearest float32, and what that leaves.
    """

    def __init__(self, space: gymnasium.Space, precise: tuple[int, ...] = ()) -> None:
        self.space, self.precise = space, precise
        self.given: Observations = self  # the parts as the environment gives them; see `JoinedObservations`
        self.parts, self.treedef = split(space, "observation")
        self.shapes = [part.shape + (2,) * (index in precise) for index, part in enumerate(self.parts)]
        self.dtypes = [np.dtype(_dtype(part)) for part in self.parts]
        sides = [min(part.shape[i] for i in axes) for part in self.parts if (axes := image_axes(part))]
        self.image_side = max(sides, default=0)
        self.has_images = self.image_side > 0
        self.ranges = [self._range(part, dtype) for part, dtype in zip(self.parts, self.dtypes, strict=True)]

    def example(self) -> Any:
        return self.treedef.unflatten(map(np.zeros, self.shapes, self.dtypes, strict=True))

    def read(self, obs: Any, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        """The parts of `obs`, checked for shape and range but not yet cast."""
        arrays = []
        for part, bounds in zip(self.parts, self.ranges, strict=True):
            array = part.read(obs, batch)
            if bounds and not (array.dtype == np.uint8 and part.is_box):
                _check_whole(part, array, *bounds)
            arrays.append(array)
        for index in self.precise:
            arrays[index] = in_two_floats(arrays[index])
        return arrays

    def join(self, arrays: list[Any], xp: Any = np) -> list[Any]:
        """From an array for each of the `given` parts, one for each of ours."""
        return arrays

    def separate(self, index: int, array: np.ndarray) -> list[tuple[Part, np.ndarray]]:
        """Undoes `join` for one of our parts: the `given` parts in it, each with its share of `array`."""
        return [(self.parts[index], array)]

    def rounded(self, obs: Any) -> Any:
        """Held observations in the shapes of their space: precise parts lose their second float."""
        parts = self.treedef.flatten_up_to(obs)
        return self.treedef.unflatten(x[..., 0] if i in self.precise else x for i, x in enumerate(parts))

    def clean(self, obs: Any, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        """The parts of `obs`, fully checked and cast."""
        arrays = [np.asarray(*pair) for pair in zip(self.read(obs, batch), self.dtypes, strict=True)]
        self.check_finite(arrays)
        return arrays

    def check_finite(self, arrays: Sequence[np.ndarray]) -> None:
        for index, whole in enumerate(arrays):
            if whole.dtype.kind == "f" and not np.isfinite(whole).all():
                part, array = next(
                    pair for pair in self.separate(index, whole) if not np.isfinite(pair[1]).all()
                )
                raise Malformed(f"{part.name} holds {array[~np.isfinite(array)].flat[0]}")

    @staticmethod
    def _range(part: Part, dtype: np.dtype) -> tuple[Any, Any] | None:
        """Outside this, a cast or a one-hot code would silently give nonsense."""
        if dtype == np.float32:
            return None
        return (0, 255) if part.is_box else (part.start, part.start + part.counts - 1)
