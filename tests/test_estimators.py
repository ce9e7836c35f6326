"""The array functions against their definitions, written as slow loops, and against each other."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee import estimators

TIME, ENVS = 12, 3

gae, vtrace, td = map(jax.jit, (estimators.gae, estimators.vtrace, estimators.td))
reward_to_go, total_return = map(jax.jit, (estimators.reward_to_go, estimators.total_return))
n_step = jax.jit(estimators.n_step, static_argnums=6)


class Steps(NamedTuple):
    reward: np.ndarray
    value: np.ndarray
    next_value: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def done(self):
        return self.terminated | self.truncated

    @property
    def without_values(self):
        return self.reward, self.terminated, self.truncated

    def end(self, j, env):
        """One past the last step of j's episode, or of the array."""
        return next((i + 1 for i in range(j, TIME) if self.done[i, env]), TIME)

    def start(self, j, env):
        return next((i for i in range(j, 0, -1) if self.done[i - 1, env]), 0)


def random_steps(seed, ending):
    rng = np.random.default_rng(seed)
    reward, value, final_value = rng.normal(size=(3, TIME, ENVS))
    terminated, truncated = rng.random((2, TIME, ENVS)) < ending
    cut = terminated | truncated | (np.arange(TIME) == TIME - 1)[:, None]
    return Steps(reward, value, np.where(cut, final_value, np.roll(value, -1, 0)), terminated, truncated)


rollouts = st.builds(random_steps, st.integers(0, 2**32), st.sampled_from([0.1, 0.0, 0.4, 1.0]))
fractions = st.sampled_from([0.9, 0.0, 1.0]) | st.floats(0.01, 1)
lookaheads = st.sampled_from([3, 1, 2, 6, TIME - 1, TIME, 1000])


def each_step(function):
    return np.array([[function(j, env) for env in range(ENVS)] for j in range(TIME)])


def discounted(rewards, gamma):
    return sum(gamma**k * reward for k, reward in enumerate(rewards))


def naive_n_step(s, gamma, n):
    def one(j, env):
        stop = min(j + n, s.end(j, env))
        rest = 0 if s.terminated[stop - 1, env] else s.next_value[stop - 1, env]
        return discounted([*s.reward[j:stop, env], rest], gamma) - s.value[j, env]

    return each_step(one)


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)


@given(rollouts, fractions)
def test_reward_to_go_sums_to_the_end_of_the_episode(s, gamma):
    expected = each_step(lambda j, env: discounted(s.reward[j : s.end(j, env), env], gamma))
    assert_close(reward_to_go(*s.without_values, gamma), expected)


@given(rollouts, fractions)
def test_total_return_is_the_whole_episodes_at_each_of_its_steps(s, gamma):
    expected = each_step(lambda j, env: discounted(s.reward[s.start(j, env) : s.end(j, env), env], gamma))
    assert_close(total_return(*s.without_values, gamma), expected)


@given(rollouts, fractions, lookaheads)
def test_n_step_sums_n_rewards_and_bootstraps(s, gamma, n):
    assert_close(n_step(*s, gamma, n), naive_n_step(s, gamma, n))


def test_n_step_is_not_blurred_by_a_huge_reward_beyond_its_reach():
    s = random_steps(0, 0.0)
    s.reward[-1] = 1e9
    assert_close(n_step(*s, 0.9, 3), naive_n_step(s, 0.9, 3))


@given(rollouts, fractions)
def test_gae_at_lambda_0_is_the_td_error(s, gamma):
    assert_close(gae(*s, gamma, 0.0), naive_n_step(s, gamma, 1))
    assert_close(td(*s[:4], gamma), naive_n_step(s, gamma, 1))


@given(rollouts, fractions)
def test_gae_at_lambda_1_on_whole_episodes_is_the_return_less_the_baseline(s, gamma):
    s = s._replace(terminated=s.done | (np.arange(TIME) == TIME - 1)[:, None])
    assert_close(gae(*s, gamma, 1.0), reward_to_go(*s.without_values, gamma) - s.value)


@given(rollouts, fractions, fractions)
def test_gae_is_the_weighted_mean_of_n_step_estimates(s, gamma, lam):
    weights = [(1 - lam) * lam ** (n - 1) for n in range(1, TIME)] + [lam ** (TIME - 1)]
    expected = sum(weight * naive_n_step(s, gamma, n) for n, weight in enumerate(weights, 1))
    assert_close(gae(*s, gamma, lam), expected)


@given(rollouts, fractions)
def test_vtrace_on_policy_is_the_longest_n_step_target(s, gamma):
    advantage, target = vtrace(*s, gamma, np.ones_like(s.reward))
    assert_close(target, s.value + naive_n_step(s, gamma, TIME))
    assert_close(advantage, naive_n_step(s, gamma, TIME))


@given(rollouts, fractions, st.floats(0.5, 3), st.floats(0.5, 1.5))
def test_vtrace_off_policy_is_the_sum_of_weighted_td_errors(s, gamma, rho_max, c_max):
    ratio = np.random.default_rng(0).lognormal(size=s.reward.shape)
    rho, c, delta = np.minimum(ratio, rho_max), np.minimum(ratio, c_max), naive_n_step(s, gamma, 1)

    def v(j, env):
        steps = range(j, s.end(j, env))
        return s.value[j, env] + discounted(
            [c[j:i, env].prod() * (rho * delta)[i, env] for i in steps], gamma
        )

    def q(j, env):
        rest = v(j + 1, env) if j + 1 < s.end(j, env) else s.next_value[j, env]
        return s.reward[j, env] + gamma * rest * ~s.terminated[j, env]

    advantage, target = vtrace(*s, gamma, ratio, rho_max, c_max)
    assert_close(target, each_step(v))
    assert_close(advantage, rho * (each_step(q) - s.value))


EVERY = {
    "total_return": lambda s: total_return(*s.without_values, 0.9),
    "reward_to_go": lambda s: reward_to_go(*s.without_values, 0.9),
    "n_step": lambda s: n_step(*s, 0.9, 3),
    "gae": lambda s: gae(*s, 0.9, 0.8),
    "vtrace": lambda s: sum(vtrace(*s, 0.9, np.exp(s.value))),
}


@pytest.mark.parametrize("name", EVERY)
@given(rollouts, rollouts, st.integers(1, TIME - 1), st.sampled_from(["terminated", "truncated"]))
def test_nothing_crosses_a_reset(name, first, second, cut, flag):
    getattr(first, flag)[cut - 1] = getattr(second, flag)[cut - 1] = True
    spliced = Steps(*(np.concatenate([a[:cut], b[cut:]]) for a, b in zip(first, second, strict=True)))
    expected = np.concatenate([EVERY[name](first)[:cut], EVERY[name](second)[cut:]])
    np.testing.assert_array_equal(EVERY[name](spliced), expected)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 1 + 5 - 2), (True, False, -1), (True, True, -1)]
)
def test_a_time_limit_bootstraps_and_termination_wins(terminated, truncated, expected):
    one_step = map(np.array, ([1], [2], [10], [terminated], [truncated]))
    assert gae(*one_step, 0.5, 0.7).tolist() == [expected]


def test_a_terminal_states_value_is_never_read():
    s = random_steps(1, 0.4)
    poisoned = s._replace(next_value=np.where(s.terminated, np.nan, s.next_value))
    np.testing.assert_array_equal(gae(*poisoned, 0.9, 0.8), gae(*s, 0.9, 0.8))


def test_arrays_of_different_shapes_are_refused():
    s = random_steps(0, 0.1)
    with pytest.raises(ValueError, match=r"one shape.*\(12, 3, 1\)"):
        estimators.gae(*s._replace(value=s.value[..., None]), 0.9, 0.9)


@pytest.mark.parametrize("n", [0, -1, 2.5])
def test_n_must_be_a_whole_number_of_steps(n):
    with pytest.raises(ValueError, match="n must be a whole number"):
        estimators.n_step(*random_steps(0, 0.1), 0.9, n)
