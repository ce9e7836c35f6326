import dataclasses

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

from matinee import A2C, PPO, SAC, Agent, Environment, Spaces, load
from matinee.spaces.observations import in_two_floats
from matinee.training.moments import Standardizer
from matinee.training.normalizer import Normalizer
from tests.envs.samples import TINY_PPO, Walk

SPACES = Spaces(Box(-np.inf, np.inf, (3,)), Discrete(2))
START = Normalizer.start(PPO(), SPACES)
observe = jax.jit(Standardizer.observe, static_argnums=4)


def seen_in_batches(x, time, precise=False, valid=None):
    """`x` is `[step, env, entry]`."""
    valid = np.ones(x.shape[:2], bool) if valid is None else valid
    held, seen = in_two_floats(x) if precise else x.astype(np.float32), Standardizer.start(x.shape[2:])
    for end in range(time, len(x) + 1, time):
        batch = slice(end - time, end)
        seen = observe(seen, held[batch], valid[batch], np.float32(valid[:end].sum()), precise)
    return seen


@jax.jit
def after_rewards(scale, reward):
    """With γ = 0, so that the return is the reward."""
    valid = np.ones(reward.shape, bool)
    scale = scale.note_rewards(reward, valid)
    return scale.observe(reward.clip(-scale.cap, scale.cap), valid)


def scale_of(rewards, time):
    scale = START.rewards
    for batch in rewards.astype(np.float32).reshape(-1, time, rewards.shape[1]):
        scale = after_rewards(scale, batch)
    return scale


@given(seed=st.integers(0, 2**32 - 1), exponent=st.integers(-28, 26))
def test_statistics_are_those_of_all_valid_steps_at_any_scale(seed, exponent):
    rng = np.random.default_rng(seed)
    obs = (rng.normal([0, 5, -50], [1, 2, 3], (400, 2, 3)) * 10.0**exponent).astype(np.float32)
    valid = rng.random((400, 2)) < 0.7
    seen = obs[valid].astype(float)
    standard = seen_in_batches(obs, 4, valid=valid).standardize(obs[valid], False)
    np.testing.assert_allclose(standard, (seen - seen.mean(0)) / seen.std(0), atol=1e-3)
    rewards = obs[..., 1].astype(float)
    np.testing.assert_allclose(scale_of(rewards, 4).size, np.sqrt(np.mean(rewards**2)), rtol=1e-4)


@pytest.mark.parametrize("time", [1, 16, 256])
@pytest.mark.parametrize("odd", [1e6, -3e38])
@pytest.mark.parametrize("steps", [[0], [3], [40], [1000], [2, 5, 300, 900], slice(7, None, 200)], ids=str)
def test_odd_observations_are_forgotten(steps, odd, time):
    x = np.random.default_rng(0).normal(2, 0.05, (2048, 8, 1))
    x[steps] = odd
    total = seen_in_batches(x, time).total
    assert (total.mean.item(), total.deviation.item()) == pytest.approx((2, 0.05), rel=0.05)


@pytest.mark.parametrize("time", [1, 256])
@pytest.mark.parametrize("step", [0, 3, 1000])
def test_an_odd_reward_is_capped_and_leaves_the_scale_near_the_true_one(step, time):
    rewards = np.ones((2**15 if time > 1 else 2048, 8))
    rewards[step, 0] = -1e9
    scale = scale_of(rewards, time)
    assert scale.cap == 50
    assert 0.9 < scale.size < 1.01 * np.sqrt(1 + 50**2 / rewards.size)


def test_a_rare_large_reward_counts_in_full_once_it_has_recurred():
    rewards = np.full((4096, 8), -0.01)
    rewards[100::300, 0] = 1e4
    assert scale_of(rewards[:512], 256).cap == pytest.approx(0.5)
    assert scale_of(rewards[:1024], 256).cap == pytest.approx(10)
    assert scale_of(rewards, 256).cap >= 1e4


def test_an_entry_that_wakes_up_late_is_measured_by_its_new_size():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1e-9, (4096, 8, 1))
    x[2048:] += rng.normal(0, 1, (2048, 8, 1)) * (rng.random((2048, 8, 1)) < 0.1)
    assert seen_in_batches(x, 16).total.deviation.item() == pytest.approx(x.std(), rel=0.15)


def test_an_entry_that_never_varied_is_ignored_and_no_reward_leaves_the_scale_at_one():
    constant = np.float32([0, 0.1, 12345.678])
    seen = seen_in_batches(np.broadcast_to(constant, (21, 3, 3)), 7)
    np.testing.assert_array_equal(seen.standardize(constant + np.float32([1e-6, 1, -7]), False), 0)
    assert START._replace(rewards=scale_of(np.zeros((7, 3)), 7)).reward_scale == 1


@pytest.mark.parametrize(("centre", "spread"), [(1e10, 25), (1.8e12, 300), (48.8566, 1e-6)])
def test_precise_numbers_keep_their_digits(centre, spread):
    x = np.random.default_rng(0).normal(centre, spread, (512, 4, 1))
    standard = seen_in_batches(x, 16, precise=True).standardize(in_two_floats(x), True)
    np.testing.assert_allclose(standard, (x - x.mean()) / x.std(), atol=1e-3)


class Sign(gymnasium.Env):
    """One step, which pays for saying on which side of `centre` the observation lies."""

    action_space = Discrete(2)

    def __init__(self, centre=1e10, dtype="float64", nested=False):
        self.centre, self.box = centre, Box(0, 2**62, (1,), dtype)
        self.observation_space = Dict(clock=self.box, spare=Discrete(2)) if nested else self.box

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = self.np_random.choice([-1, 1]) * self.np_random.integers(5, 25)
        clock = np.array([self.centre + self.offset], self.box.dtype)
        self.obs = clock if self.observation_space is self.box else {"clock": clock, "spare": 0}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == (self.offset > 0)), True, False, {}


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "frames"),
    [
        (dataclasses.replace(TINY_PPO, learning_rate=0.01), {}, 1),
        (SAC(hidden=(8,), learning_starts=50, learning_rate=0.01), {"dtype": "int64", "nested": True}, 2),
    ],
)
def test_a_timestamp_is_learned_from_and_survives_saving(algorithm, kwargs, frames, tmp_path):
    env = Environment(Sign, kwargs=kwargs, frame_stack=frames)
    Agent(algorithm, env).learn(1500).save(tmp_path / "agent")
    assert load(tmp_path / "agent", Sign).evaluate(30).mean == 1


class Board(gymnasium.Env):
    """One step, which pays for naming the half of the board that holds the one 2 among 0s and 1s."""

    action_space = Discrete(2)

    def __init__(self, high=255):
        self.observation_space = Box(0, high, (8, 8, 1), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = self.np_random.integers(2, size=(8, 8, 1), dtype=np.uint8)
        self.row, column = self.np_random.integers(8, size=2)
        self.board[self.row, column] = 2
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.row // 4), True, False, {}


def test_a_board_of_small_codes_is_learned_alike_whatever_bound_it_declares():
    loose, tight = (Agent(TINY_PPO, lambda high=high: Board(high)).learn(24) for high in (255, 2))
    board = Board().reset(seed=0)[0]
    assert loose.value(board) == pytest.approx(tight.value(board), abs=0.02)
    assert loose.trainee.weights.normalizer.obs[0].peak == 2


def test_rewards_of_1e20_train_as_rewards_of_1_do():
    usual, huge = (Agent(TINY_PPO, lambda pay=pay: Walk(pay)).learn(240) for pay in (1.0, 1e20))
    np.testing.assert_allclose(huge.distribution([1, 1, 0.5]), usual.distribution([1, 1, 0.5]), atol=1e-4)


class Glitch(gymnasium.Wrapper):
    """Each copy gives one odd number, at the same step."""

    def __init__(self, env, step, reward=None, obs=None):
        super().__init__(env)
        self.left, self.odd_reward, self.odd_obs = step, reward, obs

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.left -= 1
        if self.left == 0:
            reward, obs = self.odd_reward or reward, np.full_like(obs, self.odd_obs) if self.odd_obs else obs
        return obs, reward, *rest


GLITCH_TASKS = {  # algorithm, environment, steps, score
    "ppo": (PPO(), "CartPole-v1", 60_000, 475),
    "a2c": (A2C(), "CartPole-v1", 150_000, 300),
    "sac": (SAC(), "Pendulum-v1", 16_000, -250),
}


@pytest.mark.slow
@pytest.mark.parametrize("odd", [{"reward": -1e9}, {"obs": 1e6}], ids=str)
@pytest.mark.parametrize("step", [2, 1000])
@pytest.mark.parametrize("task", GLITCH_TASKS)
def test_one_odd_number_blinds_no_default_agent(task, step, odd):
    algorithm, name, steps, score = GLITCH_TASKS[task]
    env = Environment(name, wrappers=[lambda env: Glitch(env, step, **odd)])
    scores = [Agent(algorithm, env, seed=seed).learn(steps).evaluate(env=name).mean for seed in range(5)]
    assert min(scores) >= score, scores
