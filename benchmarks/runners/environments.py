"""The environments that have no Gymnasium id. Every library trains on these same classes."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class BusyCartPole(gym.Wrapper):
    """Burns 1 ms of processor time a step; time spent waiting for a core does not count."""

    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action: int) -> tuple:
        end = time.thread_time() + 1e-3
        while time.thread_time() < end:
            sum(range(200))
        return self.env.step(action)


class MaskedTaxi(gym.Wrapper):
    """Offers Taxi's mask through `action_masks()` too, where sb3-contrib looks for it."""

    def __init__(self) -> None:
        super().__init__(gym.make("Taxi-v4"))

    def reset(self, **kwargs: Any) -> tuple:
        obs, self.info = self.env.reset(**kwargs)
        return obs, self.info

    def step(self, action: int) -> tuple:
        *result, self.info = self.env.step(action)
        return *result, self.info

    def action_masks(self) -> np.ndarray:
        return self.info["action_mask"]


class TenKeyCartPole(gym.ObservationWrapper):
    """Repeats CartPole's observation under ten keys."""

    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.keys = [f"key{i}" for i in range(10)]
        self.observation_space = gym.spaces.Dict(dict.fromkeys(self.keys, self.env.observation_space))

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return dict.fromkeys(self.keys, observation)


class WidePendulum(gym.ObservationWrapper):
    """Repeats Pendulum's observation to make 1,000 numbers."""

    def __init__(self) -> None:
        super().__init__(gym.make("Pendulum-v1"))
        self.picks = np.arange(1000) % 3
        high = self.env.observation_space.high[self.picks]
        self.observation_space = gym.spaces.Box(-high, high)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self.picks]


CLASSES = {cls.__name__: cls for cls in (BusyCartPole, MaskedTaxi, TenKeyCartPole)}


def make(name: str) -> gym.Env:
    """One copy for a peer, in its cheapest form."""
    if name in CLASSES:
        return CLASSES[name]()
    if name.startswith("ALE/"):
        # Grey screens from the emulator spare the colour frames that SB3's own wrappers fetch and convert.
        env = gym.make(f"ale_py:{name}", frameskip=1, obs_type="grayscale", disable_env_checker=True)
        return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)
    return gym.make(name, disable_env_checker=True)
