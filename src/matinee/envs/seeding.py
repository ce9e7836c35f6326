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
        self._global: list[Any] = []  # `np.random` and `random`, if it seeds those
        self._needs_seeds = False

    def __call__(self, seed: int) -> tuple[Any, dict[str, Any]]:
        _set_state(self.env.np_random, seed)  # just as `reset(seed=seed)` would
        for number, (attributes, name) in enumerate(self._own, 1):
            _set_state(attributes.get(name), number << 32 | seed)
        if self._needs_seeds or not self.is_seeded:
            result = reset(self.env, seed)
            if not self.is_seeded:
                self.is_seeded, self._own = True, list(_own_generators(self.env))
                self._global = [module for module in (np.random, random) if _was_seeded(module, seed)]
            return result
        for module in self._global:
            module.seed(seed)
        before, result = self._generators(), reset(self.env, None)
        pairs = zip(before, self._generators(), strict=True)
        # Some call `default_rng(seed)` or `random.seed(seed)` even if the seed is None.
        self._needs_seeds = any(new is not old and _has_system_entropy(new) for old, new in pairs)
        self._needs_seeds |= not all(_was_seeded(module, seed) for module in self._global)
        return self(seed) if self._needs_seeds else result

    def _generators(self) -> list[Any]:
        return [self.env.np_random, *(attributes.get(name) for attributes, name in self._own)]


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


def _was_seeded(module: Any, seed: int) -> bool:
    """Whether the generator of `np.random` or `random` was given this seed, and has since drawn little.

    Both keep a block of 624 words, which they replace at the first draw and whenever it is used up.
    """

    def block(generator: Any) -> list[int]:
        return list(generator.getstate()[1][:-1] if module is random else generator.get_state()[1])

    twin = random.Random(seed) if module is random else np.random.RandomState(seed)
    untouched, _ = block(twin), twin.random()
    return block(module) in (untouched, block(twin))
