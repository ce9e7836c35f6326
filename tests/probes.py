"""One environment that holds every probe. Each episode starts one at random, and lasts at most two steps."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from matinee import CompiledEnv

GAMMA = 0.5
ENDS, DELAYS, ENDS_AT_LIMIT, WAITS, CUT_OFF, PRIZE, WANTS_LOW, WANTS_HIGH = range(8)

# Every episode's last successor is PRIZE, so that any wrong choice about bootstrapping shows.
TABLE = {  # state: successor, reward, terminates, the reward's slope in the action
    ENDS: (PRIZE, 1, True, 0),
    DELAYS: (ENDS_AT_LIMIT, 0, False, 0),
    ENDS_AT_LIMIT: (PRIZE, 1, True, 0),
    WAITS: (CUT_OFF, 0, False, 0),
    CUT_OFF: (PRIZE, 1, False, 0),
    PRIZE: (PRIZE, 2, True, 0),
    WANTS_LOW: (PRIZE, 0, True, -1),
    WANTS_HIGH: (PRIZE, 0, True, 1),
}
SUCCESSOR, REWARD, TERMINATES, SLOPE = map(np.array, zip(*TABLE.values(), strict=True))
STARTS = np.array([ENDS, DELAYS, WAITS, PRIZE, WANTS_LOW, WANTS_HIGH])
OBS = np.eye(len(TABLE), dtype=np.float32)
OBSERVATION_SPACE = Box(0, 1, (len(TABLE),))
ACTION_SPACES = {"discrete": Discrete(2), "continuous": Box(-1, 1, (1,))}


def signed(action):
    """Either kind of action as a number from −1 to 1."""
    return action[0] if np.ndim(action) else 2 * action - 1


class Probes(gymnasium.Env):
    observation_space = OBSERVATION_SPACE

    def __init__(self, actions):
        self.action_space = ACTION_SPACES[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = STARTS[self.np_random.integers(len(STARTS))], 0
        return OBS[self.state], {}

    def step(self, action):
        here, self.state, self.t = self.state, SUCCESSOR[self.state], self.t + 1
        return OBS[self.state], REWARD[here] + SLOPE[here] * signed(action), TERMINATES[here], self.t == 2, {}


@dataclasses.dataclass(frozen=True)
class CompiledProbes(CompiledEnv):
    actions: str

    observation_space = OBSERVATION_SPACE
    max_episode_steps = 2

    @property
    def action_space(self):
        return ACTION_SPACES[self.actions]

    def reset(self, key):
        return jax.random.choice(key, STARTS)

    def step(self, state, action, key):
        successor, reward, terminates, slope = (
            jnp.asarray(x)[state] for x in (SUCCESSOR, REWARD, TERMINATES, SLOPE)
        )
        return successor, reward + slope * signed(action), terminates

    def observe(self, state):
        return jnp.asarray(OBS)[state]
