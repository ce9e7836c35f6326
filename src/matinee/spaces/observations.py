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


class Observations:
    """Boxes become float32, except images of bytes, which stay bytes. Discrete parts become int32."""

    def __init__(self, space: gymnasium.Space) -> None:
        self.space = space
        self.parts, self.treedef = split(space, "observation")
        self.dtypes = [np.dtype(_dtype(part)) for part in self.parts]
        sides = [min(part.shape[i] for i in axes) for part in self.parts if (axes := image_axes(part))]
        self.image_side = max(sides, default=0)
        self.has_images = self.image_side > 0
        self.ranges = [self._range(part, dtype) for part, dtype in zip(self.parts, self.dtypes, strict=True)]

    def example(self) -> Any:
        return self.treedef.unflatten(
            map(np.zeros, (part.shape for part in self.parts), self.dtypes, strict=True)
        )

    def read(self, obs: Any, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        """The parts of `obs`, checked for shape and range but not yet cast."""
        arrays = []
        for part, bounds in zip(self.parts, self.ranges, strict=True):
            array = part.read(obs, batch)
            if bounds and not (array.dtype == np.uint8 and part.is_box):
                _check_whole(part, array, *bounds)
            arrays.append(array)
        return arrays

    def clean(self, obs: Any, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        """The parts of `obs`, fully checked and cast."""
        arrays = [np.asarray(*pair) for pair in zip(self.read(obs, batch), self.dtypes, strict=True)]
        self.check_finite(arrays)
        return arrays

    def check_finite(self, arrays: Sequence[np.ndarray]) -> None:
        for part, array in zip(self.parts, arrays, strict=True):
            if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
                raise Malformed(f"{part.name} holds {array[~finite].flat[0]}")

    @staticmethod
    def _range(part: Part, dtype: np.dtype) -> tuple[Any, Any] | None:
        """Outside this, a cast or a one-hot code would silently give nonsense."""
        if dtype == np.float32:
            return None
        return (0, 255) if part.is_box else (part.start, part.start + part.counts - 1)
