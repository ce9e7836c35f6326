"""The preallocated arrays into which environments write, one row for each step."""

import functools
import itertools
import math
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium.spaces import Box

from matinee.errors import EnvError
from matinee.packing import Layout, as_columns
from matinee.spaces import Spaces
from matinee.spaces.parts import Malformed

# The columns of `Row.outcome`. The first four tell of the step that led to the row.
REWARD, TERMINATED, TRUNCATED, VALID, T, EPISODE = range(6)

EPISODES = 2**24  # episode numbers wrap here, where float32 stops counting


class Row(NamedTuple):
    index: Any  # the row's place in its rollout, from which acting derives its random key
    outcome: Any
    obs: list[Any]  # what to act on next: after an episode's end, the first observation of the next
    mask: Any
    final_obs: list[Any]  # only where an episode ended: its last observation
    final_mask: Any


@functools.lru_cache(maxsize=16)
def row_layout(spaces: Spaces) -> Layout[Row]:
    obs, mask = jax.tree.leaves(spaces.observations.example()), spaces.example_mask()
    return Layout.of(Row(np.float32(0), np.zeros(6, np.float32), obs, mask, obs, mask), as_columns)


def private_memory(size: int) -> Any:
    return mmap.mmap(-1, size)  # aligned, so that JAX reads it without a copy


class Rows:
    """Row 0 is where a rollout starts from; row j + 1 is what step j led to. Axes: `[row, copy, ...]`."""

    def __init__(
        self, spaces: Spaces, steps: int, copies: int, memory: Callable[[int], Any] = private_memory
    ) -> None:
        self.spaces, self.steps, self.copies = spaces, steps, copies
        layout = row_layout(spaces)
        self.buffers = allocate(layout.shapes(steps + 1, copies), memory)
        self.index, self.outcome, self.obs, self.mask, self.final_obs, self.final_mask = layout.views(
            self.buffers
        )
        self.number(0)
        self._numbers = self.buffers[0]
        space = spaces.observation_space
        self._plain = (space.shape, space.dtype) if isinstance(space, Box) and not spaces.precise else None

    def write_obs(
        self, views: list[np.ndarray], row: int, copy: Any, obs: Any, batch: tuple[int, ...] = ()
    ) -> None:
        """Write into `obs` or `final_obs`. A clean observation of a lone Box needs no closer look."""
        if type(obs) is np.ndarray and (obs.shape, obs.dtype) == self._plain and not batch:
            views[0][row, copy] = obs
        else:
            for view, array in zip(views, self.spaces.observations.read(obs, batch), strict=True):
                view[row, copy] = array

    def write_final_mask(self, row: int, copy: int, mask: Any) -> None:
        """Where an episode is over, it is no fault if nothing is legal."""
        masks = self.spaces.masks
        table = masks.options if mask is None else masks.read(mask)
        self.final_mask[row, copy] = np.where(table.any(axis=-1, keepdims=True), table, masks.options)

    def hold(self, row: int, copy: Any) -> None:
        """Record that a copy stood still."""
        for view in [*self.obs, self.outcome] + ([] if self.mask is None else [self.mask]):
            view[row, copy] = view[row - 1, copy]
        self.outcome[row, copy, :T] = 0

    def check(self, row: int) -> None:
        """Refuse a row that holds a NaN or an infinity."""
        if b"\0" not in np.isfinite(self._numbers[row]).tobytes():  # three times as fast as all()
            return
        copy = int(np.flatnonzero(~np.isfinite(self._numbers[row]).all(axis=-1))[0])
        step = int(self.outcome[row - 1, copy, T]) + 1
        try:
            if not math.isfinite(reward := self.outcome[row, copy, REWARD]):
                raise Malformed(f"the reward is {reward}")
            self.spaces.observations.check_finite([view[row, copy] for view in self.final_obs])
            step = int(self.outcome[row, copy, T])  # 0 if this observation came from a reset
            self.spaces.observations.check_finite([view[row, copy] for view in self.obs])
            raise Malformed("terminated or truncated is not True or False")
        except Malformed as fault:
            raise misbehaved(copy, step, fault) from None

    def number(self, first: int) -> None:
        self.index[:] = first + np.arange(self.steps + 1)[:, None]

    def roll(self, row: int) -> None:
        """Make `row` the start of the next rollout."""
        for buffer in self.buffers:
            buffer[0] = buffer[row]
        self.index[0] = 0

    def clear(self) -> None:
        """Forget everything, such as a NaN that stopped the last rollout."""
        self._numbers[:] = 0
        self.number(0)


def misbehaved(copy: int, step: int, fault: object) -> EnvError:
    when = f"step {step} of its episode" if step else "its reset"
    return EnvError(f"In copy {copy} of the environment, at {when}, {fault}.")


def allocate(
    shapes: list[jax.ShapeDtypeStruct], memory: Callable[[int], Any] = private_memory
) -> list[np.ndarray]:
    """Arrays of these shapes, side by side in one block of `memory`."""
    sizes = [math.ceil(shape.size * shape.dtype.itemsize / 64) * 64 for shape in shapes]
    block = memory(max(sum(sizes), 1))
    return [
        np.ndarray(shape.shape, shape.dtype, block, offset)
        for shape, offset in zip(shapes, itertools.accumulate(sizes, initial=0), strict=False)
    ]
