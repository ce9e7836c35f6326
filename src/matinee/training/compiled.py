"""Training on a compiled environment: collecting is a `lax.scan`, and many iterations fuse into one call."""

import copy
import dataclasses
import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from matinee import compiler
from matinee.envs.compiled import CompiledEnv, first_state, next_state
from matinee.envs.rows import misbehaved
from matinee.errors import InputError, unknown
from matinee.spaces.parts import Malformed
from matinee.training.limits import diverged, episode_too_long
from matinee.training.program import Acting, Program, State
from matinee.training.replay import Replay
from matinee.training.tally import Sums
from matinee.training.trainer import Trainer
from matinee.transition import Carry, Mask, Obs, Transition, where


class Envs(NamedTuple):
    """Where each copy is."""

    state: Any
    t: Int[Array, "env"]
    episode: Int[Array, "env"]
    bits: UInt32[Array, "env 2"]  # the copy's own; with `episode` and `t`, the source of its keys
    carry: Carry


class CompiledTrainer(Trainer):
    def __init__(self, program: Program, state: State, env: CompiledEnv, seed: int) -> None:
        super().__init__(program, state)
        self._use(copy.copy(env))
        stream = compiler.Stream.TRAINING_RESETS
        self._bits = compiler.put(
            np.stack([compiler.entropy(seed, stream, i, self.steps) for i in range(program.copies)])
        )
        self._episodes = np.zeros(program.copies, np.int32)
        self.envs: Envs | None = None  # made at the first step, after any `set_env_attr`
        self._iteration_steps = program.copies * program.rollout_steps
        self.report_every = max(self.report_every, 8 * self._iteration_steps)
        self._steps_per_second = 0.0

    def advance(self, until: int, seconds: float) -> None:
        envs = self.envs or self.begin()
        # The length of a call changes no result, as every key comes from the seed and the iteration.
        until = min(until, self.steps + max(1, int(self._steps_per_second * seconds)))
        start, before = time.perf_counter(), self.steps
        with self.shield:
            result = self._run(self._packed, self.replay, self.sums, envs, np.int32(until))
            self._packed, self.replay, self.sums, self.envs, status = result
            self.steps, kind, number, step = np.asarray(status).tolist()
        self._steps_per_second = (self.steps - before) / (time.perf_counter() - start)
        if kind >= 0:
            self._episodes, self.envs = np.array(result[3].episode) + 1, None
            raise _errors(self.program)[kind](number, step)

    def begin(self) -> Envs:
        """Every copy at the start of an episode."""
        return self._begin(self._bits, self._episodes)

    def call_env(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        env = self._copy_having(name)
        if not callable(member := getattr(env, name)):
            return [member] * self.program.copies
        result = member(*args, **kwargs)
        self._use(env)  # the call may have changed it
        return [result] * self.program.copies

    def set_env_attr(self, name: str, value: Any) -> None:
        env = self._copy_having(name)
        object.__setattr__(env, name, value)
        self._use(env)

    def _copy_having(self, name: str) -> CompiledEnv:
        if not hasattr(self.env, name):
            raise unknown("environment attribute", name, dir(self.env))
        return copy.copy(self.env)

    def _use(self, env: CompiledEnv) -> None:
        """Its attributes become constants of the compiled code, so each change compiles anew."""
        self.env = env
        shared = _is_a_value(env)
        jit = (
            self.program.compiled
            if shared
            else lambda f, *fixed, **options: compiler.jit(
                functools.partial(f, self.program, *fixed), **options
            )
        )
        self._begin, self._run = jit(_begin, env), jit(_run, env, donate_argnums=(0, 1, 2, 3))


def _is_a_value(env: Any) -> bool:
    """Whether equal environments are sure to behave alike, so that agents can share their compiled code."""
    fields = {field.name for field in dataclasses.fields(env)} if dataclasses.is_dataclass(env) else None
    frozen = "__dataclass_params__" in vars(type(env)) and env.__dataclass_params__.frozen
    return (
        frozen
        and fields == set(vars(env))
        and all(isinstance(x, int | float | str | None) for x in vars(env).values())
    )


def rollout_length(program: Program, env: CompiledEnv) -> int:
    """For whole episodes, there must be room for one that begins at the rollout's last regular step."""
    if not program.longest_episode:
        return program.rollout_steps
    if not env.max_episode_steps:
        raise InputError(
            f"This method waits for whole episodes, so {type(env).__name__} needs a max_episode_steps."
        )
    return program.rollout_steps + min(env.max_episode_steps, program.longest_episode) - 1


def _begin(program: Program, env: CompiledEnv, bits: Array, episode: Array) -> Envs:
    state = jax.vmap(lambda bits, episode: first_state(env, compiler.as_key(bits, episode)))(bits, episode)
    return Envs(
        state, jnp.zeros_like(episode), episode, bits, jnp.zeros((len(bits), program.carry_size), jnp.float32)
    )


def _look(program: Program, env: CompiledEnv, state: Any) -> tuple[Obs, Mask]:
    observations, masks = program.spaces.observations, program.spaces.masks
    obs, mask, parts = env.observe(state), env.action_mask(state), []
    for part, dtype in zip(observations.parts, observations.dtypes, strict=True):
        array = jnp.asarray(part.find(obs), dtype)
        if array.shape != part.shape and not array.size == part.size == 1:
            raise Malformed(
                f"{type(env).__name__}'s {part.name} has shape {array.shape}, but its space has {part.shape}."
            )
        parts.append(array.reshape(part.shape))
    if mask is not None and jnp.size(mask) != masks.size:
        raise Malformed(f"{type(env).__name__}'s action mask has {jnp.size(mask)} entries, not {masks.size}.")
    table = (
        jnp.ravel(mask).astype(bool)[masks.order] & masks.options
        if program.spaces.masked and mask is not None
        else None
    )
    return observations.treedef.unflatten(parts), table


def collect(program: Program, env: CompiledEnv, acting: Acting, envs: Envs) -> tuple[Envs, Transition]:
    look, actions = jax.vmap(functools.partial(_look, program, env)), program.spaces.actions

    def step_one(state: Any, parts: list[Array], *place: Array) -> tuple[Any, Array, Array]:
        dtypes = (jax.dtypes.canonicalize_dtype(part.space.dtype) for part in actions.parts)
        return next_state(
            env, state, actions.treedef.unflatten(map(jnp.asarray, parts, dtypes)), compiler.as_key(*place)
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
            next_mask |= (
                done[:, None, None]
                & ~next_mask.any(axis=-1, keepdims=True)
                & program.spaces.masks.options[None]
            )
        after = Envs(state, envs.t + 1, envs.episode, envs.bits, chosen.carry)
        after = jax.lax.cond(
            done.any(),
            lambda: where(done, _begin(program, env, envs.bits, envs.episode + 1), after),
            lambda: after,
        )
        if program.longest_episode:
            valid = (index < program.rollout_steps) | (envs.t > 0)
            after, reward = where(valid, after, envs), jnp.where(valid, reward, 0)
        record = obs, chosen.action, reward, next_obs, terminated, truncated, envs.t, valid, mask, next_mask
        return after, Transition(*record, envs.carry, chosen.extras, reward_scale=None)

    envs, rollout = jax.lax.scan(step, envs, jnp.arange(rollout_length(program, env)))
    return envs, rollout._replace(reward_scale=1.0)


def _run(
    program: Program,
    env: CompiledEnv,
    packed: list[Array],
    replay: Replay | None,
    sums: Sums,
    envs: Envs,
    until: Array,
) -> tuple[list[Array], Replay | None, Sums, Envs, Array]:
    def iterate(carried: Any) -> Any:
        run, envs, _ = carried
        envs, rollout = collect(program, env, program.acting(run[0]), envs)
        fault = _first_fault(program, rollout)
        # A loop of one or no turns, as `cond` would copy the replay buffer.
        run = jax.lax.fori_loop(
            0,
            (fault[0] < 0).astype(jnp.int32),
            lambda _, run: program.iterate(run[0], run[1], run[2], rollout),
            run,
        )
        return run, envs, fault

    start = (program.state_layout.unpack(packed), replay, sums), envs, jnp.full(3, -1, jnp.int32)
    (state, replay, sums), envs, fault = jax.lax.while_loop(
        lambda c: (c[0][0].steps < until) & (c[2][0] < 0), iterate, start
    )
    return program.state_layout.pack(state), replay, sums, envs, jnp.concatenate([state.steps[None], fault])


def _first_fault(program: Program, rollout: Transition) -> Int[Array, "3"]:
    """The earliest fault's place in `_errors` (−1 if there is none), its copy, and its step's `t`."""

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

    flags = (
        jnp.stack(
            [
                *faults_of(rollout.obs, rollout.mask),
                anywhere(~jnp.isfinite(rollout.action.continuous)),
                *faults_of(rollout.next_obs, rollout.next_mask),
                ~jnp.isfinite(rollout.reward),
                ~rollout.done & (rollout.t + 1 >= (program.longest_episode or 2**31 - 1)),
            ],
            axis=-1,
        )
        & rollout.valid[..., None]
    )

    def locate() -> Array:
        row, number, kind = jnp.unravel_index(flags.argmax(), flags.shape)
        return jnp.stack([kind, number, rollout.t[row, number]]).astype(jnp.int32)

    return jax.lax.cond(flags.any(), locate, lambda: jnp.full(3, -1, jnp.int32))


def _errors(program: Program) -> list[Any]:
    """For each kind of fault, a function from its copy and step to the error."""

    def told(fault: str, later: int) -> Any:
        return lambda number, t: misbehaved(number, t + later, fault)

    seen = [
        f"{part.name} is NaN, infinite or outside its space" for part in program.spaces.observations.parts
    ]
    seen.append("the action mask is all false, so no action is legal")
    return [
        *(told(fault, 0) for fault in seen),
        lambda *_: diverged(),
        *(told(fault, 1) for fault in [*seen, "the reward is NaN or infinite"]),
        lambda number, _: episode_too_long(number, program.longest_episode or 0),
    ]
