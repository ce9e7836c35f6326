"""Metrics, summed inside the compiled code until somebody asks for their means."""

import math
import numbers
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from matinee.envs.copies import Episode
from matinee.errors import InputError
from matinee.transition import Metrics, Transition

Sums = Float[Array, "2 metric"]  # each metric's total, and how many numbers are in it

_EPISODE_METRICS = ("episode_return", "episode_length")
_SLOTS = 32


class Running(NamedTuple):
    """The returns of the episodes under way."""

    total: Float[Array, "*time env"]
    discounted: Float[Array, "*time env"]  # of the rewards that are learned from; the latest counts most

    @staticmethod
    def start(copies: int) -> Running:
        return Running(*np.zeros((2, copies), np.float32))

    def follow(self, rollout: Transition, true_reward: Array, gamma: float) -> tuple[Running, Running]:
        """The returns at the end of a rollout, and at each of its steps."""

        def add(so_far: Running, step: tuple[Array, Array, Array]) -> tuple[Running, Running]:
            goes_on, true_reward, reward = step
            now = Running(goes_on * so_far.total + true_reward, goes_on * gamma * so_far.discounted + reward)
            return now, now

        return jax.lax.scan(add, self, (rollout.t > 0, true_reward, rollout.reward))


class Tally:
    """Knows which metric is in which slot. It learns an algorithm's names when its `update` is traced."""

    def __init__(self) -> None:
        self.names: tuple[str, ...] = _EPISODE_METRICS

    @staticmethod
    def zeros() -> np.ndarray:
        return np.zeros((2, _SLOTS), np.float32)

    def add_episodes(self, sums: Sums, rollout: Transition, returns: Float[Array, "time env"]) -> Sums:
        ended = rollout.done & rollout.valid
        totals = jnp.where(ended[None], jnp.stack([returns, rollout.t + 1.0]), 0).sum(axis=(1, 2))
        return _add(sums, 0, totals, jnp.full(2, ended.sum()))

    def add_metrics(self, sums: Sums, metrics: Metrics) -> Sums:
        if len(metrics) > _SLOTS - len(_EPISODE_METRICS) or any(jnp.shape(x) for x in metrics.values()):
            raise InputError(
                f"update may report up to {_SLOTS - len(_EPISODE_METRICS)} metrics, each one number."
            )
        self.names = (*_EPISODE_METRICS, *sorted(metrics))
        values = jnp.array([metrics[name] for name in sorted(metrics)], jnp.float32)
        return _add(sums, len(_EPISODE_METRICS), jnp.where(jnp.isnan(values), 0, values), ~jnp.isnan(values))

    def means(self, sums: np.ndarray) -> dict[str, float]:
        """NaN for whatever was not measured. `episodes` is how many ended."""
        means = {
            name: total / n if n else np.nan
            for name, total, n in zip(self.names, *sums.tolist(), strict=False)
        }
        return {"episodes": float(sums[1, 0])} | means


def _add(sums: Sums, start: int, totals: Array, counts: Array) -> Sums:
    return sums + jnp.pad(
        jnp.stack([totals, counts]).astype(sums.dtype), ((0, 0), (start, _SLOTS - start - len(totals)))
    )


def info_numbers(episode: Episode) -> dict[str, float]:
    """The numbers that an episode ended with in its `info`, such as `is_success`."""
    return {
        f"{key}": float(value)
        for key, value in episode.info.items()
        if isinstance(value, numbers.Real | np.bool_)
        or (isinstance(value, np.ndarray) and not value.shape and value.dtype.kind in "biuf")
    }


def info_means(episodes: list[Episode]) -> dict[str, float]:
    seen: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in info_numbers(episode).items():
            seen.setdefault(f"info/{key}", []).append(value)
    return {name: sum(values) / len(values) for name, values in seen.items()}


def episode_means(episodes: list[Episode]) -> dict[str, float]:
    """With the return as the copies counted it, which is the true one even beneath `NormalizeReward`."""
    total = sum(episode.reward for episode in episodes)
    returns = {"episode_return": total / len(episodes)} if episodes and not math.isnan(total) else {}
    return returns | info_means(episodes)
