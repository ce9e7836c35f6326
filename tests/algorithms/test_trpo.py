"""TRPO's step against the exact natural gradient, and against its KL limit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from matinee import TRPO, Spaces
from matinee.algorithms.on_policy import OnPolicyState, unroll
from tests.algorithms.exact import (
    ACTIONS,
    GAMMA,
    PLAIN_ON_POLICY,
    SPACES,
    STATES,
    random_state,
    softmax,
    tables,
    tabular_state,
    walk,
)
from tests.algorithms.test_oracle import SOURCES, collected

KEY = jax.random.key(0)
UNDAMPED = PLAIN_ON_POLICY | {"cg_damping": 1e-6, "cg_max_steps": 30, "learning_rate": 0.1, "gae_lambda": 0}
MIXED = Tuple([Discrete(3), Box(-1, 1, (2,))])


def centred(table):
    """A unit vector, without the constant in each state that a softmax ignores."""
    table = table - table.mean(axis=1, keepdims=True)
    return table / np.linalg.norm(table)


def natural_gradient(mdp):
    """F⁺∇J, with F = E[∇ log π ∇ log πᵀ] over the discounted visits of each state."""
    pi = softmax(mdp.logits)
    flow = np.einsum("sa,san->sn", pi * (1 - mdp.ends), mdp.moves)
    visits = np.linalg.inv(np.eye(STATES) - GAMMA * flow)[0]
    scores = np.einsum("st,sab->satb", np.eye(STATES), np.eye(ACTIONS) - pi[:, None]).reshape(pi.size, -1)
    fisher = scores.T @ ((visits[:, None] * pi).reshape(-1, 1) * scores)
    return (np.linalg.pinv(fisher, 1e-10) @ mdp.true_gradient().ravel()).reshape(pi.shape)


@pytest.mark.parametrize("source", SOURCES)
def test_the_step_follows_the_exact_natural_gradient_to_the_kl_limit(source):
    (mdp, rollouts), algorithm = (
        collected(source),
        TRPO(**UNDAMPED, target_kl=0.01, n_epochs=1, batch_size=10**6),
    )
    steps = jax.tree.map(lambda *x: np.concatenate(x) if np.ndim(x[0]) > 1 else x[0], *rollouts)
    state = tabular_state(algorithm, mdp.logits, mdp.v(), None)
    logits = np.array(tables(jax.jit(algorithm.update)(state, steps, KEY)[0].policy)[0])

    truth = centred(natural_gradient(mdp))
    np.testing.assert_allclose(truth, centred(mdp.q()), atol=1e-6)  # Kakade's theorem
    assert np.linalg.norm(centred(logits - mdp.logits) - truth) < 0.03
    assert np.linalg.norm(centred(mdp.true_gradient()) - truth) > 0.3
    old, new = softmax(mdp.logits), softmax(logits)
    assert 0.006 < (old * np.log(old / new)).sum(axis=1)[steps.obs[steps.valid]].mean() <= 0.01
    assert mdp.v(logits)[0] > mdp.v()[0]


def start(algorithm, spaces, steps=24):
    """Random weights, and a rollout of random observations with a masked option and some padding."""
    algorithm, rng, seen = algorithm.fitted_to(spaces), np.random.default_rng(0), spaces.observation_space
    policy = random_state(algorithm, spaces).policy
    obs = rng.uniform(seen.low, seen.high, (steps + 1, 1, *seen.shape)).astype(seen.dtype)
    rollout = walk(spaces, steps)
    mask = np.arange(3) != (np.array(rollout.action.discrete)[..., None] + 1) % 3
    carry = jnp.zeros((steps, 1, algorithm.carry_size(spaces)))
    rollout = rollout._replace(obs=obs[:-1], next_obs=obs[1:], valid=rollout.t < steps - 4, carry=carry)
    state = OnPolicyState(policy, algorithm.init_optimizer(policy))
    return algorithm, state, rollout._replace(mask=mask, next_mask=mask)


def mean_kl(before, after, rollout):
    old, new = (jax.jit(unroll)(state.policy, rollout).policy for state in (before, after))
    discrete = (old.discrete.probs * (old.discrete.log_probs - new.discrete.log_probs)).sum(axis=(-2, -1))
    p, q = (np.exp(2 * pi.continuous.log_std) for pi in (old, new))
    continuous = (np.log(q / p) + (p + (old.continuous.mean - new.continuous.mean) ** 2) / q - 1) / 2
    return (discrete + continuous.sum(axis=-1))[rollout.valid].mean()


VECTORS = Spaces(Box(-1, 1, (3,)), MIXED, masked=True)
IMAGES = Spaces(Box(0, 255, (10, 10, 3), np.uint8), MIXED, masked=True)


def test_the_step_of_a_network_solves_the_damped_fisher_system():
    algorithm, state, rollout = start(
        TRPO(hidden=(4,), cg_max_steps=100, ent_coef=0, target_kl=1e-3), VECTORS
    )
    (weights,), valid = state.policy.buffers, rollout.valid.ravel()

    def outputs(weights):
        pi = unroll(jax.tree.map(lambda _: weights, state.policy), rollout).policy
        parts = pi.discrete.log_probs, pi.continuous.mean, pi.continuous.log_std, pi.log_prob(rollout.action)
        return [x.reshape(len(valid), -1)[valid] for x in parts]

    (log_probs, _, log_std, _), (*jacobians, scores) = outputs(weights), jax.jit(jax.jacrev(outputs))(weights)
    information = np.exp(log_probs), np.exp(-2 * log_std), np.full_like(log_std, 2)
    fisher = sum(np.einsum("ni,nia,nib->ab", m, j, j) for m, j in zip(information, jacobians, strict=True))
    fisher = fisher / valid.sum() + algorithm.cg_damping * np.eye(len(weights))
    x = np.linalg.solve(fisher, (rollout.reward[valid] * scores[:, 0]).mean(axis=0))

    after, metrics = jax.jit(algorithm.improve)(state.policy, rollout, rollout.reward)
    expected = metrics["step_fraction"] * np.sqrt(2e-3 / (x @ fisher @ x)) * x
    assert metrics["step_fraction"] > 0
    np.testing.assert_allclose(after.buffers[0] - weights, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("settings", "spaces"),
    [
        ({}, VECTORS),
        ({"target_kl": 3.0, "cg_damping": 1e-3}, VECTORS),
        ({"shared_torso": True}, VECTORS),
        ({"memory": "lstm", "memory_size": 4}, VECTORS),
        ({"convolutions": ((2, 3, 2),)}, IMAGES),
    ],
    ids=["plain", "backtracking", "shared torso", "memory", "images"],
)
def test_the_kl_limit_holds_over_the_whole_update(settings, spaces):
    algorithm, state, rollout = start(TRPO(hidden=(8,), learning_rate=0.05, batch_size=8, **settings), spaces)
    after, metrics = jax.jit(algorithm.update)(state, rollout, KEY)
    kl = mean_kl(state, after, rollout)
    assert algorithm.target_kl / 4 < kl <= algorithm.target_kl
    assert metrics["kl"] == pytest.approx(float(kl), rel=1e-3)
    assert algorithm.target_kl < 1 or metrics["step_fraction"] < 1
    assert not np.array_equal(after.policy.net.v.weight, state.policy.net.v.weight)


def test_with_no_advantage_the_actor_stays_and_the_critic_takes_its_own_step():
    algorithm, rollout = TRPO(**UNDAMPED, n_epochs=1), walk(SPACES, 3)
    state = random_state(algorithm, SPACES)
    same, metrics = jax.jit(algorithm.improve)(state.policy, rollout, 0 * rollout.reward)
    np.testing.assert_array_equal(same.buffers[0], state.policy.buffers[0])
    assert np.isfinite(list(metrics.values())).all() and metrics["step_fraction"] == 0

    v, new_v = (tables(s.policy)[1] for s in (state, jax.jit(algorithm.update)(state, rollout, KEY)[0]))
    delta = rollout.reward[:, 0] + GAMMA * v[1:] - v[:-1]
    np.testing.assert_allclose(new_v - v, [*0.1 / 3 * delta, 0], atol=1e-6)
