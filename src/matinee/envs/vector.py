"""A Gymnasium `VectorEnv` as copies, in any of its autoreset modes."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from matinee.compiler import Stream
from matinee.envs.copies import Copies, Episode, Member, copy_of, exited, step_fault
from matinee.envs.rows import EPISODE, EPISODES, REWARD, TERMINATED, TRUNCATED, VALID, Rows, T, misbehaved
from matinee.envs.seeding import reset, reset_seed
from matinee.envs.wrappers import tap_rewards
from matinee.errors import EnvError, unknown
from matinee.spaces import Spaces
from matinee.spaces.parts import Malformed


def autoreset_mode(vector: Any) -> AutoresetMode:
    # ALE writes its mode into metadata that other vector environments share, so the attribute comes first.
    mode = getattr(getattr(vector, "unwrapped", vector), "autoreset_mode", None)
    mode = mode or getattr(vector, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(mode)


def find_masks(vector: Any, info: Mapping[str, Any], ask: bool) -> list[Any]:
    """Each copy's mask, or None. If `ask`, those that `info` lacks come from `action_masks()`."""
    given = {key: info[key] for key in ("action_mask", "_action_mask") if key in info}
    masks = [_of_copy(given, copy).get("action_mask") for copy in range(vector.num_envs)]
    if ask and any(mask is None for mask in masks):
        asked = vector.unwrapped.call("action_masks")
        return [asked[copy] if mask is None else mask for copy, mask in enumerate(masks)]
    return masks


def unbatch(spaces: Spaces, obs: Any, size: int) -> list[Any]:
    given = spaces.observations.given
    parts = [part.read(obs, (size,)) for part in given.parts]
    return [given.treedef.unflatten(part[index] for part in parts) for index in range(size)]


def has_mask_method(vector: Any) -> bool:
    inner = getattr(vector, "unwrapped", vector)
    return hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks"))


class VectorCopies(Copies):
    replayable = False  # it seeds no episode but the first

    def __init__(self, vector: Any, rows: Rows, seed: int, stream: Stream, *, owned: bool) -> None:
        self.vector, self.rows, self._owned = vector, rows, owned
        self._seed, self._stream, self._mode = seed, stream, autoreset_mode(vector)
        self._asks = rows.mask is not None and has_mask_method(vector)
        self._finished: list[Episode] = []
        self._taps = tap_rewards(vector)

    @property
    def observations(self) -> list[Any]:
        return unbatch(self.rows.spaces, self._obs, self.rows.copies)

    def reset(self, episodes: Sequence[int]) -> None:
        self._dummy = np.zeros(self.rows.copies, bool)  # whose next step is the reset of next-step mode
        self.returns, self._idled = np.zeros(self.rows.copies), False
        self.rows.outcome[0] = 0
        self.rows.outcome[0, :, EPISODE] = np.mod(episodes, EPISODES)
        obs, info = reset(self.vector, reset_seed(self._seed, self._stream, int(sum(episodes))))
        self._true_rewards()
        self._show(0, obs, info)

    def wake(self) -> None:
        if self._idled:  # a vector environment cannot pause, so idle copies are now inside episodes
            self.reset((self.rows.outcome[0, :, EPISODE].astype(int) + 1).tolist())
            self.rows.check(0)

    def step(self, row: int, actions: Sequence[Any], idle: Sequence[bool] | None = None) -> None:
        rows, space = self.rows, self.rows.spaces.action_space
        if not isinstance(actions, np.ndarray):
            actions = concatenate(space, actions, create_empty_array(space, rows.copies))  # type: ignore[assignment]
        try:
            obs, reward, terminated, truncated, info = self.vector.step(actions)
        except ValueError as error:
            if fault := step_fault(error):
                raise self._misbehaved(row, fault) from None
            raise
        except SystemExit as error:
            raise exited(error, 0, int(rows.outcome[row - 1, 0, T]) + 1) from error.__cause__
        valid = ~self._dummy if idle is None else ~self._dummy & ~np.asarray(idle)
        self._idled |= idle is not None
        ended = np.logical_or(terminated, truncated).reshape(rows.copies)
        before, outcome = rows.outcome[row - 1], rows.outcome[row]
        for column, values in {REWARD: reward, TERMINATED: terminated, TRUNCATED: truncated}.items():
            outcome[:, column] = np.where(valid, np.reshape(values, rows.copies), 0)
        outcome[:, VALID] = valid
        outcome[:, T] = (before[:, T] + 1) * (valid & ~ended)
        outcome[:, EPISODE] = (before[:, EPISODE] + (valid & ended)) % EPISODES
        self.returns += np.where(
            valid, self._true_rewards() if self._taps else np.reshape(reward, rows.copies), 0
        )
        if self._mode == AutoresetMode.NEXT_STEP:
            self._dummy = ended
        if ended.any():
            self._end(row, obs, info, np.flatnonzero(ended & valid).tolist())
            if self._mode == AutoresetMode.DISABLED:
                obs, info = self._reset_some(row, obs, info, ended)
        self._show(row, obs, info)

    def call(self, name: Member, *args: Any, **kwargs: Any) -> list[Any]:
        if callable(name):
            return [name(self.vector, *args, **kwargs)]
        inner = self._having(name)
        if hasattr(inner, "call"):
            return list(inner.call(name, *args, **kwargs))
        member = getattr(inner, name)
        return [member(*args, **kwargs) if callable(member) else member]

    def set_attr(self, name: str, value: Any) -> None:
        inner = self._having(name)
        if hasattr(inner, "set_attr"):
            inner.set_attr(name, [deepcopy(value) for _ in range(self.rows.copies)])
        else:
            setattr(inner, name, value)

    def close(self) -> None:
        if self._owned:
            self.vector.close()

    def _having(self, name: str) -> Any:
        inner = getattr(self.vector, "unwrapped", self.vector)
        if not (
            all(inner.call("has_wrapper_attr", name)) if hasattr(inner, "call") else hasattr(inner, name)
        ):
            raise unknown("environment attribute", name, ())
        return inner

    def _end(self, row: int, obs: Any, info: Mapping[str, Any], copies: list[int]) -> None:
        rows, same_step = self.rows, self._mode == AutoresetMode.SAME_STEP
        final_info = info.get("final_info", {}) if same_step else info
        if not same_step:
            self._write(rows.final_obs, row, obs)
        if rows.mask is None:
            masks = []
        elif same_step and rows.spaces.mask_in_obs:
            masks = [rows.spaces.observed_mask(final) for final in info["final_obs"]]
        else:
            masks = self._masks(obs, final_info, self._asks and not same_step)
        for copy in copies:
            length = int(rows.outcome[row - 1, copy, T]) + 1
            try:
                if same_step:
                    rows.write_obs(rows.final_obs, row, copy, info["final_obs"][copy])
                if masks:
                    rows.write_final_mask(row, copy, masks[copy])
            except Malformed as fault:
                raise misbehaved(copy, length, fault) from None
            self._finished.append(
                Episode(copy, float(self.returns[copy]), length, copy_of(_of_copy(final_info, copy)))
            )
            self.returns[copy] = 0

    def _reset_some(self, row: int, obs: Any, info: Any, ended: np.ndarray) -> tuple[Any, Any]:
        obs, fresh = self.vector.reset(options={"reset_mask": ended.copy()})
        self._write(self.rows.obs, row, obs)
        for new, old in zip(self.rows.obs, self.rows.final_obs, strict=True):
            if not np.array_equal(new[row, ~ended], old[row, ~ended], equal_nan=True):
                raise EnvError(
                    "The VectorEnv ignores reset_mask and resets every copy: turn its autoreset on."
                )
        if self.rows.mask is None:
            return obs, fresh
        before, after = find_masks(self.vector, info, False), find_masks(self.vector, fresh, False)
        return obs, {"action_mask": [after[i] if ended[i] else before[i] for i in range(len(ended))]}

    def _show(self, row: int, obs: Any, info: Mapping[str, Any]) -> None:
        rows, dummy, self._obs = self.rows, self._dummy, obs
        self._write(rows.obs, row, obs)
        if rows.mask is None:
            return
        for copy, mask in enumerate(self._masks(obs, info, self._asks)):
            try:
                if mask is None and not dummy[copy]:
                    raise Malformed("info has no 'action_mask', though it had one at the first reset")
                rows.mask[row, copy] = (
                    rows.spaces.masks.options if dummy[copy] else rows.spaces.masks.read_legal(mask)
                )
            except Malformed as fault:
                raise misbehaved(copy, int(rows.outcome[row, copy, T]), fault) from None

    def _masks(self, obs: Any, info: Mapping[str, Any], ask: bool) -> list[Any]:
        spaces = self.rows.spaces
        if spaces.mask_in_obs:
            return spaces.observed_mask(obs, self.rows.copies)
        return find_masks(self.vector, info, ask)

    def _true_rewards(self) -> np.ndarray:
        return np.hstack([np.zeros(0), *(tap.take() for tap in self._taps)])

    def _write(self, views: list[np.ndarray], row: int, obs: Any) -> None:
        try:
            self.rows.write_obs(views, row, slice(None), obs, (self.rows.copies,))
        except Malformed as fault:
            raise self._misbehaved(row, fault) from None

    def _misbehaved(self, row: int, fault: object) -> EnvError:
        """For a fault of the whole batch, which is told as the first copy's."""
        return misbehaved(0, int(self.rows.outcome[row - 1, 0, T]) + 1 if row else 0, fault)


def _of_copy(info: Mapping[str, Any], copy: int) -> dict[str, Any]:
    """One copy's share of a vector `info`, where `_key` tells which copies gave a `key`."""
    own: dict[str, Any] = {}
    for key, values in info.items():
        if (key.startswith("_") and key[1:] in info) or (f"_{key}" in info and not info[f"_{key}"][copy]):
            continue
        if isinstance(values, Mapping):
            own[key] = _of_copy(values, copy)
        else:
            own[key] = values[copy] if isinstance(values, list) or np.ndim(values) else values
    return own
