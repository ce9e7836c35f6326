"""Rollouts from Gymnasium environments: one compiled call for each step of all the copies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from matinee.envs.copies import Copies
from matinee.envs.rows import EPISODE, EPISODES, REWARD, TERMINATED, TRUNCATED, VALID, T, allocate, row_layout
from matinee.packing import Layout
from matinee.training.limits import check_memory, diverged, episode_too_long
from matinee.training.program import Chosen, Program
from matinee.transition import Transition, where

_SHORTEST_PADDING = 128  # whole episodes are padded to a power of two, and each length compiles anew


class Recording(NamedTuple):
    """A rollout as it was written, `[row, copy, ...]`, with the row before its first step."""

    rows: list[Any]
    chosen: Any


class Collector:
    def __init__(self, program: Program, copies: Copies, steps: int) -> None:
        """An agent that has `steps` already numbers its episodes from there: it cannot have met as many."""
        self.program, self.copies, self.rows = program, copies, copies.rows
        self.layout = chosen_layout(program)
        (self.chosen,) = allocate(self.layout.shapes(self.rows.steps + 1, program.copies))
        self._act = program.compiled(act)
        env_actions: Any = self.layout.views([self.chosen]).env_action
        self._views = [  # made once, as slicing would take a tenth of a step's time
            (
                [buffer[j] for buffer in self.rows.buffers],
                self.chosen[j + 1],
                [part[j + 1] for part in env_actions],
            )
            for j in range(self.rows.steps)
        ]
        self._episodes: Sequence[int] | None = [steps % EPISODES] * program.copies  # to begin next
        self.seeded: list[int] = []  # the episode of each copy's first reset, which alone is given a seed
        self._recording = Recording(self.rows.buffers, self.chosen)
        self.last_row = 0  # after a rollout, the row that says where the copies are

    def collect(self, acting: list[Array]) -> tuple[Recording, int]:
        """One rollout, which the next call overwrites, and its number of valid steps."""
        self.prepare()
        self._episodes = ()  # until this rollout is whole, the copies are not where row 0 says
        self._fill(acting, finishing=False)
        recording, outcome = self._recording, self.rows.outcome
        if self.program.longest_episode:
            recording = self._finish_episodes(acting)
            outcome = row_layout(self.program.spaces).views(recording.rows).outcome
        self._episodes = None
        return recording, int(np.count_nonzero(outcome[1:, :, VALID]))

    def rehearse(self, acting: list[Array]) -> Recording:
        """Compile acting now, and step nothing. The recording has the shapes of a real one."""
        self._act(acting, self._views[0][0], self.chosen[0] if self.program.carry_size else None)
        return self._recording

    def restart(self, episodes: Sequence[int] = ()) -> None:
        """Before the next step, begin these episodes, or each copy's next. What was under way is cut off."""
        self._episodes = episodes

    def go_on(self) -> None:
        """Somebody has brought the copies to where row 0 says."""
        self._episodes, self.last_row = None, 0

    @property
    def restarting(self) -> bool:
        return self._episodes is not None

    def prepare(self) -> None:
        """Make row 0 the place from which the copies will step."""
        self._roll()
        if self._episodes is not None:
            episodes = (
                self._episodes or (self.rows.outcome[:, :, EPISODE].max(axis=0).astype(int) + 1).tolist()
            )
            self._episodes = episodes
            self.seeded = self.seeded or list(episodes)
            self.rows.clear()
            self.copies.reset(episodes)
            self.rows.check(0)
            self._episodes = None
        elif self.program.longest_episode:
            self.copies.wake()

    def _roll(self) -> None:
        if self.last_row:
            self.rows.roll(self.last_row)
            self.chosen[0], self.last_row = self.chosen[self.last_row], 0

    def _fill(self, acting: list[Array], finishing: bool) -> None:
        """Step through the rows. When `finishing`, a copy whose episode is over waits for the others."""
        act, step, check = self._act, self.copies.step, self.rows.check
        members = self.program.spaces.actions.members
        previous, idle = self.chosen[0] if self.program.carry_size else None, None
        for row, (seen, chosen, env_action) in enumerate(self._views, 1):
            if finishing and all(idle := (self.rows.outcome[row - 1, :, T] == 0).tolist()):
                row -= 1
                break
            chosen[...] = act(acting, seen, previous)
            if b"\0" in np.isfinite(chosen).tobytes():
                raise diverged(self.program.algorithm)
            step(row, members(env_action), idle)
            check(row)
            if previous is not None:
                previous = chosen
        self.last_row = row

    def _finish_episodes(self, acting: list[Array]) -> Recording:
        """Go on until every copy's episode is over, and join the pieces."""
        arrays, limit = (*self.rows.buffers, self.chosen), self.program.longest_episode or 0
        pieces, length = [[array.copy() for array in arrays]], self.rows.steps
        while True:
            ages = self.rows.outcome[: self.last_row + 1, :, T]
            if ages.max() >= limit:
                raise episode_too_long(int(ages.max(axis=0).argmax()), limit)
            if not ages[-1].any():
                break
            check_memory(4 * length * sum(array[0].nbytes for array in arrays), "These episodes", "n_envs")
            self._roll()
            self.rows.number(length)
            self._fill(acting, finishing=True)
            pieces.append([array[1 : self.last_row + 1].copy() for array in arrays])
            length += self.last_row
        self.rows.number(0)
        padding = max(_SHORTEST_PADDING, 1 << (length - 1).bit_length()) - length
        pieces.append([np.zeros((padding, *array.shape[1:]), array.dtype) for array in arrays])
        *rows, chosen = map(np.concatenate, zip(*pieces, strict=True))
        return Recording(rows, chosen)


def chosen_layout(program: Program) -> Layout[Chosen]:
    return Layout.of(program.chosen_shapes, lambda _: np.float32)


def act(program: Program, acting: list[Array], seen: list[Array], previous: Array | None) -> Array:
    row, layout = row_layout(program.spaces).unpack(seen), chosen_layout(program)
    carry = jnp.zeros((program.copies, 0)) if previous is None else layout.unpack([previous]).carry
    obs, index = program.spaces.observations.treedef.unflatten(row.obs), row.index[0].astype(jnp.int32)
    chosen = program.choose(
        program.acting_layout.unpack(acting), carry, obs, row.mask, row.outcome[:, T], index
    )
    return layout.pack(chosen)[0]


def transitions(program: Program, recording: Recording) -> Transition:
    """Inside compiled code: the `[time, env]` transitions of a recording."""
    written = (
        row_layout(program.spaces).unpack(recording.rows),
        chosen_layout(program).unpack([recording.chosen]),
    )
    (before, chosen_before), (after, chosen) = (
        jax.tree.map(lambda x, s=s: x[s], written) for s in np.s_[:-1, 1:]
    )
    terminated, truncated, valid = (after.outcome[..., flag] != 0 for flag in (TERMINATED, TRUNCATED, VALID))
    next_obs, next_mask = where(
        terminated | truncated, (after.final_obs, after.final_mask), (after.obs, after.mask)
    )
    nest, t = program.spaces.observations.treedef.unflatten, before.outcome[..., T].astype(jnp.int32)
    return Transition(
        obs=nest(before.obs),
        action=chosen.action,
        reward=after.outcome[..., REWARD],
        next_obs=nest(next_obs),
        terminated=terminated,
        truncated=truncated,
        t=t,
        valid=valid,
        mask=before.mask,
        next_mask=next_mask,
        carry=where(t == 0, jnp.zeros_like(chosen.carry), chosen_before.carry),
        extras=chosen.extras,
    )
