"""What an environment's first observations show about how to hold them, where its spaces do not say."""

from collections.abc import Callable
from typing import Any

import numpy as np

from matinee.spaces.observations import Observations

_LARGE = 16  # below this, float32 tells numbers apart that differ by a millionth
_NARROW = 1 / 1024  # if two episodes begin further apart than this share of their size, float32 will do


def precise_parts(seen: Observations, first: Any, another: Callable[[], Any]) -> tuple[int, ...]:
    """The parts that are wider than float32, and have an entry that varies little for its size."""
    arrays = [np.asarray(array, float) for array in seen.read(first)]
    wide = [
        index
        for index, part in enumerate(seen.parts)
        if part.is_box
        and not np.can_cast(part.space.dtype, np.float32)
        and (abs(arrays[index]) >= _LARGE).any()
    ]
    others = seen.read(another()) if wide else []
    with np.errstate(invalid="ignore"):
        return tuple(
            index
            for index in wide
            if ((abs(x := arrays[index]) >= _LARGE) & (abs(others[index] - x) <= _NARROW * abs(x))).any()
        )


def dim_parts(seen: Observations, first: Any) -> tuple[int, ...]:
    """The images of bytes of which nearly every pixel is below a quarter of the bound."""
    parts = enumerate(zip(seen.parts, seen.dtypes, seen.read(first), strict=True))
    return tuple(
        index
        for index, (part, dtype, image) in parts
        if dtype == np.uint8
        and np.count_nonzero(image >= part.space.high.max() / 4) <= 1 < part.space.high.max()
    )
