"""A small environment and small algorithms for the tests of runs, which share their compiled code."""

import csv
from pathlib import Path

import gymnasium
import jax
import numpy as np

from matinee import PPO, SAC

SMALL_PPO = PPO(n_envs=3, n_steps=25, batch_size=75, n_epochs=1, hidden=(8,))
SMALL_SAC = SAC(n_envs=2, train_freq=5, batch_size=8, hidden=(8,), buffer_size=900, learning_starts=100)
PPO_FLAGS = ["--n-envs", "3", "--n-steps", "25", "--batch-size", "75", "--n-epochs", "1", "--hidden", "8"]


class Drift(gymnasium.Env):
    """Steer a noisy point to 0. `wind` acts at every step and `spread` at each reset."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, wind=0.0, trouble=None):
        self.wind, self.spread, self.trouble = wind, 1.0, trouble

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.left = self.spread * self.np_random.normal(), int(self.np_random.integers(5, 90))
        return self._obs(), {}

    def step(self, action):
        if self.trouble:
            self.trouble()
        self.x += 0.3 * float(action[0]) + self.wind + 0.05 * self.np_random.normal()
        self.left -= 1
        return self._obs(), -abs(self.x), abs(self.x) > 6, self.left == 0, {"is_success": abs(self.x) < 1}

    def _obs(self):
        return np.array([self.x, self.left / 90], np.float32)


class Chatty(Drift):
    """Prints as simulators do: from Python, straight to the descriptor, and as the process ends."""

    def __init__(self, **kwargs):
        import atexit
        import os

        super().__init__(**kwargs)
        print("hello")
        os.write(1, b"hello from C\n")
        atexit.register(print, "goodbye")


def same_weights(one, other):
    leaves = [jax.tree.leaves(agent.trainee.weights) for agent in (one, other)]
    return all(np.array_equal(a, b) for a, b in zip(*leaves, strict=True))


def rows_of(folder, leave_out=("seconds",)):
    with Path(folder, "metrics.csv").open() as file:
        return [{k: v for k, v in row.items() if k not in leave_out} for row in csv.DictReader(file)]
