"""Running statistics that bring observations and rewards of any scale near 1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from matinee.algorithms.base import Algorithm
from matinee.spaces import Spaces
from matinee.training.moments import CLIP, Standardizer
from matinee.transition import Obs, Transition, mean, reduce_together

OCCASIONS = 10  # on which rewards must have reached a size for it to be usual
# A reward is learned from as at most so many times the usual size: at first, and from its third occasion.
_TIMES_AT_FIRST, _TIMES_AGAIN = 50.0, 1000.0
_LARGEST_REWARD = 1e30  # so that no discounted sum overflows

type Valid = Bool[Array, "time env"]


class Brightness(NamedTuple):
    """For a dim image of bytes: the mean of each image's largest byte, which the networks see as 1."""

    peak: Float[Array, ""]

    def observe(self, x: Array, valid: Valid, steps: Array, precise: bool) -> Brightness:
        peaks = x.max(axis=tuple(range(2, x.ndim))).astype(jnp.float32)
        return Brightness(self.peak + valid.sum() / jnp.maximum(steps, 1) * (mean(peaks, valid) - self.peak))

    def standardize(self, x: Array, precise: bool) -> Array:
        return jnp.minimum(x.astype(jnp.float32) / jnp.maximum(self.peak, 1), CLIP)


class RewardScale(NamedTuple):
    """The size of the discounted return. A huge reward is capped until it recurs, and so proves real."""

    count: Float[Array, ""]  # type: ignore[assignment]
    size: Float[Array, ""]  # the root mean square: the deviation would be 0 for a return that never varies
    records: Float[Array, "occasion"]  # the largest rewards. All copies at one step are one occasion

    @property
    def cap(self) -> Float[Array, ""]:
        usual = jnp.where(self.records > 0, self.records, _LARGEST_REWARD).min()
        cap = jnp.clip(self.records[2], _TIMES_AT_FIRST * usual, _TIMES_AGAIN * usual)
        return jnp.minimum(cap, _LARGEST_REWARD)

    def note_rewards(self, reward: Float[Array, "time env"], valid: Valid) -> RewardScale:
        """If the very first reward was the odd one, the cap falls, and the size is measured anew."""
        sizes = jnp.where(valid, abs(reward), 0).max(axis=1)
        noted = self._replace(records=jax.lax.top_k(jnp.concatenate([self.records, sizes]), OCCASIONS)[0])
        was_odd = (self.records[0] > noted.cap) & (noted.cap < self.cap)
        return noted._replace(count=jnp.where(was_odd, 0, self.count), size=jnp.where(was_odd, 0, self.size))

    def observe(self, discounted_return: Float[Array, "time env"], valid: Valid) -> RewardScale:
        sizes = jnp.where(valid, abs(discounted_return), 0)
        steps, largest = reduce_together((jnp.add, valid), (jnp.maximum, sizes))
        count, unit = self.count + steps, jnp.maximum(jnp.maximum(self.size, largest), 1e-37)
        squares = self.count * (self.size / unit) ** 2 + ((sizes / unit) ** 2).sum()
        return self._replace(count=count, size=unit * jnp.sqrt(squares / jnp.maximum(count, 1)))


class Normalizer(NamedTuple):
    count: Float[Array, ""]  # type: ignore[assignment]
    obs: list[Standardizer | Brightness | None]  # for each part of an observation; None passes it unchanged
    rewards: RewardScale | None

    @staticmethod
    def start(algorithm: Algorithm, spaces: Spaces) -> Normalizer:
        zero, seen = jnp.float32(0), spaces.observations
        dim = {id(seen.given.parts[index].space) for index in spaces.dim}
        obs: list[Standardizer | Brightness | None] = [None] * len(seen.parts)
        for index, part in enumerate(seen.parts if algorithm.normalize_observations else ()):
            if seen.dtypes[index].kind == "f":
                obs[index] = Standardizer.start(part.shape)
            elif id(part.space) in dim and not algorithm.network:  # the user's network gets bytes as they are
                obs[index] = Brightness(zero)
        rewards = RewardScale(zero, zero, jnp.zeros(OCCASIONS, jnp.float32))
        return Normalizer(zero, obs, rewards if algorithm.normalize_rewards else None)

    def observe(self, obs: Obs, valid: Valid, spaces: Spaces) -> Normalizer:
        count, precise = self.count + valid.sum(), spaces.observations.precise
        parts = enumerate(zip(self.obs, jax.tree.leaves(obs), strict=True))
        return self._replace(
            count=count, obs=[seen and seen.observe(x, valid, count, i in precise) for i, (seen, x) in parts]
        )

    @property
    def reward_scale(self) -> Any:
        return 1.0 if self.rewards is None else 1 / jnp.where(self.rewards.size > 1e-37, self.rewards.size, 1)

    def capped(self, reward: Array) -> Array:
        return reward if self.rewards is None else jnp.clip(reward, -self.rewards.cap, self.rewards.cap)

    def standardize(self, obs: Obs, spaces: Spaces) -> Obs:
        treedef: Any
        (parts, treedef), precise = jax.tree.flatten(obs), spaces.observations.precise
        rounded = jax.tree.leaves(spaces.observations.rounded(obs))
        return treedef.unflatten(
            seen.standardize(parts[i], i in precise) if seen else rounded[i]
            for i, seen in enumerate(self.obs)
        )

    def apply(self, batch: Transition, spaces: Spaces) -> Transition:
        return batch._replace(
            obs=self.standardize(batch.obs, spaces),
            next_obs=self.standardize(batch.next_obs, spaces),
            reward=self.capped(batch.reward) * self.reward_scale,
            raw_obs=spaces.observations.rounded(batch.obs),
            reward_scale=self.reward_scale,
        )
