"""Rollouts from a compiled environment, as a `lax.scan`, and the faults that one may hold."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, UInt32

from matinee import compiler
from matinee.envs.compiled import CompiledEnv, first_state, next_state
from matinee.envs.rows import misbehaved
from matinee.errors import InputError
from matinee.spaces.parts import Malformed
from matinee.training.limits import diverged, episode_too_long
from matinee.training.program import Acting, Program
from matinee.transition import Carry, Mask, Obs, Transition, where


class Envs(NamedTuple):
    """Where each copy is."""

    state: Any
    t: Int[Array, "env"]
    episode: Int[Array, "env"]
    bits: UInt32[Array, "env 2"]  # the copy's own; with `episode` and `t`, the source of its keys
    carry: Carry


def rollout_length(program: Program, env: CompiledEnv) -> int:
    """For whole episodes, there must be room for one that begins at the rollout's last regular step."""
    if not program.longest_episode:
        return program.rollout_steps
    if not env.max_episode_steps:
        raise InputError(
            f"This method waits for whole episodes, so {type(env).__name__} needs a max_episode_steps."
        )
    return program.rollout_steps + min(env.max_episode_steps, program.longest_episode) - 1


def begin(program: Program, env: CompiledEnv, bits: Array, episode: Array) -> Envs:
    state = jax.vmap(lambda bits, episode: first_state(env, compiler.as_key(bits, episode)))(bits, episode)
    return Envs(
        state, jnp.zeros_like(episode), episode, bits, jnp.zeros((len(bits), program.carry_size), jnp.float32)
    )


def _look(program: Program, env: CompiledEnv, state: Any) -> tuple[Obs, Mask]:
    spaces, obs, parts = program.spaces, env.observe(state), []
    given = spaces.observations.given
    for part, dtype in zip(given.parts, given.dtypes, strict=True):
        array = jnp.asarray(part.find(obs), dtype)
        if array.shape != part.shape and not array.size == part.size == 1:
            raise Malformed(
                f"{type(env).__name__}'s {part.name} has shape {array.shape}, but its space has {part.shape}."
            )
        parts.append(array.reshape(part.shape))
    for index in given.precise:  # of an agent that was made for another environment
        parts[index] = jnp.stack([parts[index], jnp.zeros_like(parts[index])], axis=-1)
    mask = spaces.observed_mask(obs) if spaces.mask_in_obs else env.action_mask(state)
    table = spaces.masks.trace(mask) if spaces.masked and mask is not None else None
    return spaces.observations.treedef.unflatten(spaces.observations.join(parts, jnp)), table


def collect(program: Program, env: CompiledEnv, acting: Acting, envs: Envs) -> tuple[Envs, Transition]:
    look, actions = jax.vmap(functools.partial(_look, program, env)), program.spaces.actions

    def step_one(state: Any, parts: list[Array], *place: Array) -> tuple[Any, Array, Array]:
        dtypes = (jax.dtypes.canonicalize_dtype(part.space.dtype) for part in actions.parts)
        return next_state(
            env,
            state,
            actions.treedef.unflatten(map(jnp.asarray, parts, dtypes, strict=True)),
            compiler.as_key(*place),
        )

    def step(envs: Envs, index: Array) -> tuple[Envs, Transition]:
        obs, mask = look(envs.state)
        chosen = program.choose(acting, envs.carry, obs, mask, envs.t, index)
        state, reward, terminated = jax.vmap(step_one)(
            envs.state, chosen.env_action, envs.bits, envs.episode, envs.t + 1
        )
        next_obs, next_mask = look(state)
        truncated = envs.t + 1 >= (env.max_episode_steps or 2**31 - 1)
        done, valid = terminated | truncated, jnp.ones_like(terminated)
        if next_mask is not None:  # where an episode is over, it is no fault if nothing is legal
            excused = done[:, None, None] & ~next_mask.any(axis=-1, keepdims=True)
            next_mask |= excused & program.spaces.masks.options[None]
        after = Envs(state, envs.t + 1, envs.episode, envs.bits, chosen.carry)
        after = jax.lax.cond(
            done.any(),
            lambda: where(done, begin(program, env, envs.bits, envs.episode + 1), after),
            lambda: after,
        )
        if program.longest_episode:
            valid = (index < program.rollout_steps) | (envs.t > 0)
            after, reward = where(valid, after, envs), jnp.where(valid, reward, 0)
        record = obs, chosen.action, reward, next_obs, terminated, truncated, envs.t, valid, mask, next_mask
        return after, Transition(*record, envs.carry, chosen.extras, reward_scale=None)

    envs, rollout = jax.lax.scan(step, envs, jnp.arange(rollout_length(program, env), dtype=jnp.int32))
    return envs, rollout._replace(reward_scale=1.0)


def first_fault(program: Program, rollout: Transition) -> Int[Array, "3"]:
    """The earliest fault's place in `fault_errors` (−1 if there is none), its copy, and its step's `t`."""

    def anywhere(flags: Array) -> Array:
        return flags.any(axis=tuple(range(2, flags.ndim)))

    def faults_of(obs: Obs, mask: Mask) -> list[Array]:
        parts = zip(jax.tree.leaves(obs), program.spaces.observations.ranges, strict=True)
        outside = [
            (x < jnp.broadcast_to(r[0], x.shape)) | (x > jnp.broadcast_to(r[1], x.shape))
            if r
            else ~jnp.isfinite(x)
            for x, r in parts
        ]
        return [
            *map(anywhere, outside),
            jnp.zeros_like(rollout.valid) if mask is None else anywhere(~mask.any(axis=-1)),
        ]

    kinds = [
        *faults_of(rollout.obs, rollout.mask),
        anywhere(~jnp.isfinite(rollout.action.continuous)),
        *faults_of(rollout.next_obs, rollout.next_mask),
        ~jnp.isfinite(rollout.reward),
        ~rollout.done & (rollout.t + 1 >= (program.longest_episode or 2**31 - 1)),
    ]
    flags = jnp.stack(kinds, axis=-1) & rollout.valid[..., None]

    def locate() -> Array:
        row, number, kind = jnp.unravel_index(flags.argmax(), flags.shape)
        return jnp.stack([kind, number, rollout.t[row, number]]).astype(jnp.int32)

    return jax.lax.cond(flags.any(), locate, lambda: jnp.full(3, -1, jnp.int32))


def fault_errors(program: Program) -> list[Any]:
    """For each kind of fault, a function from its copy and step to the error."""

    def told(fault: str, later: int) -> Any:
        return lambda number, t: misbehaved(number, t + later, fault)

    parts, joined = program.spaces.observations.parts, program.spaces.joined is not None
    names = ["a part of the observation" if joined else part.name for part in parts]
    seen = [f"{name} is NaN, infinite or outside its space" for name in names]
    seen.append("the action mask is all false, so no action is legal")
    return [
        *(told(fault, 0) for fault in seen),
        lambda *_: diverged(program.algorithm),
        *(told(fault, 1) for fault in [*seen, "the reward is NaN or infinite"]),
        lambda number, _: episode_too_long(number, program.longest_episode or 0),
    ]
