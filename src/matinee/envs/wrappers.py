"""Gymnasium's wrappers, and the two with running statistics: `NormalizeObservation` and `NormalizeReward`.

What an agent has learned beneath those holds only with their statistics, so the agent keeps them.
"""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorWrapper

from matinee.errors import InputError

_HOLDERS = "obs_rms", "return_rms"  # the attributes of the two wrappers, and of their vector twins

type Statistics = dict[str, np.ndarray]  # for each wrapper: the count, mean and variance, stacked


def layers(env: Any) -> list[Any]:
    """The wrappers from the outermost inwards, and then the environment."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def wrapper_names(env: Any) -> list[str]:
    """Innermost first."""
    return [type(layer).__name__ for layer in layers(env)[-2::-1] if not isinstance(layer, _Tap)]


def read_statistics(env: Any) -> Statistics:
    return pooled(
        [
            {name: np.stack(np.broadcast_arrays(seen.count, seen.mean, seen.var), dtype=float)}
            for name, _, seen in _normalizers(env)
        ]
    )


def write_statistics(env: Any, statistics: Statistics) -> None:
    for name, _, seen in _normalizers(env):
        if name in statistics and statistics[name].shape[1:] == np.shape(seen.mean):
            count, seen.mean, seen.var = statistics[name].copy()
            seen.count = float(count.flat[0])


@contextlib.contextmanager
def frozen_statistics(env: Any, statistics: Statistics) -> Iterator[None]:
    """For an evaluation, after which the wrappers are as they were."""
    with contextlib.ExitStack() as restore:
        for name, wrapper, seen in _normalizers(env):
            if name in statistics:
                restore.callback(vars(seen).update, copy.deepcopy(vars(seen)))
                restore.callback(setattr, wrapper, "update_running_mean", wrapper.update_running_mean)
                wrapper.update_running_mean = False
        write_statistics(env, statistics)
        yield


def pooled(each: Sequence[Statistics]) -> Statistics:
    """The statistics of all that several copies have seen. The count stays that of one copy."""
    found = {}
    for name in sorted({name for statistics in each for name in statistics}):
        count, mean, variance = np.stack([one[name] for one in each if name in one], axis=1)
        centre = np.average(mean, 0, count)
        spread = np.average(variance + (mean - centre) ** 2, 0, count)
        found[name] = np.stack([count.mean(axis=0), centre, spread])
    return found


def _normalizers(env: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each normalising wrapper with its name and statistics, also within the copies of a `SyncVectorEnv`."""
    *wrappers, innermost = layers(env)
    for inner in innermost.envs if isinstance(innermost, gymnasium.vector.SyncVectorEnv) else ():
        yield from _normalizers(inner)
    for holder in _HOLDERS:
        having = [w for w in wrappers[::-1] if holder in vars(w) and hasattr(w, "update_running_mean")]
        for number, wrapper in enumerate(having):
            vector = "vector_" * isinstance(wrapper, VectorWrapper)
            yield f"{vector}{holder}.{number}", wrapper, getattr(wrapper, holder)


def check_within_reach(env: Any) -> None:
    inner = layers(env)[-1]
    if isinstance(inner, AsyncVectorEnv) and any(any(inner.call("has_wrapper_attr", x)) for x in _HOLDERS):
        raise InputError(
            "The copies of this AsyncVectorEnv normalise their observations or rewards, which hides their "
            "statistics and true returns: pass their factory with workers=, or leave those wrappers out."
        )


class _Tap:
    """Lies beneath a `NormalizeReward`, and sums the rewards that go into it."""

    env: Any
    total: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.total = self.total + np.asarray(result[1], float)
        return result

    def take(self) -> Any:
        """The sum since the last call. A wrapper further out may have stepped several times."""
        total, self.total = self.total, 0.0
        return total


class _EnvTap(_Tap, gymnasium.Wrapper):
    pass


class _VectorTap(_Tap, VectorWrapper):
    pass


def tap_rewards(env: Any) -> list[Any]:
    """A tap for the environment, or for each copy of a `SyncVectorEnv`. None if no reward is normalised."""
    scaling = [(name, wrapper) for name, wrapper, _ in _normalizers(env) if name.endswith("return_rms.0")]
    innermost = [wrapper for name, wrapper in scaling if name == scaling[0][0]]
    for wrapper in innermost:
        if not isinstance(wrapper.env, _Tap):
            wrapper.env = (_VectorTap if isinstance(wrapper, VectorWrapper) else _EnvTap)(wrapper.env)
        wrapper.env.take()
    return [wrapper.env for wrapper in innermost]
