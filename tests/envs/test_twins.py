import gymnasium as gym
import jax
import numpy as np
import pytest

from matinee import Environment, evaluate
from matinee.envs.twins import TWINS

pytestmark = pytest.mark.parametrize("name", TWINS)

# States from which one step meets every wall, speed limit and goal.
REACH = {
    "CartPole-v1": ([-2.39, -3, -0.2, -3], [2.39, 3, 0.2, 3]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
    "Acrobot-v1": ([-3.14, -3.14, -12, -15], [3.14, 3.14, 12, 15]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}


def pair(name):
    return TWINS[name](), gym.make(name.removeprefix("jax/"))


def assert_same_steps(twin, states, actions, results):
    def step(state, action):
        state, reward, terminated = twin.step(state, action, jax.random.key(0))
        return twin.observe(state), reward, terminated

    obs, reward, terminated = jax.jit(jax.vmap(step))(np.array(states, np.float32), np.array(actions))
    their_obs, their_reward, their_terminated, *_ = zip(*results, strict=True)
    spread = np.abs(their_obs).max(axis=0)
    np.testing.assert_allclose(np.asarray(obs) / spread, their_obs / spread, atol=2e-4)
    np.testing.assert_allclose(reward, their_reward, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(terminated, their_terminated)


def test_spaces_and_time_limit_are_gymnasiums(name):
    twin, env = pair(name)
    assert (twin.observation_space, twin.action_space) == (env.observation_space, env.action_space)
    assert twin.max_episode_steps == env.spec.max_episode_steps


def test_first_states_have_gymnasiums_distribution(name):
    twin, env = pair(name)
    ours = np.asarray(jax.jit(jax.vmap(twin.reset))(jax.random.split(jax.random.key(0), 2000)))
    env.reset(seed=0)
    theirs = np.array([env.reset() and env.unwrapped.state for _ in range(2000)])
    width = np.ptp(theirs, axis=0)
    assert (abs(np.sort(ours, axis=0) - np.sort(theirs, axis=0)) <= 0.06 * width).all()  # Kolmogorov–Smirnov
    assert (abs(np.ptp(ours, axis=0) - width) <= 0.01 * width).all()
    varying = ours[:, width > 0]
    np.testing.assert_allclose(np.corrcoef(varying.T), np.eye(varying.shape[1]).squeeze(), atol=0.08)


def test_steps_along_episodes_and_from_anywhere_are_gymnasiums(name):
    twin, env = pair(name)
    rng, inner = np.random.default_rng(0), env.unwrapped
    env.action_space.seed(0)
    env.reset(seed=0)
    states, actions, results = [], [], []
    for step in range(1500):
        if step >= 500:
            inner.state = rng.uniform(*REACH[env.spec.id]).astype(np.float32).astype(float)
        action = env.action_space.sample()
        states.append(np.array(inner.state))
        actions.append(action * np.float32(1.3) if action.shape else action)  # beyond the bounds, too
        results.append(inner.step(actions[-1]))
        if results[-1][2]:
            env.reset()
    assert any(result[2] for result in results) or "Pendulum" in name
    assert_same_steps(twin, states, actions, results)


def test_an_episode_is_cut_off_at_its_time_limit(name):
    env = Environment(name, kwargs={"max_episode_steps": 5})
    assert evaluate(lambda obs: TWINS[name].action_space.sample(), env, 2).lengths.tolist() == [5, 5]
