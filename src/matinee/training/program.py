"""One iteration of training, as pure functions. Every way of running an algorithm compiles these."""

import functools
import gc
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from matinee import compiler
from matinee.algorithms.base import Algorithm
from matinee.algorithms.off_policy import OffPolicy
from matinee.algorithms.on_policy import OnPolicy
from matinee.errors import InputError
from matinee.machine import return_free_memory
from matinee.networks.distributions import Categorical
from matinee.packing import Layout, as_state
from matinee.spaces import Spaces
from matinee.spaces.parts import Part
from matinee.training.normalizer import Normalizer
from matinee.training.replay import Replay, Ring
from matinee.training.tally import Running, Sums, Tally
from matinee.transition import Action, Carry, Mask, Obs, Transition, in_types_of, where

# The policy's weights times the rows that are learned from in one compiled call, which Ctrl-C cannot stop.
# This is about half a second. However small an update is, it costs as much as the second number.
_LONGEST_CALL, _SHORTEST_UPDATE = 4e9, 4e5
_MOST_PROGRAMS = 3  # whose compiled code is kept for later agents, at 20 to 40 MB each


class Weights(NamedTuple):
    """All that an agent has learned."""

    learner: Any  # the algorithm's state
    normalizer: Normalizer


class State(NamedTuple):
    weights: Weights
    running: Running
    bits: UInt32[Array, "2"]  # with `iteration`, the source of every random key
    iteration: Int[Array, ""]
    steps: Int[Array, ""]
    updates_from: Int[Array, ""]  # replay is left to fill until this many steps
    random_until: Int[Array, ""]  # and actions are uniform until this many
    updates_owed: Int[Array, ""]  # of a long round, which is made a few updates at a time


class Acting(NamedTuple):
    """All that collecting one rollout needs."""

    policy: Any
    normalizer: Normalizer
    bits: UInt32[Array, "2"]
    at_random: Float[Array, ""]


class Chosen(NamedTuple):
    env_action: list[Array]  # the parts of the action, in the environment's units
    action: Action
    extras: Any
    carry: Carry


_recent: dict[tuple[Algorithm, Spaces], Program] = {}
_lock = threading.RLock()


class Program:
    """An algorithm on some spaces. It holds no weights, so agents that differ only by seed share one."""

    def __init__(self, algorithm: Algorithm, spaces: Spaces) -> None:
        if not isinstance(algorithm, OnPolicy | OffPolicy):
            raise InputError(f"{type(algorithm).__name__} must subclass OnPolicy or OffPolicy.")
        self.algorithm, self.spaces, self.copies = algorithm, spaces, algorithm.n_envs
        steps = algorithm.n_steps if isinstance(algorithm, OnPolicy) else algorithm.train_freq
        assert steps, "these settings need fitted_to(spaces) first"
        self.rollout_steps = steps
        self.longest_episode = algorithm.longest_episode if isinstance(algorithm, OnPolicy) else None
        self.carry_size = algorithm.carry_size(spaces)
        self.tally = Tally()
        self._compiled: dict[Any, Any] = {}
        self._init = compiler.jit(self._fresh_weights)

    @staticmethod
    def of(algorithm: Algorithm, spaces: Spaces) -> Program:
        """A recent program if there is one. Older ones drop their compiled code, unless a trainer has it."""
        with _lock:
            key = algorithm, spaces
            program = _recent[key] = _recent.pop(key) if key in _recent else Program(algorithm, spaces)
            if len(_recent) > _MOST_PROGRAMS:
                _recent.pop(next(iter(_recent)))._forget()
            return program

    def _forget(self) -> None:
        self._compiled, self._init = {}, compiler.jit(functools.partial(Program._fresh_weights, self))
        gc.collect()  # compiled code lies in cycles, and holds far more memory than the collector can see
        return_free_memory()

    def compiled(self, function: Callable[..., Any], *fixed: Any, **options: Any) -> Any:
        """`function(self, *fixed, ...)`, compiled once for all who share this program."""
        if (key := (function, *fixed)) not in self._compiled:
            self._compiled[key] = compiler.jit(functools.partial(function, self, *fixed), **options)
        return self._compiled[key]

    def start_compiling_weights(self) -> None:
        compiler.start_compiling(self._init, compiler.put(np.zeros(2, np.uint32)))

    def fresh_weights(self, seed: int) -> Weights:
        return compiler.fetch(self._init(compiler.put(compiler.entropy(seed, compiler.Stream.WEIGHTS))))

    def first_state(self, weights: Weights, seed: int, steps: int, random_until: int) -> State:
        """In NumPy. Replay starts empty. An agent that has warmed up waits a fifth as long to fill it."""
        starts = getattr(self.algorithm, "learning_starts", 0)
        updates_from = max(starts, steps + starts // 5)
        bits = compiler.entropy(seed, compiler.Stream.TRAINING, steps)
        counters: Any = map(np.int32, (0, steps, updates_from, random_until, 0))
        return State(weights, Running.start(self.copies), bits, *counters)  # type: ignore[arg-type]

    def acting(self, state: State) -> Acting:
        bits = jax.random.key_data(compiler.as_key(state.bits, state.iteration))
        at_random = (state.steps < state.random_until).astype(jnp.float32)
        return Acting(state.weights.learner.policy, state.weights.normalizer, bits, at_random)

    def update_key(self, state: State, index: Any = 0) -> PRNGKeyArray:
        """An iteration's keys are numbered upwards from 0 for acting, and downwards from −1 for updating."""
        return compiler.as_key(state.bits, state.iteration, -1 - index)

    def choose(self, acting: Acting, carry: Carry, obs: Obs, mask: Mask, t: Array, index: Array) -> Chosen:
        """What every copy does at step `index` of a rollout."""
        key = compiler.as_key(acting.bits, minor=index)
        carry = where(t == 0, jnp.zeros_like(carry), carry)
        action, carry, extras = self.algorithm.act(
            acting.policy, carry, acting.normalizer.standardize(obs, self.spaces), mask, key, False
        )
        if isinstance(self.algorithm, OffPolicy):
            action = where(acting.at_random > 0, self._uniform(key, action, mask), action)
        action = in_types_of(self.spaces.actions.example(), action)
        return Chosen(self.spaces.actions.to_env(action, self.algorithm.squashed), action, extras, carry)

    def iterate(
        self, state: State, replay: Replay | None, sums: Sums, rollout: Transition
    ) -> tuple[State, Replay | None, Sums]:
        """Store one raw `[time, env]` rollout, and learn. A long round is left to `catch_up`."""
        before = state
        state, sums, rollout = self.observe(state, sums, rollout)
        if replay is None:
            learner, sums = self._update(state, before, state.weights.learner, sums, rollout, 0)
            return state._replace(weights=state.weights._replace(learner=learner)), replay, sums
        replay = self.ring.add(replay, rollout)
        updates = self.ring.algorithm.updates_after(rollout.valid.sum(dtype=jnp.int32))
        updates *= (state.steps > state.updates_from).astype(jnp.int32)
        if self.updates_at_once:
            return state._replace(updates_owed=updates), replay, sums
        state, sums = self._replay(state, before, replay, sums, 0, updates)
        return state, replay, sums

    def catch_up(self, state: State, replay: Replay, sums: Sums) -> tuple[State, Sums]:
        """Some of the updates that are owed."""
        left = jnp.maximum(state.updates_owed - self.updates_at_once, 0)
        before = state._replace(iteration=state.iteration - 1)
        state, sums = self._replay(state, before, replay, sums, left, state.updates_owed)
        return state._replace(updates_owed=left), sums

    @functools.cached_property
    def updates_at_once(self) -> int:
        """How many updates one compiled call makes, if a whole round would take too long. Otherwise 0."""
        if not isinstance(algorithm := self.algorithm, OffPolicy):
            return 0
        weights = sum(leaf.size for leaf in jax.tree.leaves(self.weight_shapes.learner.policy))
        most = max(1, int(_LONGEST_CALL / max(weights * algorithm.batch_size, _SHORTEST_UPDATE)))
        return most if algorithm.updates_after(self.rollout_steps * self.copies) > most else 0

    def _replay(
        self, state: State, before: State, replay: Replay, sums: Sums, start: Any, stop: Array
    ) -> tuple[State, Sums]:
        def replay_once(index: Array, carried: tuple[Any, Sums]) -> tuple[Any, Sums]:
            batch = self.ring.sample(replay, self.update_key(before, 2 * index))
            return self._update(state, before, *carried, batch, 2 * index + 1)

        learner, sums = jax.lax.fori_loop(jnp.int32(start), stop, replay_once, (state.weights.learner, sums))
        return state._replace(weights=state.weights._replace(learner=learner)), sums

    def _update(
        self, state: State, before: State, learner: Any, sums: Sums, batch: Transition, index: Any
    ) -> tuple[Any, Sums]:
        """The normaliser has seen the rollout, while schedules and keys go by the state `before` it."""
        batch, key = state.weights.normalizer.apply(batch, self.spaces), self.update_key(before, index)
        updated, metrics = self.algorithm.at(before.steps).update(learner, batch, key)
        return in_types_of(learner, updated), self.tally.add_metrics(sums, metrics)

    def observe(self, state: State, sums: Sums, rollout: Transition) -> tuple[State, Sums, Transition]:
        """Count a rollout's steps and episodes, and fold it into the normaliser.

        That comes before the update, so that even the first update sees numbers near 1, and the weights
        are always fitted to the statistics that they will act with.
        """
        true_reward = rollout.reward
        if self.algorithm.clip_rewards:
            rollout = rollout._replace(reward=jnp.sign(true_reward))
        normalizer = state.weights.normalizer.observe(rollout.obs, rollout.valid, self.spaces)
        running = state.running
        if scale := normalizer.rewards:
            normalizer = normalizer._replace(
                rewards=(scale := scale.note_rewards(rollout.reward, rollout.valid))
            )
            running = running._replace(discounted=jnp.where(scale.count > 0, running.discounted, 0))
        capped = rollout._replace(reward=normalizer.capped(rollout.reward))
        running, each = running.follow(capped, true_reward, self.algorithm.gamma)
        normalizer = normalizer._replace(rewards=scale and scale.observe(each.discounted, rollout.valid))
        normalizer, running = in_types_of((state.weights.normalizer, state.running), (normalizer, running))
        state = state._replace(
            weights=state.weights._replace(normalizer=normalizer),
            running=running,
            iteration=state.iteration + 1,
            steps=state.steps + rollout.valid.sum(dtype=jnp.int32),
        )
        return state, self.tally.add_episodes(sums, rollout, each.total), rollout

    @functools.cached_property
    def actor_parts(self) -> list[Part]:
        """The parts of an observation that are not for the critic alone."""
        hidden = self.algorithm.critic_keys
        return [
            part
            for part in self.spaces.observations.given.parts
            if not (part.path and part.path[0] in hidden)
        ]

    @functools.cached_property
    def weight_shapes(self) -> Weights:
        return self._init.eval_shape(np.zeros(2, np.uint32))

    @functools.cached_property
    def state_layout(self) -> Layout[State]:
        return Layout.of(self.first_state(self.weight_shapes, 0, 0, 0), as_state)

    @functools.cached_property
    def acting_layout(self) -> Layout[Acting]:
        return Layout.of(self._acting_shapes, as_state)

    @functools.cached_property
    def chosen_shapes(self) -> Chosen:
        """For one copy."""
        one = (
            np.zeros(self.carry_size, np.float32),
            self.spaces.observations.example(),
            self.spaces.example_mask(),
            np.int32(0),
        )
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), one)
        chosen = jax.eval_shape(self.choose, self._acting_shapes, *batch, np.int32(0))
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), chosen)

    @functools.cached_property
    def ring(self) -> Ring:
        assert isinstance(self.algorithm, OffPolicy)
        return Ring(self.algorithm, self.spaces, self.chosen_shapes.extras)

    @property
    def _acting_shapes(self) -> Acting:
        learner, normalizer = self.weight_shapes
        return Acting(learner.policy, normalizer, np.zeros(2, np.uint32), np.float32(0))  # type: ignore[arg-type]

    def _fresh_weights(self, bits: Array) -> Weights:
        return Weights(
            self.algorithm.init(compiler.as_key(bits), self.spaces),
            Normalizer.start(self.algorithm, self.spaces),
        )

    def _uniform(self, key: PRNGKeyArray, like: Action, mask: Mask) -> Action:
        choice_key, dim_key = (
            jax.random.split(key) if like.discrete.size and like.continuous.size else (key, key)
        )
        logits = jnp.zeros((len(like.discrete), *self.spaces.masks.options.shape))
        discrete = Categorical(logits, self.spaces.actions.counts, mask).sample(choice_key)
        return Action(discrete, jax.random.uniform(dim_key, like.continuous.shape, jnp.float32, -1, 1))
