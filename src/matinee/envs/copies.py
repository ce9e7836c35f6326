"""Copies of a Gymnasium environment, stepped by plain Python on the caller's thread."""

import abc
import collections
import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from matinee.compiler import Stream
from matinee.envs.rows import EPISODES, Rows, misbehaved
from matinee.envs.seeding import Resetter, reset_seed
from matinee.envs.wrappers import tap_rewards
from matinee.errors import unknown
from matinee.interrupts import came_from_a_signal
from matinee.spaces.parts import Malformed, numbers

_OLD_STEP = "step returned four values, as in the old Gym, not (obs, reward, terminated, truncated, info)"

type Member = str | Callable[..., Any]  # an environment's attribute, or a function of the environment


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

    def rewind(self, seeded: Sequence[int], episodes: Sequence[int], seconds: float) -> bool:
        """Repeat the resets from each copy's `seeded` one up to its episode, for what it counts across them.

        Returns False if there was not time for all of them.
        """
        raise NotImplementedError

    def wake(self) -> None:  # noqa: B027
        """Make copies that have been idle since their episode ended ready to go on from row 0."""

    def finished(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    @abc.abstractmethod
    def call(self, name: Member, *args: Any, **kwargs: Any) -> list[Any]:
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
        self._resetters = {copy: Resetter(env) for copy, env in envs.items()}
        self._taps = {copy: tap for copy, env in envs.items() for tap in tap_rewards(env)}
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
            except SystemExit as error:
                raise exited(error, copy, ages[copy] + 1) from error.__cause__
            ages[copy] += 1
            try:
                if not isinstance(reward, float):
                    reward = scalar(reward, "the reward")
                if type(terminated) is not bool or type(truncated) is not bool:
                    terminated = bool(scalar(terminated, "terminated"))
                    truncated = bool(scalar(truncated, "truncated"))
                self.returns[copy] += self._taps[copy].take().item() if self._taps else reward
                if terminated or truncated:
                    self._end(row, copy, obs, info)
                else:
                    self._show(row, copy, obs, info)
            except Malformed as fault:
                raise misbehaved(copy, ages[copy], fault) from None
            rows.outcome[row, copy] = reward, terminated, truncated, 1, ages[copy], self._episodes[copy]

    def rewind(self, seeded: Sequence[int], episodes: Sequence[int], seconds: float) -> bool:
        whole = True
        for number, resetter in self._resetters.items():
            resetter.is_seeded, deadline = False, time.perf_counter() + seconds / len(self.envs)
            for episode in range(seeded[number], episodes[number]):
                if episode > seeded[number] and time.perf_counter() > deadline:
                    whole = False
                    break
                resetter(self._seed(number, episode))
        return whole

    def call(self, name: Member, *args: Any, **kwargs: Any) -> list[Any]:
        if callable(name):
            return [name(env, *args, **kwargs) for env in self.envs.values()]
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
            if (mask := self._mask(copy, obs, info)) is None:
                raise Malformed("info has no 'action_mask', though it had one at the first reset")
            rows.mask[row, copy] = rows.spaces.masks.read_legal(mask)
        elif info and self._may_mask and "action_mask" in info:
            raise Malformed(
                "info has an 'action_mask', though it had none at the reset that the agent was built on"
            )

    def _mask(self, copy: int, obs: Any, info: dict[str, Any]) -> Any:
        spaces = self.rows.spaces
        return spaces.observed_mask(obs) if spaces.mask_in_obs else find_mask(info, self._mask_methods[copy])

    def _end(self, row: int, copy: int, obs: Any, info: dict[str, Any]) -> None:
        self.rows.write_obs(self.rows.final_obs, row, copy, obs)
        if self.rows.mask is not None:
            self.rows.write_final_mask(row, copy, self._mask(copy, obs, info))
        self._finished.append(Episode(copy, float(self.returns[copy]), self._ages[copy], copy_of(info or {})))
        self._begin(row, copy, self._episodes[copy] + 1)

    def _begin(self, row: int, copy: int, episode: int) -> None:
        self._ages[copy], self.returns[copy], self._episodes[copy] = 0, 0.0, episode % EPISODES
        try:
            self._show(row, copy, *self._resetters[copy](self._seed(copy, episode % EPISODES)))
        except Malformed as fault:
            raise misbehaved(copy, 0, fault) from None
        except SystemExit as error:
            raise exited(error, copy, 0) from error.__cause__
        if self._taps:
            self._taps[copy].take()  # a wrapper may step during its reset


def step_fault(error: ValueError) -> str | None:
    """What `step` returned wrongly, if this error tells of that. It may come from inside a wrapper."""
    if isinstance(error, Malformed):
        return str(error)
    return _OLD_STEP if "expected 5, got 4" in str(error) else None


def exited(error: SystemExit, copy: int, step: int) -> BaseException:
    """An exit with status 0 from inside an environment would pass for a run that has finished."""
    if error.code or came_from_a_signal(error):
        return error
    return misbehaved(copy, step, "the environment called sys.exit")


def copy_of(value: Any) -> Any:
    """An `info` as it is now, since its containers and arrays may be used again. Other objects stay."""
    if isinstance(value, Mapping):
        return {key: copy_of(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copy_of, value))
    return value.copy() if isinstance(value, np.ndarray | set | collections.deque) else value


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
