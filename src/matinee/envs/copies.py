"""Copies of a Gymnasium environment, stepped by plain Python on the caller's thread."""

import abc
import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from matinee.compiler import Stream, entropy
from matinee.envs.rows import EPISODES, Rows, misbehaved
from matinee.errors import unknown
from matinee.spaces.parts import Malformed, numbers

_OLD_RESET = "reset must return (obs, info), not the observation alone as in the old Gym"
_OLD_STEP = "step returned four values, as in the old Gym, not (obs, reward, terminated, truncated, info)"


class Episode(NamedTuple):
    copy: int
    reward: float
    length: int
    info: dict[str, Any]  # of its last step


class Copies(abc.ABC):
    """Environments that write their steps into `rows`, and begin a new episode whenever one ends."""

    rows: Rows
    _finished: list[Episode]
    replayable = True  # whether an episode can be had again from its number and actions

    @abc.abstractmethod
    def reset(self, episodes: Sequence[int]) -> None:
        """Begin the episode with this number in each copy, and write row 0. None leaves a copy as it is."""

    @abc.abstractmethod
    def step(self, row: int, actions: Sequence[Any], idle: Sequence[bool] | None = None) -> None:
        """Take an action in each copy, and write `row`. An `idle` copy gives a step that is not valid."""

    def wake(self) -> None:  # noqa: B027
        """Make copies that have been idle since their episode ended ready to go on from row 0."""

    def finished(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    @abc.abstractmethod
    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every copy, or read an attribute."""

    @abc.abstractmethod
    def set_attr(self, name: str, value: Any) -> None: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Close whatever was made for these copies, but nothing that was lent."""


class LocalCopies(Copies):
    """The copies that this process holds, by their numbers: all of a run's, or one worker's share."""

    def __init__(
        self,
        envs: Mapping[int, gymnasium.Env],
        rows: Rows,
        seed: int,
        stream: Stream,
        *,
        owned: bool,
        group: int = 0,
    ) -> None:
        self.envs, self.rows, self._owned = dict(envs), rows, owned
        self._seed = lambda copy, episode: reset_seed(seed, stream, group, copy, episode)
        self._mask_methods = {copy: mask_method(env) for copy, env in envs.items()}
        self._may_mask = bool(rows.spaces.actions.counts)
        self._ages, self._episodes = [0] * rows.copies, [0] * rows.copies
        self.returns = [0.0] * rows.copies
        self._finished: list[Episode] = []
        self.observations: list[Any] = [None] * rows.copies  # the latest, as the environments gave them

    def reset(self, episodes: Sequence[int]) -> None:
        for copy in (copy for copy in self.envs if episodes[copy] is not None):
            self._begin(0, copy, episodes[copy])
            self.rows.outcome[0, copy] = 0, 0, 0, 0, 0, self._episodes[copy]

    def step(self, row: int, actions: Sequence[Any], idle: Sequence[bool] | None = None) -> None:
        rows, ages = self.rows, self._ages
        for copy, env in self.envs.items():
            if idle is not None and idle[copy]:
                rows.hold(row, copy)
                continue
            try:
                obs, reward, terminated, truncated, info = env.step(actions[copy])
            except ValueError as error:
                if fault := step_fault(error):
                    raise misbehaved(copy, ages[copy] + 1, fault) from None
                raise
            ages[copy] += 1
            try:
                if not isinstance(reward, float):
                    reward = scalar(reward, "the reward")
                if type(terminated) is not bool or type(truncated) is not bool:
                    terminated = bool(scalar(terminated, "terminated"))
                    truncated = bool(scalar(truncated, "truncated"))
                self.returns[copy] += reward
                if terminated or truncated:
                    self._end(row, copy, obs, info)
                else:
                    self._show(row, copy, obs, info)
            except Malformed as fault:
                raise misbehaved(copy, ages[copy], fault) from None
            rows.outcome[row, copy] = reward, terminated, truncated, 1, ages[copy], self._episodes[copy]

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        found = [env.get_wrapper_attr(name) for env in self._having(name)]
        return [member(*args, **kwargs) if callable(member) else member for member in found]

    def set_attr(self, name: str, value: Any) -> None:
        for env in self._having(name):
            env.set_wrapper_attr(name, deepcopy(value))

    def close(self) -> None:
        while self._owned and self.envs:
            self.envs.popitem()[1].close()

    def _having(self, name: str) -> list[gymnasium.Env]:
        for env in self.envs.values():
            if not env.has_wrapper_attr(name):
                raise unknown("environment attribute", name, dir(env.unwrapped))
        return list(self.envs.values())

    def _show(self, row: int, copy: int, obs: Any, info: dict[str, Any]) -> None:
        rows = self.rows
        rows.write_obs(rows.obs, row, copy, obs)
        self.observations[copy] = obs
        if rows.mask is not None:
            if (mask := find_mask(info, self._mask_methods[copy])) is None:
                raise Malformed("info has no 'action_mask', though it had one at the first reset")
            rows.mask[row, copy] = rows.spaces.masks.read_legal(mask)
        elif info and self._may_mask and "action_mask" in info:
            raise Malformed(
                "info has an 'action_mask', though it had none at the reset that the agent was built on"
            )

    def _end(self, row: int, copy: int, obs: Any, info: dict[str, Any]) -> None:
        self.rows.write_obs(self.rows.final_obs, row, copy, obs)
        if self.rows.mask is not None:
            self.rows.write_final_mask(row, copy, find_mask(info, self._mask_methods[copy]))
        self._finished.append(Episode(copy, float(self.returns[copy]), self._ages[copy], dict(info or {})))
        self._begin(row, copy, self._episodes[copy] + 1)

    def _begin(self, row: int, copy: int, episode: int) -> None:
        self._ages[copy], self.returns[copy], self._episodes[copy] = 0, 0.0, episode % EPISODES
        try:
            self._show(row, copy, *reset(self.envs[copy], self._seed(copy, episode % EPISODES)))
        except Malformed as fault:
            raise misbehaved(copy, 0, fault) from None


def reset_seed(seed: int, stream: Stream, *place: int) -> int:
    """Below 2**31, which every simulator and NumPy's legacy seeding take."""
    return int(entropy(seed, stream, *place)[0]) >> 1


def step_fault(error: ValueError) -> str | None:
    """What `step` returned wrongly, if this error tells of that. It may come from inside a wrapper."""
    if isinstance(error, Malformed):
        return str(error)
    return _OLD_STEP if "expected 5, got 4" in str(error) else None


def reset(env: Any, seed: int) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise Malformed("reset must take the keyword arguments seed and options") from None
        raise
    except ValueError as error:  # perhaps from inside a wrapper
        if "values to unpack (expected 2" in str(error):
            raise Malformed(_OLD_RESET) from error
        raise
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping):
        raise Malformed(_OLD_RESET)
    return result


def mask_method(env: gymnasium.Env) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def find_mask(info: Mapping[str, Any], method: Callable[[], Any] | None) -> Any:
    mask = info.get("action_mask") if info else None
    return method() if mask is None and method else mask


def scalar(value: Any, name: str) -> float:
    if isinstance(value, int | np.number | np.bool_):
        return float(value)
    if (array := numbers(value, name)).size != 1:
        raise Malformed(f"{name} has shape {array.shape}, but must be one number")
    return float(array.item())
