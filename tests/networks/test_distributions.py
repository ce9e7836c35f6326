import decimal
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matinee.networks.distributions import Categorical, Distribution, Gaussian, joint_index

KEY = jax.random.key(0)
COUNTS = (2, 3)
LOGITS = np.float32([[0.3, -1.0, 5.0], [1.0, 0.2, -0.5]])  # the first choice has no third option
MASK = np.array([[True, True, False], [True, False, True]])


@jax.jit
@jax.value_and_grad
def squashed_log_prob(parameters, noise):
    return Gaussian(parameters[:1], parameters[1:], squashed=True).log_prob_at(noise[None])


def exact_squashed_log_prob(mean, log_std, noise):
    """log N(x) − log(1 − tanh² x), written naively, with enough digits to get away with it."""
    with decimal.localcontext(prec=400):
        grown = (2 * decimal.Decimal(mean + math.exp(log_std) * noise)).exp()
        slope = 1 - ((grown - 1) / (grown + 1)) ** 2
        return -(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2 - float(slope.ln())


@given(st.floats(-200, 200, width=32), st.floats(-20, 2, width=32), st.floats(-6, 6, width=32))
def test_the_squashed_log_probability_is_exact(mean, log_std, noise):
    log_prob, _ = squashed_log_prob(np.float32([mean, log_std]), np.float32(noise))
    assert log_prob == pytest.approx(exact_squashed_log_prob(mean, log_std, noise), rel=1e-5, abs=2e-5)


@pytest.mark.parametrize("mean", [-300.0, -12.0, 12.0, 300.0])
def test_the_squashed_log_probability_and_its_gradient_are_exact_where_tanh_rounds_to_the_bound(mean):
    assert abs(Gaussian(np.float32([mean]), np.zeros(1), squashed=True).at(0.5)) == 1
    log_prob, gradient = squashed_log_prob(np.float32([mean, 0]), np.float32(0.5))
    assert log_prob == pytest.approx(exact_squashed_log_prob(mean, 0, 0.5), rel=1e-6)
    np.testing.assert_allclose(gradient, [2 * np.sign(mean), np.sign(mean) - 1], atol=1e-5)


@pytest.mark.parametrize("squashed", [False, True])
def test_a_gaussians_density_integrates_to_one_over_its_actions(squashed):
    noise = np.linspace(-6, 6, 4001, dtype=np.float32)[:, None]
    pi = Gaussian(np.full_like(noise, 0.4), np.full_like(noise, -0.7), squashed)
    assert np.trapezoid(np.exp(pi.log_prob_at(noise)), pi.at(noise)[:, 0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("mask", [None, MASK])
def test_joint_probabilities_are_products_over_the_legal_options(mask):
    weights = np.exp(LOGITS) * (np.arange(3) < np.array(COUNTS)[:, None] if mask is None else mask)
    first, second = weights / weights.sum(axis=-1, keepdims=True)
    actions = np.int32(list(itertools.product(*map(range, COUNTS))))
    expected, pi = first[actions[:, 0]] * second[actions[:, 1]], Categorical(LOGITS, COUNTS, mask)
    legal = expected[expected > 0]

    assert joint_index(actions, COUNTS).tolist() == list(range(6))
    assert pi.joint_legal().tolist() == (expected > 0).tolist()
    np.testing.assert_allclose(pi.joint_probs(), expected, atol=1e-6)
    np.testing.assert_allclose(np.exp([pi.log_prob(action) for action in actions]), expected, atol=1e-6)
    assert pi.entropy() == pytest.approx(-(legal * np.log(legal)).sum(), rel=1e-5)
    assert pi.max_entropy() == pytest.approx(np.log(len(legal)), rel=1e-6)


def test_illegal_options_get_no_gradient_and_no_nan():
    gradient = jax.jit(jax.grad(lambda logits: Categorical(logits, COUNTS, MASK).entropy()))(LOGITS)
    assert np.isfinite(gradient).all() and ((gradient != 0) == MASK).all()


def test_samples_of_a_mixed_action_follow_its_distribution():
    mean, log_std = jnp.array([0.5, -2.0]), jnp.array([-1.0, 0.3])
    pi = Distribution(Categorical(LOGITS, COUNTS, MASK), Gaussian(mean, log_std))
    actions = jax.jit(jax.vmap(pi.sample))(jax.random.split(KEY, 40_000))
    discrete, continuous = map(np.array, actions)
    frequency = np.bincount(joint_index(discrete, COUNTS), minlength=6) / len(discrete)

    np.testing.assert_allclose(frequency, pi.discrete.joint_probs(), atol=0.01)
    assert not frequency[~pi.discrete.joint_legal()].any()
    np.testing.assert_allclose(continuous.mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(continuous.std(axis=0), np.exp(log_std), rtol=0.02)
    np.testing.assert_allclose(np.corrcoef(np.hstack([discrete, continuous]).T), np.eye(4), atol=0.02)
    assert -jax.jit(jax.vmap(pi.log_prob))(actions).mean() == pytest.approx(float(pi.entropy()), abs=0.03)


def test_the_kl_of_a_mixed_action_is_the_expected_log_ratio():
    p = Distribution(Categorical(LOGITS, COUNTS, MASK), Gaussian(jnp.array([0.5]), jnp.array([-0.3])))
    q = Distribution(Categorical(-LOGITS, COUNTS, MASK), Gaussian(jnp.array([-0.2]), jnp.array([0.2])))
    legal, x = p.discrete.joint_legal(), np.linspace(-6, 6, 2001, dtype=np.float32)[:, None]
    ours, theirs = (pi.discrete.joint_probs()[legal] for pi in (p, q))
    log_p, log_q = (jax.vmap(pi.continuous.log_prob)(x) for pi in (p, q))
    expected = (ours * np.log(ours / theirs)).sum() + np.trapezoid(np.exp(log_p) * (log_p - log_q), x[:, 0])
    assert p.kl(q) == pytest.approx(float(expected), rel=1e-4)
    assert p.kl(p) == 0
