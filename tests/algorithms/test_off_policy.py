"""DDPG, TD3 and SAC with linear networks, against their equations."""

import itertools

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from matinee import DDPG, SAC, TD3, Action, Agent, Spaces
from matinee.algorithms.ddpg import mu
from tests.algorithms.exact import (
    GAMMA,
    PLAIN,
    SPACES,
    CompiledCount,
    batches,
    random_state,
    softmax,
    walk,
    with_methods,
)

KEY, RATE = jax.random.key(0), 0.1
LINEAR = PLAIN | {"learning_rate": RATE, "n_steps": 1, "recent_n_steps": 1}
CONTINUOUS = Spaces(Discrete(4), Box(-1, 1, (2,)))


def replayed(spaces):
    """Steps from the states 0, 1 and 2. State 3 is only ever a successor."""
    rows = jax.tree.map(lambda x: x[:, 0], walk(spaces, 3)._replace(reward_scale=None, extras=None))
    return rows._replace(discount=np.float32([GAMMA, 0, GAMMA]), reward_scale=1.0)


def q_table(critics, obs, counts):
    """[critic, row, action], for discrete actions."""
    actions = np.int32(list(itertools.product(*map(range, counts))))
    rows = [
        Action(jnp.tile(action, (len(obs), 1)), np.zeros((len(obs), 0), np.float32)) for action in actions
    ]
    return np.stack([critics.net(obs, action) for action in rows], axis=-1)


def entropy(probs):
    return -(probs * np.log(np.where(probs > 0, probs, 1))).sum(axis=-1)


def equal(a, b):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, a, b)))


@pytest.mark.parametrize(
    ("kind", "spaces"), [(DDPG, CONTINUOUS), (TD3, CONTINUOUS), (SAC, CONTINUOUS), (SAC, SPACES)]
)
def test_critics_take_one_regression_step_and_no_gradient_reaches_a_successor(kind, spaces):
    algorithm, batch = kind(**LINEAR, policy_delay=1), replayed(spaces)
    state, update = random_state(algorithm, spaces), jax.jit(algorithm.update)
    after, _ = update(state, batch._replace(discount=np.zeros(3, np.float32)), KEY)

    def regression(critics):  # with no discount, the target is the reward
        return sum(((q - batch.reward) ** 2).mean() / 2 for q in critics.net(batch.obs, batch.action))

    step = after.critics.buffers[0] - state.critics.buffers[0]
    np.testing.assert_allclose(
        step, -RATE * jax.jit(jax.grad(regression))(state.critics).buffers[0], atol=1e-6
    )

    after, _ = update(state, batch, KEY)
    for name in ("critics", "policy"):
        old, new = (jax.tree.leaves(getattr(s, name).net) for s in (state, after))
        moved = [b - a for a, b in zip(old, new, strict=True) if a.ndim == 2]
        assert moved and all(change[:3].any() and not change[3].any() for change in moved)


@pytest.mark.parametrize("counts", [(3,), (2, 3)])
def test_discrete_sac_sums_exactly_over_the_legal_actions(counts):
    spaces, algorithm = Spaces(Discrete(4), MultiDiscrete(counts), masked=True), SAC(**LINEAR)
    state, mask = random_state(algorithm, spaces), np.tile(spaces.example_mask(), (3, 1, 1))
    mask[0, -1, 1] = False
    batch, no_noise = replayed(spaces)._replace(mask=mask, next_mask=mask[::-1]), np.zeros((3, 0))

    def soft_value(critics, obs, mask):
        parts = np.array(state.policy.net(obs).discrete.probs) * mask
        parts = [[p[:n] / p.sum() for p, n in zip(row, counts, strict=True)] for row in parts]
        joint = np.array([np.prod(list(itertools.product(*row)), axis=-1) for row in parts])
        q = q_table(critics, obs, counts).min(axis=0)
        return (joint * q).sum(axis=-1) + np.exp(state.log_alpha[0]) * entropy(joint)

    target = batch.reward + batch.discount * soft_value(state.target_critics, batch.next_obs, batch.next_mask)
    np.testing.assert_allclose(jax.jit(algorithm.q_target)(state, batch, no_noise), target, atol=1e-5)
    loss, _ = jax.jit(algorithm.policy_loss)(state.policy, state, batch, no_noise)
    np.testing.assert_allclose(loss, -soft_value(state.critics, batch.obs, mask).mean(), atol=1e-5)


def test_discrete_sac_steers_alpha_towards_a_share_of_the_legal_entropy():
    algorithm = SAC(**LINEAR, policy_delay=1, ent_coef_rate=1.0, target_entropy_fraction=0.5)
    state, mask = random_state(algorithm, SPACES), np.tile([True, False, True], (3, 1, 1))
    after, _ = jax.jit(algorithm.update)(state, replayed(SPACES)._replace(mask=mask, next_mask=mask), KEY)
    probs = softmax(np.array(state.policy.net(np.arange(3)).discrete.log_probs)[:, 0, ::2])
    shortfall = 0.5 * np.log(2) - entropy(probs).mean()
    np.testing.assert_allclose(after.log_alpha - state.log_alpha, [shortfall, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "target"),
    [({}, -1.0), ({"target_entropy_per_action": -1}, -2.0), ({"target_entropy": 0.3}, 0.3)],
)
def test_continuous_sac_steers_alpha_towards_its_target(settings, target):
    algorithm = SAC(**LINEAR, policy_delay=1, ent_coef_rate=0.1, **settings)
    state = random_state(algorithm, CONTINUOUS)
    after, metrics = jax.jit(algorithm.update)(state, replayed(CONTINUOUS), KEY)
    shortfall = target - metrics["entropy"]
    np.testing.assert_allclose(after.log_alpha - state.log_alpha, [0, 0.1 * shortfall], atol=1e-5)


def test_sacs_n_step_target_includes_the_entropy_bonuses_on_the_way():
    length, n, states = 6, 3, np.arange(7)
    algorithm = SAC(**LINEAR | {"n_steps": n}, learning_starts=0, batch_size=64, buffer_size=100)
    state = random_state(algorithm, Spaces(Discrete(length + 1), SPACES.action_space))
    batch = batches(algorithm, state, CompiledCount(length), 20)[-1]

    probs = np.array(state.policy.net(states).discrete.probs[:, 0])
    bonus = np.exp(state.log_alpha[0]) * entropy(probs)
    soft_v = (probs * q_table(state.target_critics, states, (3,)).min(axis=0)).sum(axis=-1) + bonus

    def target(start, end):  # the first action is given, so it earns no bonus
        steps = sum(GAMMA ** (s - start) * (s + 1 + bonus[s] * (s > start)) for s in range(start, end))
        return steps + GAMMA ** (end - start) * soft_v[end] * (end < length)

    windows = np.stack([batch.obs, batch.next_obs], axis=-1)[batch.valid].tolist()
    assert {(s, min(s + n, length)) for s in range(length)} <= set(map(tuple, windows))
    ours = jax.jit(algorithm.q_target)(state, batch, np.zeros((64, 0)))[batch.valid]
    np.testing.assert_allclose(ours, list(itertools.starmap(target, windows)), rtol=1e-5)


@pytest.mark.parametrize("before", [-30.0, -1.5, 2.5, 30.0])
def test_an_actor_is_drawn_back_from_tanhs_flat_ends_and_only_from_there(before):
    algorithm = DDPG(**LINEAR, saturation_penalty=0.5)
    state = jax.tree.map(np.zeros_like, random_state(algorithm, CONTINUOUS))  # so Q is 0 for every action
    net = state.policy.net
    net = eqx.tree_at(lambda net: net.head.output.bias, net, np.full_like(net.head.output.bias, before))
    grads = jax.grad(algorithm.policy_loss)(state.policy.of(net), state.critics, replayed(CONTINUOUS))
    np.testing.assert_allclose(grads.net.head.output.bias, before - np.clip(before, -2, 2), atol=1e-5)


def test_td3_moves_actor_and_targets_only_on_every_third_update():
    algorithm = TD3(**LINEAR, policy_delay=3, tau=0.25)
    state, update = random_state(algorithm, CONTINUOUS), jax.jit(algorithm.update)
    for turn in [False, False, True] * 2:
        before, (state, metrics) = state, update(state, replayed(CONTINUOUS), KEY)
        assert not equal(before.critics, state.critics)
        assert equal(before.policy, state.policy) == np.isnan(metrics["policy_loss"]) == (not turn)
        for name in ("policy", "critics"):
            old, new = (getattr(s, f"target_{name}").buffers[0] for s in (before, state))
            learned = getattr(state, name).buffers[0]
            np.testing.assert_allclose(new, old + 0.25 * turn * (learned - old), atol=1e-6)


@pytest.mark.parametrize(("kind", "noise"), [(DDPG, 0.0), (TD3, 0.0), (TD3, 0.8)])
def test_the_target_is_the_lowest_target_q_of_the_target_action_under_clipped_noise(kind, noise):
    algorithm, batch = kind(**LINEAR, target_policy_noise=noise, target_noise_clip=0.6), replayed(CONTINUOUS)
    state, draws = random_state(algorithm, CONTINUOUS), 50_000
    targets = jax.jit(jax.vmap(algorithm.q_target, (None, None, 0)))(
        state, batch, jax.random.split(KEY, draws)
    )

    smoothing = np.random.default_rng(0).normal(0, noise, (draws, 3, 2)).clip(-0.6, 0.6)
    actions = (np.array(mu(state.target_policy, batch.next_obs).continuous) + smoothing).clip(-1, 1)
    obs, choices = np.tile(batch.next_obs, (draws, 1)), jnp.zeros((draws, 3, 0), np.int32)
    next_q = np.min(state.target_critics.net(obs, Action(choices, actions)), axis=0)
    expected, levels = np.array(batch.reward) + batch.discount * next_q, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
    np.testing.assert_allclose(*(np.quantile(x, levels, axis=0) for x in (targets, expected)), atol=0.015)


class Listener(gymnasium.Env):
    """Episodes of 20 steps, whose actions it keeps."""

    observation_space, action_space = CONTINUOUS.observation_space, CONTINUOUS.action_space

    def __init__(self):
        self.heard = []

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.heard.append(action)
        return 0, 0.0, False, len(self.heard) % 20 == 0, {}


@pytest.mark.parametrize(("noise", "memory"), [("gaussian", 0.0), ("ornstein_uhlenbeck", 0.75)])
def test_exploration_noise_has_its_autocorrelation_and_starts_afresh_in_each_episode(noise, memory):
    rounds = {"train_freq": 25, "gradient_steps": 1, "learning_starts": 0, "buffer_size": 100}
    algorithm = DDPG(**LINEAR, **rounds, noise=noise, noise_std=0.05, noise_theta=0.25)
    state = jax.tree.map(np.zeros_like, random_state(algorithm, CONTINUOUS))  # μ = 0, so actions are noise
    still = with_methods(algorithm, init=lambda *_: state, update=lambda self, state, *_: (state, {}))
    Agent(still, env := Listener()).learn(20_000)
    x = np.reshape(env.heard, (-1, 20, 2)) / 0.05

    # From x_t = memory · x_{t−1} + ε_t, with x_{−1} = 0:
    weights = np.tril(memory ** abs(np.subtract.outer(np.arange(20), np.arange(20))))
    covariance = np.einsum("eid,ejd->ij", x, x) / (2 * len(x))
    np.testing.assert_allclose(covariance, weights @ weights.T, atol=0.13 / (1 - memory**2))
    assert (x[1:, 0] * x[:-1, -1]).mean() == pytest.approx(0, abs=0.13)
    assert (x[..., 0] * x[..., 1]).mean() == pytest.approx(0, abs=0.13)


def test_the_documented_conversion_gives_ornstein_uhlenbeck_noise_of_any_time_step():
    sigma, theta, dt = 0.2, 0.15, 0.01
    algorithm = DDPG(**LINEAR, noise="ornstein_uhlenbeck", noise_std=sigma * dt**0.5, noise_theta=theta * dt)
    policy, x = random_state(algorithm, CONTINUOUS).policy, np.float32([[0.5, -0.3]])
    _, after, _ = algorithm.act(policy, x, np.int32([0]), None, KEY, False)
    wiener = dt**0.5 * jax.random.normal(KEY, x.shape)
    np.testing.assert_allclose(after - x, -theta * x * dt + sigma * wiener, atol=1e-6)  # Euler–Maruyama
