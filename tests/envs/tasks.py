"""Tiny tasks, each of which needs one feature."""

import dataclasses

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from matinee.envs.twins import CartPole


class Lock(gym.Env):
    """Ten stages. At each, 3 of 200 moves are legal and one of those pays 1. Any other ends the episode."""

    observation_space = Discrete(11)
    action_space = Discrete(200)
    legal = np.random.default_rng(0).permutation(200)[:33].reshape(11, 3)

    def __init__(self, masks):
        self.masks = masks

    def reset(self, *, seed=None, options=None):
        self.stage = 0
        return 0, self.info()

    def step(self, action):
        right = bool(action == self.legal[self.stage, 0])
        self.stage += right
        return self.stage, float(right), not right or self.stage == 10, False, self.info()

    def info(self):
        return {"action_mask": np.bincount(self.legal[self.stage], minlength=200)} if self.masks else {}


@dataclasses.dataclass(frozen=True)
class CartPoleWithoutVelocities(CartPole):
    observation_space = Box(-5, 5, (2,))

    def observe(self, state):
        return state[::2]


class Drift(gym.Env):
    """A square crosses a picture that wraps around. Naming its direction pays 1, on each of ten steps."""

    observation_space = Box(0, 255, (8, 8), np.uint8)
    action_space = Discrete(4)
    moves = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.way, self.dot = 0, self.np_random.integers(4), self.np_random.integers(8, size=2)
        return self.draw(), {}

    def step(self, action):
        self.t, self.dot = self.t + 1, (self.dot + self.moves[self.way]) % 8
        return self.draw(), float(action == self.way and self.t > 1), False, self.t == 11, {}

    def draw(self):
        picture = np.zeros((8, 8), np.uint8)
        picture[:3, :3] = 255
        return np.roll(picture, self.dot, axis=(0, 1))


class Dose(gym.Env):
    """The right one of three drugs pays up to 1, less the dose's error over 10.

    A fixed drug earns at most 1/3, and a fixed dose at most 1/4.
    """

    observation_space = Dict(illness=Discrete(3), need=Box(10, 50, ()))
    action_space = Dict(drug=Discrete(3), dose=Box(10, 50, ()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.patient = {"illness": self.np_random.integers(3), "need": self.np_random.uniform(10, 50)}
        return self.patient, {}

    def step(self, action):
        fit = max(0, 1 - abs(action["dose"] - self.patient["need"]) / 10)
        return self.patient, fit * (action["drug"] == self.patient["illness"]), True, False, {}
