"""Actions, between an environment's own form and the one form that algorithms use."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from matinee.errors import InputError
from matinee.spaces.parts import Malformed, Part, split
from matinee.transition import Action

_EDGE = 1 - 1e-6  # where a half-open range is cut off, two million from its bound


class Actions:
    """Any action space is some discrete choices and some continuous dimensions, scaled to ±1."""

    def __init__(self, space: gymnasium.Space) -> None:
        self.space = space
        self.parts, self.treedef = split(space, "action")
        self.counts = tuple(
            int(count) for part in self.parts if not part.is_box for count in part.counts.flat
        )
        self.ranges = {part.path: _Range(part) for part in self.parts if part.is_box}
        # Where equal bounds fix an entry at a value such as 0.1, no float32 lies within them.
        self._beyond_float32 = {path for path, r in self.ranges.items() if (r.low > r.high).any()}
        self.dim = sum(part.size for part in self.parts if part.is_box)
        self.unbounded = any((~(r.below | r.above)).any() for r in self.ranges.values())

    def example(self) -> Action:
        return Action(np.zeros(len(self.counts), np.int32), np.zeros(self.dim, np.float32))  # type: ignore[arg-type]

    def per_part(self, discrete: Any, continuous: Any) -> list[Any]:
        """Two arrays, over the choices and over the dimensions, cut and shaped to the parts of the space."""
        taken = {False: 0, True: 0}
        pieces = []
        for part in self.parts:
            source, start = continuous if part.is_box else discrete, taken[part.is_box]
            pieces.append(source[..., start : start + part.size].reshape(source.shape[:-1] + part.shape))
            taken[part.is_box] += part.size
        return pieces

    def to_env(self, action: Action, squashed: bool, clip: bool = True) -> list[Array]:
        """The parts of an action in the environment's units. `squashed` policies only reach ±1."""
        return [
            self.ranges[part.path].to_env(piece, squashed, clip)
            if part.is_box
            else piece + np.array(part.start, np.int32, ndmin=piece.ndim)
            for part, piece in zip(self.parts, self.per_part(*action), strict=True)
        ]

    def from_env(self, action: Any, squashed: bool) -> Action:
        """The inverse of `to_env`, for one action."""
        discrete, continuous = [np.zeros(0)], [np.zeros(0)]
        for part in self.parts:
            value = part.read(action)
            if part.is_box and np.isfinite(value).all():
                continuous.append(self.ranges[part.path].from_env(value, squashed).ravel())
            elif not part.is_box and ((index := value - part.start) == index // 1 % part.counts).all():
                discrete.append(index.ravel())
            else:
                raise Malformed(f"{part.name} holds {value}, which is not in {part.space}")
        arrays: Any = np.concatenate(discrete).astype(np.int32), np.concatenate(continuous).astype(np.float32)
        return Action(*arrays)

    def members(self, pieces: Sequence[np.ndarray]) -> Any:
        """A batch of `to_env`'s results as a sequence of members of the space, in arrays of their own."""
        if not self.parts[0].path:
            return self._column(self.parts[0], pieces[0])
        columns = map(self._column, self.parts, pieces, strict=True)
        return [self.treedef.unflatten(row) for row in zip(*columns, strict=True)]

    def _column(self, part: Part, batch: np.ndarray) -> Any:
        batch = batch.astype(part.space.dtype)
        if part.path in self._beyond_float32:
            batch = batch.clip(part.space.low, part.space.high)
        return batch if part.shape or not part.is_box else list(map(np.asarray, batch))  # a Box wants arrays


class _Range:
    """The map from ±1 onto one Box."""

    def __init__(self, part: Part) -> None:
        box = part.space
        self.whole = box.dtype.kind != "f"
        low, high = box.low.astype(np.float64), box.high.astype(np.float64)
        # Many environments write "no bound" as the largest float.
        self.below, self.above = box.bounded_below & (low > -1e30), box.bounded_above & (high < 1e30)
        margin = 0.5 if self.whole else 0  # so that the end values are as likely as the others
        start, stop = np.where(self.below, low - margin, 0), np.where(self.above, high + margin, 0)
        both = self.below & self.above
        self.side = self.below.astype(np.float32) - self.above  # +1 if open upwards, −1 if downwards
        self.centre = np.where(both, (start + stop) / 2, start + stop + self.side).astype(np.float32)
        self.half = np.where(both, (stop - start) / 2, 1).astype(np.float32)
        if box.dtype.itemsize > 2 and box.dtype != np.float32:
            _check_resolution(part, np.where(both, stop - start, 0), self.centre, self.whole)
        largest = 2.0**62 if self.whole else float(np.finfo("f2" if box.dtype == np.float16 else "f4").max)
        self.low, self.high = -_round_down(np.minimum(-low, largest)), _round_down(np.minimum(high, largest))

    def to_env(self, x: Float[Array, "..."], squashed: bool, clip: bool) -> Float[Array, "..."]:
        constants = self.side, self.centre, self.half, self.low, self.high
        side, centre, half, low, high = (np.array(constant, ndmin=x.ndim) for constant in constants)
        if squashed and side.any():
            outward = jnp.clip(side * x, -1, _EDGE)
            x = jnp.where(side == 0, x, side * 2 * outward / (1 - outward))
        y = centre + half * x
        return jnp.clip(jnp.round(y) if self.whole else y, low, high) if clip else y

    def from_env(self, y: np.ndarray, squashed: bool) -> np.ndarray:
        x = (y - self.centre) / np.where(self.half > 0, self.half, 1)
        return x / (2 + self.side * x) * abs(self.side) + x * (self.side == 0) if squashed else x


def _check_resolution(part: Part, width: np.ndarray, centre: np.ndarray, whole: bool) -> None:
    """Refuse a range in which float32 could tell neither every whole number nor 256 values apart."""
    gap = np.spacing(abs(centre))
    if ((width > whole) & (gap > whole) & (gap > width / 256)).any():
        raise InputError(
            f"The bounds of the {part.name} space, {part.space}, are too close for their size, as actions "
            "are computed in float32: let the action be an offset from the lower bound."
        )


def _round_down(x: np.ndarray) -> np.ndarray:
    """To float32, never upwards, so that a clipped action lies inside float64 bounds too."""
    nearest = np.asarray(x, np.float32)
    return np.where(nearest > x, np.nextafter(nearest, np.float32(-np.inf)), nearest)
