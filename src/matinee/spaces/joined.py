"""Observations of very many parts, held as a few arrays.

Compiling takes longer with every array, and more than in proportion: 100 took five times as long as one.
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete

from matinee.spaces.observations import Observations, image_axes
from matinee.spaces.parts import Part

MANY_PARTS = 8  # spaces with more than this are joined


class JoinedObservations(Observations):
    """Parts of the same kind, side by side. Images stay alone, and each key in `apart` keeps its own parts.

    With several `frames`, every part keeps its first axis, as replay needs.
    """

    def __init__(self, given: Observations, frames: int, apart: tuple[str, ...]) -> None:
        self._frames = (frames,) if frames > 1 else ()
        groups: dict[str, dict[str, list[int]]] = {}
        for index, part in enumerate(given.parts):
            key = str(part.path[0]) if part.path[0] in apart else ""
            kind = "box" if part.is_box else "flags" if isinstance(part.space, MultiBinary) else "choices"
            kind = f"alone {index}" if image_axes(part) or index in given.precise else kind
            groups.setdefault(key, {}).setdefault(kind, []).append(index)
        self._members = [groups[key][kind] for key in sorted(groups) for kind in sorted(groups[key])]
        spaces = {
            key: Dict({kind: self._space([given.parts[i] for i in group]) for kind, group in kinds.items()})
            for key, kinds in groups.items()
        }
        precise = tuple(index for index, group in enumerate(self._members) if group[0] in given.precise)
        super().__init__(Dict(spaces), precise)
        self.given = given

    def read(self, obs: Any, batch: tuple[int, ...] = ()) -> list[np.ndarray]:
        return self.join(self.given.read(obs, batch))

    def join(self, arrays: list[Any], xp: Any = np) -> list[Any]:
        def flat(index: int) -> Any:
            array, shape = arrays[index], self.given.shapes[index]
            kept = array.ndim - len(shape) + len(self._frames)
            return array.reshape(*array.shape[:kept], math.prod(array.shape[kept:]))

        return [
            arrays[group[0]] if len(group) == 1 else xp.concatenate([flat(i) for i in group], axis=-1)
            for group in self._members
        ]

    def separate(self, index: int, array: np.ndarray) -> list[tuple[Part, np.ndarray]]:
        parts = [self.given.parts[member] for member in self._members[index]]
        if len(parts) == 1:
            return [(parts[0], array)]
        ends = np.cumsum([part.size // math.prod(self._frames) for part in parts])
        batch = array.shape[: -1 - len(self._frames)]
        pieces = zip(parts, np.split(array, ends[:-1], axis=-1), strict=True)
        return [(part, piece.reshape(*batch, *part.shape)) for part, piece in pieces]

    def _space(self, parts: list[Part]) -> Any:
        if len(parts) == 1:
            return parts[0].space
        shape = (*self._frames, sum(part.size for part in parts) // math.prod(self._frames))
        if parts[0].is_box:
            return Box(-np.inf, np.inf, shape)
        if isinstance(parts[0].space, MultiBinary):
            return MultiBinary(shape)
        counts, starts = (
            np.concatenate([getattr(part, name).reshape(*self._frames, -1) for part in parts], axis=-1)
            for name in ("counts", "start")
        )
        return MultiDiscrete(counts, start=starts)
