"""One iteration of training, as pure functions. Every way of running an algorithm compiles these."""

import functools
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
from matinee.networks.distributions import Categorical
from matinee.packing import Layout, as_state
from matinee.spaces import Spaces
from matinee.spaces.parts import Part
from matinee.training.normalizer import Normalizer
from matinee.training.replay import Replay, Ring
from matinee.training.tally import Running, Sums, Tally
from matinee.transition import Action, Carry, Mask, Obs, Transition, where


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
    @functools.lru_cache(maxsize=16)
    def of(algorithm: Algorithm, spaces: Spaces) -> Program:
        return Program(algorithm, spaces)

    def compiled(self, function: Callable[..., Any], *fixed: Any, **options: Any) -> Any:
        """`function(self, *fixed, ...)`, compiled once for all who share this program."""
        if (key := (function, *fixed)) not in self._compiled:
            self._compiled[key] = compiler.jit(functools.partial(function, self, *fixed), **options)
        return self._compiled[key]

    def start_compiling_weights(self) -> None:
        compiler.start_compiling(self._init, compiler.put(np.zeros(2, np.uint32)))

    def fresh_weights(self, seed: int) -> Weights:
        return compiler.fetch(self._init(compiler.put(compiler.entropy(seed, compiler.Stream.WEIGHTS))))

    def first_state(self, weights: Weights, seed: int, steps: int, *, trained: bool) -> State:
        """In NumPy. Replay starts empty, and a `trained` policy fills it better than random actions would."""
        updates_from = np.int32(min(steps + getattr(self.algorithm, "learning_starts", 0), 2**31 - 1))
        bits = compiler.entropy(seed, compiler.Stream.TRAINING, steps)
        counters: Any = np.int32(0), np.int32(steps), updates_from, np.int32(0) if trained else updates_from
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
            acting.policy, carry, acting.normalizer.standardize(obs), mask, key, False
        )
        if isinstance(self.algorithm, OffPolicy):
            action = where(acting.at_random > 0, self._uniform(key, action, mask), action)
        return Chosen(self.spaces.actions.to_env(action, self.algorithm.squashed), action, extras, carry)

    def iterate(
        self, state: State, replay: Replay | None, sums: Sums, rollout: Transition
    ) -> tuple[State, Replay | None, Sums]:
        """Store one raw `[time, env]` rollout, and learn."""
        algorithm, key = self.algorithm.at(state.steps), functools.partial(self.update_key, state)
        state, sums, rollout = self.observe(state, sums, rollout)
        learner, normalizer = state.weights

        def update(learner: Any, sums: Sums, batch: Transition, key: PRNGKeyArray) -> tuple[Any, Sums]:
            learner, metrics = algorithm.update(learner, normalizer.apply(batch), key)
            return learner, self.tally.add_metrics(sums, metrics)

        if replay is None:
            learner, sums = update(learner, sums, rollout, key())
        else:
            filled = replay = self.ring.add(replay, rollout)

            def replay_once(index: Array, carried: tuple[Any, Sums]) -> tuple[Any, Sums]:
                return update(*carried, self.ring.sample(filled, key(2 * index)), key(2 * index + 1))

            updates = self.ring.algorithm.updates_after(rollout.valid.sum()) * (
                state.steps > state.updates_from
            )
            learner, sums = jax.lax.fori_loop(0, updates, replay_once, (learner, sums))
        return state._replace(weights=Weights(learner, normalizer)), replay, sums

    def observe(self, state: State, sums: Sums, rollout: Transition) -> tuple[State, Sums, Transition]:
        """Count a rollout's steps and episodes, and fold it into the normaliser.

        That comes before the update, so that even the first update sees numbers near 1, and the weights
        are always fitted to the statistics that they will act with.
        """
        true_reward = rollout.reward
        if self.algorithm.clip_rewards:
            rollout = rollout._replace(reward=jnp.sign(true_reward))
        running, each = state.running.follow(rollout, true_reward, self.algorithm.gamma)
        normalizer = state.weights.normalizer.observe(rollout.obs, each.discounted, rollout.valid)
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
        return [part for part in self.spaces.observations.parts if not (part.path and part.path[0] in hidden)]

    @functools.cached_property
    def weight_shapes(self) -> Weights:
        return self._init.eval_shape(np.zeros(2, np.uint32))

    @functools.cached_property
    def state_layout(self) -> Layout[State]:
        return Layout.of(self.first_state(self.weight_shapes, 0, 0, trained=False), as_state)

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
