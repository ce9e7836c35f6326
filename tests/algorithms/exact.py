"""Environments that can be solved exactly, and ways to set an algorithm's weights and see its batches."""

from typing import NamedTuple

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from matinee import Action, Agent, CompiledEnv, Spaces, Transition
from matinee.packing import Packed

STATES, ACTIONS, GAMMA = 4, 3, 0.8
SPACES = Spaces(Discrete(STATES), Discrete(ACTIONS))

# Nothing stands between the equations and the weights: tables, plain SGD, no normalising or clipping.
PLAIN = {
    "hidden": (),
    "gamma": GAMMA,
    "optimizer": "sgd",
    "max_grad_norm": None,
    "normalize_observations": False,
    "normalize_rewards": False,
}
PLAIN_ON_POLICY = PLAIN | {"normalize_advantage": False, "ent_coef": 0.0}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


class MDP(NamedTuple):
    """Episodes start in state 0. The logits are those of a policy to be judged."""

    moves: np.ndarray  # [state, action, next state]
    ends: np.ndarray  # [state, action]: the chance of terminating
    rewards: np.ndarray  # [state, action]
    logits: np.ndarray  # [state, action]

    @staticmethod
    def random(seed):
        rng, table = np.random.default_rng(seed), (STATES, ACTIONS)
        moves, ends = rng.dirichlet(np.ones(STATES), table), rng.uniform(0.2, 0.35, table)
        return MDP(moves, ends, rng.normal(size=table), rng.normal(0, 0.5, table))

    def backup(self, v):
        return self.rewards + GAMMA * (1 - self.ends) * (self.moves @ v)

    def v(self, logits=None):
        pi = softmax(self.logits if logits is None else logits)
        flow = np.einsum("sa,san->sn", pi * (1 - self.ends), self.moves)
        return np.linalg.solve(np.eye(STATES) - GAMMA * flow, (pi * self.rewards).sum(axis=1))

    def q(self):
        return self.backup(self.v())

    def optimal_q(self):
        q = self.rewards
        for _ in range(100):
            q = self.backup(q.max(axis=1))
        return q

    def true_gradient(self):
        """Of J = V(0), by central differences, so that it owes nothing to the policy gradient theorem."""
        nudges = 1e-5 * np.eye(self.logits.size).reshape(-1, STATES, ACTIONS)
        slopes = [(self.v(self.logits + h)[0] - self.v(self.logits - h)[0]) / 2e-5 for h in nudges]
        return np.reshape(slopes, self.logits.shape)


class CompiledMDP(CompiledEnv):
    observation_space, action_space = SPACES.observation_space, SPACES.action_space

    def __init__(self, mdp, max_episode_steps):
        self.mdp, self.max_episode_steps = mdp, max_episode_steps

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        moves, ends, reward = (jnp.asarray(table)[state, action] for table in self.mdp[:3])
        move, end = jax.random.uniform(key, (2,))
        return (moves.cumsum()[:-1] < move).sum(), reward, end < ends


class GymnasiumMDP(gymnasium.Env):
    observation_space, action_space = SPACES.observation_space, SPACES.action_space

    def __init__(self, mdp):
        self.mdp, self.thresholds = mdp, mdp.moves.cumsum(axis=-1)[..., :-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        here, (move, end) = (self.state, action), self.np_random.random(2)
        self.state = int(self.thresholds[here].searchsorted(move))
        return self.state, self.mdp.rewards[here], bool(end < self.mdp.ends[here]), False, {}


class CompiledCount(CompiledEnv):
    """Counts from 0 to `length` whatever the action, and pays 1, 2, 3 and so on."""

    action_space, max_episode_steps = Discrete(ACTIONS), 400

    def __init__(self, length):
        self.length, self.observation_space = length, Discrete(length + 1)

    def reset(self, key):
        return 0

    def step(self, state, action, key):
        return state + 1, state + 1.0, state + 1 == self.length


class GymnasiumCount(gymnasium.Env):
    action_space = Discrete(ACTIONS)

    def __init__(self, length):
        self.length, self.observation_space = length, Discrete(length + 1)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, {}

    def step(self, action):
        self.count += 1
        return self.count, float(self.count), self.count == self.length, False, {}


def walk(spaces, steps, terminated=False):
    """One copy's rollout through the states 0, 1, 2 and so on, with random actions and rewards."""
    rng, t, actions = np.random.default_rng(0), np.arange(steps, dtype=np.int32)[:, None], spaces.actions
    action = Action(
        np.int32(rng.random((steps, 1, len(actions.counts))) * actions.counts),
        np.float32(rng.uniform(-1, 1, (steps, 1, actions.dim))),
    )
    ends, reward = (t == steps - 1) & terminated, np.float32(rng.normal(size=t.shape))
    extras = {"log_prob": np.full(t.shape, -1, np.float32)}
    return jax.tree.map(
        jnp.asarray, Transition(t, action, reward, t + 1, ends, t < 0, t, t >= 0, extras=extras)
    )


def random_state(algorithm, spaces, seed=0):
    """Every weight is random, so target networks differ from learned ones. Counters are 0."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(lambda: algorithm.fitted_to(spaces).init(jax.random.key(0), spaces))
    return jax.tree.map(lambda x: rng.normal(0, 0.5 * (x.dtype.kind == "f"), x.shape).astype(x.dtype), shapes)


def tables(policy):
    """The logits, V and Q of a tabular on-policy network. None for a critic that it lacks."""
    net = policy.net
    return net.head.output.weight, net.v and net.v.weight[..., 0], net.q and net.q.output.weight


def tabular_state(algorithm, logits, v, q):
    state = random_state(algorithm, SPACES)
    net = eqx.tree_at(lambda net: net.head.output.weight, state.policy.net, np.float32(logits))
    if net.v:
        net = eqx.tree_at(lambda net: net.v.weight, net, np.float32(v)[:, None])
    if net.q:
        net = eqx.tree_at(lambda net: net.q.output.weight, net, np.float32(q))
    return state._replace(policy=Packed.of(net))


def with_methods(algorithm, **methods):
    """The same settings, in a subclass that has these methods."""
    return type(type(algorithm).__name__, (type(algorithm),), methods)(**vars(algorithm))


def batches(algorithm, state, env, steps):
    """What training hands to `update`, while the weights stay at `state`."""
    seen = []

    def update(self, state, batch, key):
        jax.debug.callback(lambda batch: seen.append(jax.tree.map(np.array, batch)), batch)
        return state, {}

    with Agent(with_methods(algorithm, init=lambda *_: state, update=update), env) as agent:
        agent.learn(steps)
    jax.effects_barrier()
    return seen
