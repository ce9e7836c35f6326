"""Seeding an environment once, as is Gymnasium's custom, while each episode keeps a seed of its own.

An environment may take a seed as its cue to start over, such as from the first day of its data. So only the
first reset passes one. Before every reset we set the state of its random generators instead, which lets an
episode be had again from its number: to resume a run, or to give two agents the same episodes.
"""

import random
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from matinee.compiler import Stream, entropy
from matinee.envs.wrappers import layers
from matinee.spaces.parts import Malformed

_OLD_RESET = "reset must return (obs, info), not the observation alone as in the old Gym"
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


class Resetter:
    """Resets one environment."""

    def __init__(self, env: Any) -> None:
        self.env, self.is_seeded = env, False
        self._own = list(_own_generators(env))
        self._needs_seeds = False

    def __call__(self, seed: int) -> tuple[Any, dict[str, Any]]:
        _set_state(self.env.np_random, seed)  # just as `reset(seed=seed)` would
        for number, (attributes, name) in enumerate(self._own, 1):
            _set_state(attributes.get(name), number << 32 | seed)
        if self._needs_seeds or not self.is_seeded:
            result = reset(self.env, seed)
            self.is_seeded, self._own = True, list(_own_generators(self.env))
            return result
        before = [attributes.get(name) for attributes, name in self._own]
        result = reset(self.env, None)
        for (attributes, name), old in zip(self._own, before, strict=True):
            if (new := attributes.get(name)) is not old and _has_system_entropy(new):
                self._needs_seeds = True  # it calls `default_rng(seed)` even if the seed is None
                return self(seed)
        return result


def reset_seed(seed: int, stream: Stream, *place: int) -> int:
    """Below 2**31, which every simulator and NumPy's legacy seeding take."""
    return int(entropy(seed, stream, *place)[0]) >> 1


def reset(env: Any, seed: int | None) -> tuple[Any, dict[str, Any]]:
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


def _own_generators(env: Any) -> Iterator[tuple[Mapping[str, Any], str]]:
    """Where the environment and its wrappers keep generators other than `np_random`."""
    for attributes in map(vars, layers(env)):
        for name, value in attributes.items():
            if isinstance(value, _GENERATORS) and value is not env.np_random:
                yield attributes, name


def _set_state(generator: Any, seed: int) -> None:
    """In place, as others may hold the generator too."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed(divmod(seed, 2**32))
    elif isinstance(generator, random.Random):
        generator.seed(seed)


def _has_system_entropy(generator: Any) -> bool:
    """Only NumPy's `Generator` remembers its seed. Another kind that was made anew is taken to have none."""
    if not isinstance(generator, np.random.Generator):
        return True
    seed = getattr(generator.bit_generator.seed_seq, "entropy", 0)
    return isinstance(seed, int) and seed >= 2**64
