"""Environments written in JAX, which are compiled together with the training loop."""

import abc
import contextlib
from typing import Any, ClassVar

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from matinee import compiler
from matinee.errors import EnvError, InputError


class CompiledEnv(abc.ABC):
    """One copy of an environment, as pure functions of a state. Matinee batches, resets and limits it."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, key: PRNGKeyArray) -> Any:
        """The first state of an episode: any pytree of arrays."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, key: PRNGKeyArray) -> tuple[Any, Any, Any]:
        """The next state, the reward, and whether the episode has terminated."""

    def observe(self, state: Any) -> Any:
        """What the agent sees of a state. By default, all of it."""
        return state

    def action_mask(self, state: Any) -> Array | None:
        """Which discrete options are legal, as one flat array. None if all always are."""
        return None


class AsGymnasium(gymnasium.Env):
    """A compiled environment behind Gymnasium's interface, for whatever takes one step at a time."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(self, env: CompiledEnv) -> None:
        self.env = env
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise InputError(f"{type(env).__name__} has no {name}: set one in its class or __init__.")
            setattr(self, name, getattr(env, name))
        self._begin, self._advance = compiler.jit(self._pure_reset), compiler.jit(self._pure_step)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._key, self._t = compiler.put(self.np_random.integers(2**32, size=2, dtype=np.uint32)), 0
        self._state, shown = self._begin(self._key)
        return compiler.fetch(shown)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._t += 1
        self._state, outcome = self._advance(self._state, action, self._key, self._t)
        (obs, info), reward, terminated = compiler.fetch(outcome)
        return obs, reward.item(), bool(terminated), self._t == self.env.max_episode_steps, info

    def is_masked(self) -> bool:
        return "action_mask" in jax.eval_shape(self._pure_reset, np.zeros(2, np.uint32))[1][1]

    def _pure_reset(self, bits: Array) -> tuple[Any, Any]:
        state = first_state(self.env, compiler.as_key(bits))
        return state, self._show(state)

    def _pure_step(self, state: Any, action: Any, bits: Array, t: Array) -> tuple[Any, Any]:
        state, reward, terminated = next_state(self.env, state, action, compiler.as_key(bits, minor=t))
        return state, (self._show(state), reward, terminated)

    def _show(self, state: Any) -> tuple[Any, dict[str, Any]]:
        mask = self.env.action_mask(state)
        return self.env.observe(state), {} if mask is None else {"action_mask": mask}


def first_state(env: CompiledEnv, key: PRNGKeyArray) -> Any:
    """`env.reset`, with Python numbers made arrays of a definite type, as a compiled loop needs."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), env.reset(key))


def next_state(env: CompiledEnv, state: Any, action: Any, key: PRNGKeyArray) -> tuple[Any, Array, Array]:
    """`env.step`, with its results checked and given definite types."""
    result = env.step(state, action, key)
    if not isinstance(result, tuple) or len(result) != 3:
        raise EnvError(f"{type(env).__name__}.step must return (state, reward, terminated).")
    new, reward, terminated = jax.tree.map(jnp.asarray, result)
    with contextlib.suppress(ValueError):  # another structure is refused below
        new = jax.tree.map(_as_wide_as, state, new)
    before, after = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", s) for s in (state, new))
    if before != after:
        raise EnvError(
            f"{type(env).__name__}.step must keep the form of the state, {before}, but gave {after}."
        )
    if reward.size != 1 or terminated.size != 1:
        raise EnvError(f"{type(env).__name__}.step must return one reward and one terminated flag.")
    new = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), new)
    return new, reward.astype(jnp.float32).reshape(()), terminated.astype(bool).reshape(())


def _as_wide_as(old: Array, new: Array) -> Array:
    """In JAX's 64-bit mode, a step may widen or narrow a number without meaning to."""
    same_kind = any(
        all(jnp.issubdtype(x.dtype, kind) for x in (old, new)) for kind in (jnp.floating, jnp.integer)
    )
    return new.astype(old.dtype) if same_kind and 8 in (old.dtype.itemsize, new.dtype.itemsize) else new
