"""Frame stacking."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from matinee.spaces.observations import Observations
from matinee.spaces.parts import without_text


class FrameStack(gymnasium.Wrapper):
    """The latest `frames` observations along a new first axis. An episode's first one fills the stack.

    Gymnasium's own keeps references, so it stacks one frame over and over if an environment reuses its array.
    """

    def __init__(self, env: gymnasium.Env, frames: int) -> None:
        super().__init__(env)
        space, self.text_left_out = without_text(env.observation_space)
        self.frames, self._single = frames, Observations(space)
        self.observation_space = batch_space(space, frames)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._stacks = [np.repeat(frame, self.frames, axis=0) for frame in self._read(obs)]
        return self._single.treedef.unflatten(self._stacks), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        pairs = zip(self._stacks, self._read(obs), strict=True)
        self._stacks = [np.concatenate([stack[1:], frame]) for stack, frame in pairs]
        return self._single.treedef.unflatten(self._stacks), reward, terminated, truncated, info

    def _read(self, obs: Any) -> list[np.ndarray]:
        return [array[None] for array in self._single.read(obs)]


def stacked_frames(env: Any) -> int:
    """How many frames each observation stacks, if replay can rebuild the stacks from single ones. Else 1."""
    if isinstance(env, gymnasium.wrappers.FrameStackObservation) and env.padding_type == "reset":
        return env.stack_size
    return env.frames if isinstance(env, FrameStack) else 1
