"""Training on a compiled environment: many iterations fuse into one call."""

import copy
import dataclasses
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from matinee import compiler
from matinee.envs.compiled import CompiledEnv
from matinee.errors import unknown
from matinee.training.compiled_collector import Envs, begin, collect, fault_errors, first_fault
from matinee.training.program import Program, State
from matinee.training.replay import Replay
from matinee.training.tally import Sums
from matinee.training.trainer import Trainer


class CompiledTrainer(Trainer):
    def __init__(self, program: Program, state: State, env: CompiledEnv, seed: int) -> None:
        super().__init__(program, state)
        self._use(copy.copy(env), shared=_is_a_value(env))
        stream = compiler.Stream.TRAINING_RESETS
        self.bits = compiler.put(
            np.stack([compiler.entropy(seed, stream, i, self.steps) for i in range(program.copies)])
        )
        self.episodes = np.zeros(program.copies, np.int32)  # with `bits`, what `begin` starts from
        self.envs: Envs | None = None  # made at the first step, after any `set_env_attr`
        self.report_every = max(self.report_every, 8 * program.copies * program.rollout_steps)
        self._steps_per_second = 0.0

    def advance(self, until: int, seconds: float) -> None:
        envs = self.envs or self.begin()
        # The length of a call changes no result, as every key comes from the seed and the iteration.
        until = min(until, self.steps + max(1, int(self._steps_per_second * seconds)))
        until = self.steps + 1 if self.program.updates_at_once else until
        start, before = time.perf_counter(), self.steps
        with self.shield:
            result = self._run(self._packed, self.replay, self.sums, envs, np.int32(until))
            self._packed, self.replay, self.sums, self.envs, status = result
            self.steps, kind, number, step = np.asarray(status).tolist()
            self._note_round()
        self.finish_round()
        self._steps_per_second = (self.steps - before) / (time.perf_counter() - start)
        if kind >= 0:
            self.episodes, self.envs = np.array(result[3].episode) + 1, None
            raise fault_errors(self.program)[kind](number, step)

    def begin(self) -> Envs:
        """Every copy at the start of an episode."""
        return self._begin(self.bits, self.episodes)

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

    def _use(self, env: CompiledEnv, shared: bool = False) -> None:
        """Its attributes become constants of the compiled code, so each change compiles anew."""

        def private(function: Any, *fixed: Any, **options: Any) -> Any:
            return compiler.jit(functools.partial(function, self.program, *fixed), **options)

        self.env, jit = env, self.program.compiled if shared else private
        self._begin, self._run = jit(begin, env), jit(_run, env, donate_argnums=(0, 1, 2, 3))


def _is_a_value(env: Any) -> bool:
    """Whether equal environments are sure to behave alike, so that agents can share their compiled code."""
    fields = {field.name for field in dataclasses.fields(env)} if dataclasses.is_dataclass(env) else None
    frozen = "__dataclass_params__" in vars(type(env)) and env.__dataclass_params__.frozen
    if not frozen or fields != set(vars(env)):
        return False
    return all(isinstance(x, int | float | str | None) for x in vars(env).values())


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
        fault = first_fault(program, rollout)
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
