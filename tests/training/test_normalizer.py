import jax
import numpy as np
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from matinee import PPO, Spaces
from matinee.training.normalizer import Normalizer

START = Normalizer.start(PPO(), Spaces(Box(-np.inf, np.inf, (3,)), Discrete(2)))
observe = jax.jit(Normalizer.observe)


@given(seed=st.integers(0, 2**32 - 1), exponent=st.integers(-9, 9))
def test_statistics_are_those_of_all_valid_steps_at_any_scale(seed, exponent):
    rng = np.random.default_rng(seed)
    obs = (rng.normal([0, 5, -50], [1, 2, 3], (6, 4, 2, 3)) * 10.0**exponent).astype(np.float32)
    returns, valid = obs[..., 1], rng.random((6, 4, 2)) < 0.7
    normalizer = START
    for batch in zip(obs, returns, valid, strict=True):
        normalizer = observe(normalizer, *batch)
    seen = obs[valid].astype(float)
    np.testing.assert_allclose(
        normalizer.standardize(obs[valid]), (seen - seen.mean(0)) / seen.std(0), atol=1e-3
    )
    np.testing.assert_allclose(1 / normalizer.reward_scale, np.sqrt(np.mean(seen[:, 1] ** 2)), rtol=1e-4)


def test_a_constant_stays_near_zero_and_no_reward_leaves_the_scale_at_one():
    obs = np.broadcast_to(np.float32([0, 0.1, 12345.678]), (7, 3, 3))
    normalizer = observe(START, obs, np.zeros((7, 3), np.float32), np.ones((7, 3), bool))
    np.testing.assert_allclose(normalizer.standardize(obs), 0, atol=0.05)
    assert normalizer.reward_scale == 1
