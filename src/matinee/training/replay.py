"""Replay: a ring of rows for each copy of the environment, holding every raw observation once.

A step's successor is simply the next row. So an episode's final observation takes a row of its own, which
is not `valid`, and so does the newest observation until an action follows it. Such rows end n-step
windows, and count for nothing when they are drawn.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from matinee.algorithms.off_policy import OffPolicy
from matinee.packing import Layout, as_columns
from matinee.spaces import Spaces
from matinee.transition import Action, Mask, Obs, Transition


class Replay(NamedTuple):
    buffers: list[Array]  # each `[row, copy, ...]`
    newest: Int[Array, "copy"]  # rows written so far, less one. Row p lies at p modulo the ring's length.


class _Row(NamedTuple):
    frame: Obs
    mask: Mask
    action: Action
    extras: Any
    reward: Any
    terminated: Any
    t: Any
    valid: Any


class Ring:
    """The pure functions of a `Replay`."""

    def __init__(self, algorithm: OffPolicy, spaces: Spaces, extras: Any) -> None:
        assert algorithm.buffer_size and algorithm.train_freq
        self.algorithm, self.frames, self.copies = algorithm, spaces.frames, algorithm.n_envs
        # However small the buffer, it holds one round of one-step episodes and a window of rows around it.
        least = 2 * algorithm.train_freq + self.frames + algorithm.longest_sum + 1
        self.length = max(algorithm.buffer_size // self.copies, least)
        frame, flag = self._latest(spaces.observations.example(), axis=0), np.False_
        row = _Row(
            frame,
            spaces.example_mask(),
            spaces.actions.example(),
            extras,
            np.float32(0),
            flag,
            np.int32(0),
            flag,
        )
        self.layout = Layout.of(row, as_columns)
        self.shapes = self.layout.shapes(self.length, self.copies)

    def empty(self) -> Replay:
        return Replay(
            [jnp.zeros(s.shape, s.dtype) for s in self.shapes], jnp.full(self.copies, -1, jnp.int32)
        )

    def add(self, replay: Replay, steps: Transition) -> Replay:
        """Append a `[time, env]` rollout."""
        # A new episode skips a row, which leaves the last one's final observation where it is.
        successor = replay.newest[None] + jnp.cumsum(
            steps.valid * (1 + (steps.t == 0)), axis=0, dtype=jnp.int32
        )
        frame, next_frame = self._latest((steps.obs, steps.next_obs), axis=2)
        row = _Row(
            frame,
            steps.mask,
            steps.action,
            steps.extras,
            steps.reward,
            steps.terminated,
            steps.t,
            steps.valid,
        )
        next_row = row._replace(
            frame=next_frame, mask=steps.next_mask, t=steps.t + 1, valid=jnp.zeros_like(steps.valid)
        )
        buffers, copy = replay.buffers, jnp.arange(self.copies)[None]
        for rows, place in (next_row, successor), (row, successor - 1):
            place = jnp.where(steps.valid, place % self.length, self.length)
            buffers = [
                b.at[place, copy].set(new, mode="drop")
                for b, new in zip(buffers, self.layout.pack(rows), strict=True)
            ]
        return Replay(buffers, successor[-1])

    def sample(self, replay: Replay, key: PRNGKeyArray) -> Transition:
        """`batch_size` windows of up to `n_steps`. Every other one is recent, and may be longer."""
        n, gamma = self.algorithm.longest_sum, self.algorithm.gamma
        odd = np.arange(self.algorithm.batch_size) % 2 == 1
        wanted = np.arange(n)[:, None] < np.where(odd, n, self.algorithm.n_steps)
        copy_bits, row_bits = (jax.random.bits(key, (2, self.algorithm.batch_size), jnp.uint32) >> 1).astype(
            jnp.int32
        )
        copy = copy_bits % self.copies
        newest = replay.newest[copy]
        oldest = jnp.maximum(newest - self.length + self.frames, 0)  # whose frames are all still there
        if recent := self.algorithm.recent_steps:
            oldest = jnp.where(odd, jnp.maximum(oldest, newest - max(recent // self.copies, 2)), oldest)
        start = oldest + row_bits % jnp.maximum(newest - oldest, 1)

        def read(place: Array) -> _Row:
            index = place % self.length * self.copies + jnp.broadcast_to(copy, place.shape)
            flat = (b.reshape(-1, *b.shape[2:]) for b in replay.buffers)
            return self.layout.unpack(
                [b.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False) for b in flat]
            )

        def obs(row: _Row, place: Array) -> Obs:
            if self.frames == 1:
                return row.frame
            back = jnp.minimum(
                jnp.arange(self.frames)[::-1, None], row.t[None]
            )  # an episode's first frame repeats
            return jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), read(place[None] - back).frame)

        window = read(start[None] + jnp.arange(n)[:, None])
        inside = jnp.cumprod((window.valid & wanted).astype(jnp.float32), axis=0)
        weights = inside * (gamma ** np.arange(n, dtype=np.float32))[:, None]
        steps, terminated = inside.sum(axis=0), (window.terminated & (inside > 0)).any(axis=0)
        first, end = jax.tree.map(lambda x: x[0], window), start + steps.astype(jnp.int32)
        last = read(end)
        return Transition(
            obs=obs(first, start),
            action=first.action,
            reward=(weights * window.reward).sum(axis=0),
            next_obs=obs(last, end),
            terminated=terminated,
            truncated=~terminated & ~last.valid & (end < newest),
            t=first.t,
            valid=first.valid,
            mask=first.mask,
            next_mask=last.mask,
            extras=first.extras,
            discount=jnp.where(terminated, 0, gamma if n == 1 else gamma**steps),
            later_extras=jax.tree.map(
                lambda x: jnp.einsum("kb,kb...->b...", weights[1:], x[1:]), window.extras
            ),
        )

    def _latest(self, obs: Obs, axis: int) -> Obs:
        return obs if self.frames == 1 else jax.tree.map(lambda x: x[(slice(None),) * axis + (-1,)], obs)
