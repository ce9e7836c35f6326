"""Whatever the user passed as an environment, as one source of copies."""

import dataclasses
import functools
from typing import Any

import gymnasium

from matinee.compiler import Stream
from matinee.envs import vector
from matinee.envs.compiled import AsGymnasium, CompiledEnv
from matinee.envs.copies import Copies, LocalCopies, find_mask, mask_method, reset
from matinee.envs.frames import stacked_frames
from matinee.envs.recipe import Environment
from matinee.envs.rows import Rows, misbehaved
from matinee.errors import InputError
from matinee.spaces import Spaces
from matinee.spaces.parts import Malformed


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
        self.sample: Any = AsGymnasium(env) if self.compiled else env
        self.is_vector = _is_vector(self.sample)
        self.name: str = self.recipe.name if self.recipe else type(getattr(env, "unwrapped", env)).__name__

    @property
    def is_lent(self) -> bool:
        return self.recipe is None and self.compiled is None

    @property
    def innermost(self) -> Any:
        return getattr(self.sample, "unwrapped", self.sample)

    @property
    def fixed_copies(self) -> int | None:
        """How many copies there are, if that is not ours to choose."""
        return int(self.sample.num_envs) if self.is_vector else 1 if self.is_lent else None

    @functools.cached_property
    def spaces(self) -> Spaces:
        spaces = Spaces(self._space("observation_space"), self._space("action_space"))
        _ = spaces.observations  # refuses what we do not support
        masked = bool(spaces.actions.counts) and self._gives_masks()
        return dataclasses.replace(spaces, masked=masked, frames=stacked_frames(self.sample))

    def to_json(self) -> dict[str, Any]:
        """How the environment was named, and `wrapped_in`: the wrappers between it and the agent."""
        unnamed = {"name": self.name, "kwargs": {}, "wrappers": [], "frame_stack": 1, "by_id": False}
        env, layers = self.sample, []
        while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
            layers.append(type(env).__name__)
            env = env.env
        return (self.recipe.to_json() if self.recipe else unnamed) | {"wrapped_in": layers[::-1]}

    @property
    def factory(self) -> Any:
        """A function that makes one Gymnasium environment, and can be sent to another process."""
        if self.fixed_copies:
            kind = "A VectorEnv" if self.is_vector else "One instance"
            raise InputError(
                f"{kind} cannot be copied to workers: pass the environment's id, class or factory."
            )
        return functools.partial(AsGymnasium, self.compiled) if self.compiled else self.recipe

    def training_copies(self, rows: Rows, seed: int) -> Copies:
        if self.is_lent:
            return self.sample_as_copies(rows, seed, Stream.TRAINING_RESETS)
        if self.is_vector and self.recipe:
            return vector.VectorCopies(self.recipe(), rows, seed, Stream.TRAINING_RESETS, owned=True)
        return make_copies(self.factory, range(rows.copies), rows, seed)

    def sample_as_copies(self, rows: Rows, seed: int, stream: Stream) -> LocalCopies | vector.VectorCopies:
        if self.is_vector:
            return vector.VectorCopies(self.sample, rows, seed, stream, owned=False)
        return LocalCopies({0: self.sample}, rows, seed, stream, owned=False)

    def close(self) -> None:
        if not self.is_lent:
            self.sample.close()

    def _space(self, name: str) -> gymnasium.Space:
        """Of one copy. EnvPool's spaces are not batched."""
        if self.is_vector and hasattr(self.sample, f"single_{name}"):
            return getattr(self.sample, f"single_{name}")
        if not hasattr(self.sample, name):
            raise InputError(f"{self.name} has no {name}: set one in its __init__.")
        return getattr(self.sample, name)

    def _gives_masks(self) -> bool:
        if self.compiled:
            return self.sample.is_masked()
        try:
            info = reset(self.sample, 0)[1]
        except Malformed as fault:
            raise misbehaved(0, 0, fault) from None
        if self.is_vector:
            return "action_mask" in info or vector.has_mask_method(self.sample)
        return find_mask(info, mask_method(self.sample)) is not None


def make_copies(factory: Any, numbers: range, rows: Rows, seed: int, group: int = 0) -> LocalCopies:
    """Training copies with these numbers. Workers that each have a whole set differ in `group`."""
    envs = {number: factory() for number in numbers}
    if len({id(env.unwrapped) for env in envs.values()}) < len(envs):
        raise InputError("The factory returns the same environment each time: make a new one in each call.")
    return LocalCopies(envs, rows, seed, Stream.TRAINING_RESETS, owned=True, group=group)


def _is_env(thing: Any) -> bool:
    return isinstance(thing, gymnasium.Env | CompiledEnv) or _is_vector(thing)


def _is_vector(thing: Any) -> bool:
    is_envpool = isinstance(thing, gymnasium.Env) and hasattr(thing, "num_envs") and hasattr(thing, "recv")
    return is_envpool or isinstance(thing, gymnasium.vector.VectorEnv)
