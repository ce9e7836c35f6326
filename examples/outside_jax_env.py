"""Train on an environment from another JAX library, here one with gymnax 1.1's interface.

python examples/outside_jax_env.py               # the small task below, which needs nothing installed
python examples/outside_jax_env.py Acrobot-v1    # one of gymnax's own
"""

import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from matinee import PPO, Agent, CompiledEnv


class FromGymnax(CompiledEnv):
    def __init__(self, env, params):
        self.env, self.params = env, params
        self.observation_space = as_gymnasium(env.observation_space(params))
        self.action_space = as_gymnasium(env.action_space(params))
        self.max_episode_steps = params.max_steps_in_episode

    def reset(self, key):
        return self.env.reset_env(key, self.params)  # our state is the pair of their observation and state

    def step(self, state, action, key):
        # Their `step` would reset by itself, and lose an episode's last observation.
        obs, inner, reward, terminated, _ = self.env.step_env(key, state[1], action, self.params)
        return (obs, inner), reward, terminated

    def observe(self, state):
        return state[0]


def as_gymnasium(space):
    if hasattr(space, "n"):
        return Discrete(space.n)
    return Box(*(np.full(space.shape, bound, np.float32) for bound in (space.low, space.high)))


class Docking:
    """Stands for the other library: push a drifting boat until it rests at the quay, in few steps."""

    class Params(NamedTuple):
        thrust: float = 0.1
        max_steps_in_episode: int = 100

    def observation_space(self, params):
        return Box(-np.inf, np.inf, (2,))

    def action_space(self, params):
        return Discrete(3)

    def reset_env(self, key, params):
        state = jax.random.uniform(key, (2,), minval=-1) * jnp.array([2, 0.3])
        return state, state

    def step_env(self, key, state, action, params):
        speed = 0.9 * state[1] + params.thrust * (action - 1)
        state = jnp.stack([state[0] + speed, speed])
        return state, state, -1.0, (abs(state) < 0.1).all(), {}


def train(env, params, seed=0):
    return Agent(PPO(), FromGymnax(env, params), seed=seed).learn(100_000)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        import gymnax

        print(train(*gymnax.make(sys.argv[1])).evaluate())
    else:
        print(train(Docking(), Docking.Params()).evaluate())
