"""Whatever the user passed as an environment, as one source of copies."""

import dataclasses
import functools
import threading
import warnings
from typing import Any

import gymnasium
import numpy as np

from matinee.compiler import Stream
from matinee.envs import vector, wrappers
from matinee.envs.compiled import AsGymnasium, CompiledEnv
from matinee.envs.copies import Copies, LocalCopies, copy_of, find_mask, mask_method
from matinee.envs.frames import stacked_frames
from matinee.envs.recipe import Environment
from matinee.envs.rows import Rows, misbehaved
from matinee.envs.seeding import reset
from matinee.errors import InputError
from matinee.spaces import MASK_KEY, Spaces, survey
from matinee.spaces.parts import Malformed, without_text

_ONE_INSTANCE = (
    "Matinee was making one more copy of the environment. If a process can hold only one, "
    "set n_envs to 1, or to the number of workers, and eval_every to 0."
)


class Source:
    """Holds one `sample`, which gives the spaces and serves for evaluation.

    If there is a recipe, or the environment is compiled, training makes copies of its own. Otherwise the
    user lent us one instance or VectorEnv, and training and evaluation take turns on it.
    """

    def __init__(self, env: Any) -> None:
        self.recipe: Environment | None = None
        if isinstance(env, str) or (callable(env) and not _is_env(env)):
            self.recipe = env if isinstance(env, Environment) else Environment(env)
            env = self.recipe()
        if hasattr(env, "env_method"):
            raise InputError(
                "This is Stable-Baselines3's VecEnv: pass the id or factory inside it, with n_envs."
            )
        if not _is_env(env):
            raise InputError(
                "An environment is a Gymnasium id, class, factory, Env or VectorEnv, or a CompiledEnv, "
                f"not {env!r:.80}."
            )
        self.compiled: CompiledEnv | None = env if isinstance(env, CompiledEnv) else None
        self._first: Any = AsGymnasium(env) if self.compiled else env
        self._sample = self._first  # None while training has it, and no evaluation has needed another
        self._trained_on = [_innermost(env)] if self.is_lent else []
        self.is_vector = _is_vector(self._first)
        self.name: str = self.recipe.name if self.recipe else type(_innermost(env)).__name__
        self.normalizes = bool(wrappers.read_statistics(self._first))
        self.text: list[str] = []  # the keys of the observation's text, once `spaces` has left that out
        self.lock = threading.RLock()  # for whoever steps the sample

    @property
    def is_lent(self) -> bool:
        return self.recipe is None and self.compiled is None

    @property
    def sample(self) -> Any:
        with self.lock:
            if self._sample is None:
                try:
                    self._sample = self.recipe and self.recipe()
                except Exception as error:  # as from a simulator that allows only one
                    warnings.warn(
                        f"Evaluation shares training's copy, as making another raised {error!r}.",
                        stacklevel=2,
                    )
                    self.share_sample()
            return self._sample

    def share_sample(self) -> None:
        """If training has taken the sample, evaluate on that very copy, and make no other."""
        self._sample = self._first if self._sample is None else self._sample

    def trains_on(self, other: Source) -> bool:
        """Whether stepping the `other`'s sample would disturb training, as with the factory `lambda: env`."""
        return any(_innermost(other.sample) is env for env in self._trained_on)

    @property
    def fixed_copies(self) -> int | None:
        """How many copies there are, if that is not ours to choose."""
        return int(self._first.num_envs) if self.is_vector else 1 if self.is_lent else None

    @property
    def time_limit(self) -> int:
        """The longest episode that the environment declares, or 0."""
        layers = [self.compiled] if self.compiled else wrappers.layers(self._first)
        names = "max_episode_steps", "_max_episode_steps"
        limits = [getattr(layer, name, None) for layer in layers for name in names]
        return min((limit for limit in limits if isinstance(limit, int)), default=0)

    def has_method(self, name: str) -> bool:
        """Whether `call_env(name)` runs code, or may, where it could also read an attribute."""
        env = self.compiled or getattr(_innermost(self._first), "envs", [self._first])[0]
        return any(callable(getattr(layer, name, None)) for layer in wrappers.layers(env)) or _is_vector(env)

    @functools.cached_property
    def spaces(self) -> Spaces:
        """As declared, and with what a first reset shows."""
        wrappers.check_within_reach(self._first)
        observation_space, self.text = without_text(self._space("observation_space"))
        self.text += getattr(self._first, "text_left_out", [])  # by FrameStack
        spaces = Spaces(observation_space, self._space("action_space"), frames=stacked_frames(self._first))
        seen, discrete = spaces.observations, bool(spaces.actions.counts)  # refuses what we do not support
        in_obs = discrete and any(part.path[:1] == (MASK_KEY,) for part in seen.parts)
        if not discrete and all(part.space.dtype == np.float32 for part in seen.parts):
            return spaces
        try:
            if self.compiled and np.uint8 not in seen.dtypes:  # which saves compiling a reset
                masked = discrete and self._first.is_masked()
            else:
                obs, masked = self._look(spaces, 0)
                precise = survey.precise_parts(seen, obs, lambda: self._look(spaces, 1)[0])
                spaces = dataclasses.replace(spaces, precise=precise, dim=survey.dim_parts(seen, obs))
        except Malformed as fault:
            raise misbehaved(0, 0, fault) from None
        return dataclasses.replace(spaces, masked=masked or in_obs, mask_in_obs=in_obs and not masked)

    def to_json(self) -> dict[str, Any]:
        """How the environment was named, and `wrapped_in`: the wrappers between it and the agent."""
        unnamed = {"name": self.name, "kwargs": {}, "wrappers": [], "frame_stack": 1, "by_id": False}
        described = self.recipe.to_json() if self.recipe else unnamed
        return described | {"wrapped_in": wrappers.wrapper_names(self._first)}

    @property
    def factory(self) -> Any:
        """A function that makes one Gymnasium environment, and can be sent to another process."""
        if self.fixed_copies:
            kind = "A VectorEnv" if self.is_vector else "One instance"
            raise InputError(
                f"{kind} cannot be copied to workers: pass the environment's id, class or factory."
            )
        return functools.partial(AsGymnasium, self.compiled) if self.compiled else self.recipe

    def training_copies(self, rows: Rows, seed: int, numbers: range | None = None) -> Copies:
        """Those of this process. A lone one is the sample itself, as a simulator may allow only one."""
        if self.is_lent:
            return self.sample_as_copies(rows, seed, Stream.TRAINING_RESETS)
        numbers = range(rows.copies) if numbers is None else numbers
        make: Any = self._hand_over if self.is_vector or len(numbers) == 1 else self.factory
        copies: Copies
        if self.is_vector:
            copies = vector.VectorCopies(make(), rows, seed, Stream.TRAINING_RESETS, owned=True)
        else:
            copies = make_copies(make, numbers, rows, seed)
        self._trained_on = copies.call(_innermost)
        return copies

    def sample_as_copies(self, rows: Rows, seed: int, stream: Stream) -> LocalCopies | vector.VectorCopies:
        if self.is_vector:
            return vector.VectorCopies(self.sample, rows, seed, stream, owned=False)
        return LocalCopies({0: self.sample}, rows, seed, stream, owned=False)

    def close(self) -> None:
        is_trainings = any(
            _innermost(self._sample) is env for env in self._trained_on
        )  # which closes its own
        if self._sample is not None and not is_trainings:
            self._sample.close()

    def _hand_over(self) -> Any:
        with self.lock:
            sample, self._sample = self.sample, None
        return sample

    def _space(self, name: str) -> gymnasium.Space:
        """Of one copy. EnvPool's spaces are not batched."""
        if self.is_vector and hasattr(self._first, f"single_{name}"):
            return getattr(self._first, f"single_{name}")
        if not hasattr(self._first, name):
            raise InputError(f"{self.name} has no {name}: set one in its __init__.")
        return getattr(self._first, name)

    def _look(self, spaces: Spaces, seed: int) -> tuple[Any, bool]:
        """One copy's first observation, and whether a mask comes beside it."""
        env, discrete = self._first, bool(spaces.actions.counts)
        with wrappers.frozen_statistics(env, wrappers.read_statistics(env)):
            obs, info = reset(env, seed)
        if self.is_vector:
            masked = discrete and (MASK_KEY in info or vector.has_mask_method(env))
            return vector.unbatch(spaces, obs, env.num_envs)[0], masked
        return copy_of(obs), discrete and find_mask(info, mask_method(env)) is not None


def make_copies(factory: Any, numbers: range, rows: Rows, seed: int, group: int = 0) -> LocalCopies:
    """Training copies with these numbers. Workers that each have a whole set differ in `group`."""
    try:
        envs = {number: factory() for number in numbers}
    except Exception as error:
        if len(numbers) > 1:
            error.add_note(_ONE_INSTANCE)
        raise
    if len({id(env.unwrapped) for env in envs.values()}) < len(envs):
        raise InputError("The factory returns the same environment each time: make a new one in each call.")
    return LocalCopies(envs, rows, seed, Stream.TRAINING_RESETS, owned=True, group=group)


def _innermost(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _is_env(thing: Any) -> bool:
    return isinstance(thing, gymnasium.Env | CompiledEnv) or _is_vector(thing)


def _is_vector(thing: Any) -> bool:
    is_envpool = isinstance(thing, gymnasium.Env) and hasattr(thing, "num_envs") and hasattr(thing, "recv")
    return is_envpool or isinstance(thing, gymnasium.vector.VectorEnv)
