"""Running statistics that bring observations and rewards of any scale near 1."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from matinee.algorithms.base import Algorithm
from matinee.spaces import Spaces
from matinee.transition import Obs, Transition, mean

_CLIP = 10.0


class Moments(NamedTuple):
    mean: Array
    variance: Array

    def merge(self, x: Array, valid: Bool[Array, "time env"], share: Array) -> Moments:
        """With a batch that is `share` of all that has been seen (Chan et al. 1979)."""
        weights = jnp.expand_dims(valid / jnp.maximum(valid.sum(), 1), range(2, x.ndim))
        offsets = x - self.mean[None, None]
        shift = (weights * offsets).sum(axis=(0, 1))
        spread = (weights * (offsets - shift[None, None]) ** 2).sum(axis=(0, 1))
        return Moments(
            self.mean + share * shift, (1 - share) * (self.variance + share * shift**2) + share * spread
        )

    def standardize(self, x: Array) -> Array:
        # The floor is relative, so that tiny units work and a constant's rounding errors are not blown up.
        scale = 1 / jnp.maximum(jnp.sqrt(self.variance), 1e-5 * abs(self.mean) + 1e-20)
        centre, scale = (jnp.broadcast_to(y, x.shape) for y in (self.mean, scale))
        return jnp.clip((x - centre) * scale, -_CLIP, _CLIP)


class Normalizer(NamedTuple):
    count: Float[Array, ""]  # type: ignore[assignment]
    obs: list[Moments | None]  # for each part of an observation; None where it passes unchanged
    return_square: Float[Array, ""] | None  # the mean square of the discounted return so far

    @staticmethod
    def start(algorithm: Algorithm, spaces: Spaces) -> Normalizer:
        obs = [
            Moments(jnp.zeros_like(x), jnp.ones_like(x))
            if algorithm.normalize_observations and x.dtype.kind == "f"
            else None
            for x in jax.tree.leaves(spaces.observations.example())
        ]
        return Normalizer(jnp.float32(0), obs, jnp.float32(0) if algorithm.normalize_rewards else None)

    def observe(
        self, obs: Obs, discounted_return: Float[Array, "time env"], valid: Bool[Array, "time env"]
    ) -> Normalizer:
        count = self.count + valid.sum()
        share = valid.sum() / jnp.maximum(count, 1)
        moments = [
            m and m.merge(x, valid, share) for m, x in zip(self.obs, jax.tree.leaves(obs), strict=True)
        ]
        square = self.return_square
        if square is not None:
            square += share * (mean(discounted_return**2, valid) - square)
        return Normalizer(count, moments, square)

    @property
    def reward_scale(self) -> Any:
        """One over the root mean square. The deviation would be 0 for a return that never varies."""
        if self.return_square is None:
            return 1.0
        return jax.lax.rsqrt(jnp.where(self.return_square > 0, self.return_square, 1))

    def standardize(self, obs: Obs) -> Obs:
        parts, treedef = jax.tree.flatten(obs)
        return jax.tree.unflatten(
            treedef, (m.standardize(x) if m else x for m, x in zip(self.obs, parts, strict=True))
        )

    def apply(self, batch: Transition) -> Transition:
        return batch._replace(
            obs=self.standardize(batch.obs),
            next_obs=self.standardize(batch.next_obs),
            reward=batch.reward * self.reward_scale,
            raw_obs=batch.obs,
            reward_scale=self.reward_scale,
        )
