"""Running means and deviations that no single odd number can spoil, at any scale that float32 holds."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from matinee.transition import reduce_together, where

CLIP = 10.0  # deviations from the mean. What lies further out is "far", and the networks see it as this

_LARGEST = 1e37  # so that no difference of two numbers overflows
_RARE = 0.01  # far values count once they are more than this share of the steps
_FIRST_REVIEW = 256  # steps
_EARLY = 16_384  # steps, within which the policy is taken to have little to lose by a change of scale

type Entries = Float[Array, "*entry"]
type Steps = Float[Array, "time env *entry"]


class Moments(NamedTuple):
    count: Entries  # type: ignore[assignment]
    mean: Entries
    residue: Entries  # what the true mean has beyond `mean`, which is rounded to float32
    deviation: Entries  # not the variance, which overflows from 1e19 and vanishes below 1e-19

    @staticmethod
    def of(
        x: Steps, residue: Steps | float, counted: Bool[Array, "time env *entry"], near: Entries
    ) -> Moments:
        """Of the numbers `x + residue`, whose mean is probably `near`. A constant gets a deviation of 0."""
        least, most, count = reduce_together(
            (jnp.minimum, jnp.where(counted, x, _LARGEST)),
            (jnp.maximum, jnp.where(counted, x, -_LARGEST)),
            (jnp.add, counted),
        )
        centre = jnp.clip(near, least, most)
        unit = jnp.maximum(most - least, 1e-7 * abs(centre) + 1e-37)
        offsets = jnp.where(counted, (x - centre[None, None] + residue) / unit[None, None], 0)
        total, squares = reduce_together((jnp.add, offsets), (jnp.add, offsets * offsets))
        share = 1 / jnp.maximum(count, 1)
        variance = jnp.maximum(squares * share - (total * share) ** 2, 0)
        return Moments(*_in_one_kernel([count, centre, unit * total * share, unit * jnp.sqrt(variance)]))

    def merge(self, other: Moments) -> Moments:
        """Chan et al. 1979."""
        own = where(self.count > 0, self, other._replace(count=self.count))
        count = own.count + other.count
        share = other.count / jnp.maximum(count, 1)
        shift = jnp.where(share > 0, (other.mean - own.mean) + (other.residue - own.residue), 0)
        unit = jnp.maximum(jnp.maximum(own.deviation, other.deviation), jnp.maximum(abs(shift), 1e-37))
        variance = (1 - share) * ((own.deviation / unit) ** 2 + share * (shift / unit) ** 2)
        variance += share * (other.deviation / unit) ** 2
        change = own.residue + share * shift
        mean = own.mean + change
        merged = Moments(count, mean, change - (mean - own.mean), unit * jnp.sqrt(variance))
        return where(count > 0, merged, self)


class Standardizer(NamedTuple):
    """The moments of each entry, less its far values as long as those are rare.

    What is far cannot be told among an entry's first values. So whenever the steps have doubled, `total` is
    reviewed: if it is much wider than `recent`, it holds an odd number, and `recent` takes its place.
    """

    total: Moments
    recent: Moments  # of the steps since the last review
    far: Entries  # how many of those steps were far
    review_at: Float[Array, ""]  # steps

    @staticmethod
    def start(shape: tuple[int, ...]) -> Standardizer:
        zeros = jnp.zeros(shape, jnp.float32)
        nothing = Moments(zeros, zeros, zeros, zeros + 1)
        return Standardizer(nothing, nothing, zeros, jnp.float32(_FIRST_REVIEW))

    def observe(self, x: Array, valid: Bool[Array, "time env"], steps: Array, precise: bool) -> Standardizer:
        """`steps` counts all that were observed, with these."""
        valid = jnp.expand_dims(valid, range(2, x.ndim - precise))
        is_far = valid & (abs(self._scores(x, precise)) > CLIP) & (self.total.count * _RARE > 1)[None, None]
        far = self.far + reduce_together((jnp.add, is_far))[0]
        are_rare = far <= _RARE * steps
        batch = Moments.of(*_words(x, precise), valid & ~(is_far & are_rare[None, None]), self.total.mean)
        both = jax.tree.map(lambda *pair: jnp.stack(pair), self.total, self.recent)
        both = both.merge(jax.tree.map(lambda field: field[None], batch))  # at once, which compiles sooner
        both = Moments(*_in_one_kernel(both))
        total, recent = (jax.tree.map(lambda field, i=i: field[i], both) for i in range(2))

        due, much = steps >= self.review_at, jnp.where(steps <= _EARLY, 10, 1000)
        spoilt = due & are_rare & (_scale(recent, precise) > 0) & (total.deviation > much * recent.deviation)
        return Standardizer(
            Moments(*_in_one_kernel(where(spoilt, recent._replace(count=total.count), total))),
            recent._replace(count=jnp.where(due, 0, recent.count)),
            jnp.where(due, 0, far),
            jnp.where(due, 2 * steps, self.review_at),
        )

    def standardize(self, x: Array, precise: bool) -> Array:
        return jnp.clip(self._scores(x, precise), -CLIP, CLIP)

    def _scores(self, x: Array, precise: bool) -> Array:
        (x, residue), total = _words(x, precise), self.total
        mean, rest, scale = (
            jnp.broadcast_to(y, x.shape) for y in (total.mean, total.residue, _scale(total, precise))
        )
        return ((x - mean) + (residue - rest) if precise else x - mean) * scale


def _in_one_kernel(arrays: Sequence[Array]) -> Array:
    """Stacked. Left apart, each would be a kernel to compile."""
    return jax.lax.optimization_barrier(jnp.stack(list(arrays)))


def _words(x: Array, precise: bool) -> tuple[Array, Array | float]:
    """See `Observations` for the two floats of a precise number."""
    rounded, residue = (x[..., 0], x[..., 1]) if precise else (x, 0.0)
    return jnp.clip(rounded, -_LARGEST, _LARGEST), residue


def _scale(moments: Moments, precise: bool) -> Entries:
    """0 for an entry that has varied by no more than rounding: no network has learned what it means."""
    floor = (1e-12 if precise else 1e-5) * abs(moments.mean) + 1e-36  # relative, so that tiny units work
    return jnp.where(moments.deviation > floor / 16, 1 / jnp.maximum(moments.deviation, floor), 0)
