"""The half of an agent that answers questions about observations."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array

from matinee.compiler import Stream, entropy
from matinee.errors import InputError
from matinee.spaces import MASK_KEY
from matinee.spaces.parts import numbers
from matinee.trainee import Trainee
from matinee.training.inference import Inputs, read_inputs


class Policy:
    """Takes raw observations and answers in the environment's units. Asking never changes training."""

    def __init__(self, trainee: Trainee) -> None:
        self.trainee = trainee  # for the package's own code: it may change in any release
        self._bits, self._draws = entropy(trainee.seed, Stream.ACTING), itertools.count()

    def act(self, obs: Any, mask: Any = None, deterministic: bool = True) -> Any:
        """An action for one observation: the most likely one, or a sample."""
        if self.trainee.program.algorithm.has_memory:
            raise InputError("This agent has memory, so call predict(obs, state, episode_start), not act.")
        parts, _ = self.trainee.inference.act(self._read(obs, mask), self._random_bits(deterministic))
        return self.trainee.program.spaces.actions.members(parts)[0]

    def predict(
        self,
        observation: Any,
        state: np.ndarray | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        """Stable-Baselines3's call: the action and the next `state`, for one observation or a batch."""
        spaces, batch = self.trainee.program.spaces, self._batch_size(observation)
        inputs = self._read(observation, action_masks, batch, state, episode_start)
        deterministic = deterministic or self.trainee.program.algorithm.deterministic_policy
        parts, carry = self.trainee.inference.act(inputs, self._random_bits(deterministic))
        actions, state = spaces.actions.members(parts), None if carry is None else np.array(carry)
        if batch is None:
            return actions[0], state
        if not isinstance(actions, np.ndarray):
            actions = concatenate(
                spaces.action_space, actions, create_empty_array(spaces.action_space, batch)
            )
        return actions, state

    def distribution(self, obs: Any, mask: Any = None, *, state: np.ndarray | None = None) -> Any:
        """Probabilities of discrete actions, `mean` and `std` of continuous ones, nested like the space."""
        return self.trainee.inference.distribution(self._read(obs, mask, state=state))

    def value(
        self, obs: Any, action: Any = None, *, mask: Any = None, state: np.ndarray | None = None
    ) -> float:
        """V(s), or Q(s, a), in reward units. DDPG and TD3 give Q(s, μ(s)), SAC the soft value."""
        algorithm, spaces = self.trainee.program.algorithm, self.trainee.program.spaces
        averages_actions = action is None and "v" not in getattr(algorithm, "critics", "")
        if mask is None and spaces.masked and not averages_actions:
            mask = np.ones(spaces.masks.size, bool)
        action = None if action is None else spaces.actions.from_env(action, algorithm.squashed)
        return self.trainee.inference.value(self._read(obs, mask, state=state, for_critic=True), action)

    def _read(
        self,
        obs: Any,
        mask: Any,
        batch: int | None = None,
        state: Any = None,
        starts: Any = None,
        for_critic: bool = False,
    ) -> Inputs:
        program = self.trainee.program
        spaces, hidden = program.spaces, program.algorithm.critic_keys
        if mask is None and spaces.mask_in_obs and isinstance(obs, Mapping) and MASK_KEY in obs:
            mask = spaces.observed_mask(obs, batch)
        if mask is None and spaces.masked:
            raise InputError(
                "This agent was trained with action masks, so it needs the mask of each observation."
            )
        if hidden and not for_critic and isinstance(obs, Mapping):  # the actor does not look at these
            obs = {key: _placeholder(spaces.observation_space[key], batch) for key in hidden} | dict(obs)  # type: ignore[index]
        inputs = read_inputs(spaces, obs, mask, batch)
        if state is None or not program.carry_size:
            return inputs
        carry, shape = np.asarray(state, np.float32), (batch or 1, program.carry_size)
        if carry.shape != shape:
            raise InputError(
                f"state must be what predict last returned, of shape {shape}, not {carry.shape}."
            )
        if starts is None:
            return inputs._replace(carry=carry)
        if np.size(starts) not in (1, len(carry)):
            raise InputError(f"episode_start has {np.size(starts)} flags for {len(carry)} observations.")
        return inputs._replace(carry=carry * ~np.asarray(starts, bool).reshape(-1, 1))

    def _batch_size(self, obs: Any) -> int | None:
        part = self.trainee.program.actor_parts[0]
        shape = numbers(part.find(obs), part.name).shape
        return shape[0] if len(shape) > len(part.shape) else None

    def _random_bits(self, deterministic: bool) -> np.ndarray | None:
        return None if deterministic else self._bits ^ np.array(divmod(next(self._draws), 2**32), np.uint32)


def _placeholder(space: Any, batch: int | None) -> Any:
    """A well-formed value of a space."""
    if isinstance(space, Dict):
        return {key: _placeholder(inner, batch) for key, inner in space.items()}
    if isinstance(space, Tuple):
        return [_placeholder(inner, batch) for inner in space]
    return np.broadcast_to(getattr(space, "start", 0), (() if batch is None else (batch,)) + space.shape)
