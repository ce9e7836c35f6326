"""Environments for the tests of spaces, sources and features."""

import dataclasses
from copy import deepcopy

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from matinee import PPO, CompiledEnv

TINY_PPO = PPO(n_envs=3, n_steps=8, batch_size=12, n_epochs=2, hidden=(8,))


def weights(agent):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(agent.trainee.weights)])


class Walk(gym.Env):
    """Observes its age, its last action and a random number. Ends by chance, or is cut off after 6 steps."""

    observation_space = Box(-np.inf, np.inf, (3,))
    action_space = Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.look(0), {}

    def step(self, action):
        self.t += 1
        return (
            self.look(action),
            self.pay * int(action),
            bool(self.np_random.random() < 0.15),
            self.t == 6,
            {},
        )

    def look(self, action):
        return np.array([self.t, action, self.np_random.random()], np.float32)

    def raise_pay(self, by, times=1):
        self.pay += by * times
        return self.pay


class Strict(gym.Env):
    """Random observations of any space. Fails on an action that is outside its space or was not legal."""

    def __init__(self, observation_space, action_space, masks=None):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space
        self.masks = masks
        if masks == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), self.new_mask()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.masks:
            choice = action["kind"] if isinstance(self.action_space, Dict) else action
            assert self.mask[choice - CHOICE.start], "an illegal action"
        self.t += 1
        obs, reward = self.observation_space.sample(), self.np_random.random()
        return obs, reward, reward < 0.1, self.t == 7, self.new_mask()

    def new_mask(self):
        self.mask = self.np_random.permutation(CHOICE.n) < 2
        return {"action_mask": self.mask.astype(np.int8)} if self.masks == "info" else {}


CHOICE = Discrete(5, start=-2)


def spaces_with(features):
    """An observation space and an action space that have these features."""
    seen = {"position": Box(-1, 1, (2,))}
    if "nested" in features:
        grid = MultiDiscrete([[2, 3], [4, 5]])
        seen["rest"] = Tuple([Discrete(3, start=7), Dict(grid=grid, flags=MultiBinary(2))])
    if "images" in features:
        seen["camera"] = Box(0, 255, (8, 9, 3), np.uint8)
    if "critic_keys" in features:
        seen["secret"] = Box(0, 9, (), np.float64)
    high = np.inf if "unbounded" in features else 5.0
    amount = Box(np.array([-high, 0.1, 2]), np.array([high, 0.3, np.inf]), dtype=np.float64)
    if "mixed" in features:
        return Dict(seen), Dict(kind=CHOICE, amount=amount)
    return Dict(seen), CHOICE if "discrete" in features else amount


def strict(features=(), masks="info"):
    return Strict(*spaces_with(features), masks if "masks" in features else None)


@dataclasses.dataclass(frozen=True)
class CompiledStrict(CompiledEnv):
    """Pays NaN, which stops a run, for an illegal action."""

    masked: bool = True
    max_episode_steps: int = 7

    observation_space = Dict(position=Box(0, 1, (2,)), turn=Discrete(5))

    @property
    def action_space(self):
        return CHOICE if self.masked else Box(1, 3, (2,))

    def reset(self, key):
        return {"position": jax.random.uniform(key, (2,)), "turn": jax.random.randint(key, (), 0, 5)}

    def step(self, state, action, key):
        fine = self.action_mask(state)[action + 2] if self.masked else (abs(action - 2) <= 1).all()
        return self.reset(key), jnp.where(fine, state["position"][0], jnp.nan), state["position"][1] < 0.1

    def action_mask(self, state):
        return (jnp.arange(5) + state["turn"]) % 5 < 2 if self.masked else None


class OwnNetwork(eqx.Module):
    mlp: eqx.nn.MLP

    def __init__(self, space, key):
        self.mlp = eqx.nn.MLP(space["position"].shape[0], 6, 4, 1, key=key)

    def __call__(self, obs):
        return self.mlp(obs["position"])
