"""Targets are constants, and the actor's loss leaves the critics alone.

With tables and plain SGD, a critic's step is then known exactly: towards its target, in the visited entry.
A gradient through a target, or from the actor's loss, would add to that step or move another entry.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

from matinee import A2C, A3C, IMPALA, PPO, REINFORCE, ActorCritic, Spaces
from matinee.algorithms.on_policy import unroll
from tests.algorithms.exact import (
    GAMMA,
    PLAIN_ON_POLICY,
    SPACES,
    random_state,
    softmax,
    tables,
    walk,
)

STEPS, RATE = 3, 0.3
SETTINGS = PLAIN_ON_POLICY | {"learning_rate": RATE, "vf_coef": 0.5}
ROLLOUT = walk(SPACES, STEPS)  # state 3 is only ever a successor
HERE, TAKEN, REWARD = np.arange(STEPS), np.ravel(ROLLOUT.action.discrete), np.ravel(ROLLOUT.reward)


def before_and_after(algorithm):
    state = random_state(algorithm, SPACES)
    log_prob = np.log(softmax(tables(state.policy)[0]))[HERE, TAKEN, None]
    rollout = ROLLOUT._replace(extras={"log_prob": log_prob})
    after, _ = jax.jit(algorithm.update)(state, rollout, jax.random.key(0))
    return tables(state.policy), jax.tree.map(np.array, tables(after.policy))


def actors_step(logits, signal):
    score = np.eye(logits.shape[1])[TAKEN] - softmax(logits[HERE])
    return np.pad(RATE / STEPS * signal[:, None] * score, ((0, 1), (0, 0)))


@pytest.mark.parametrize(
    ("algorithm", "actors_weights", "critics_weights"),  # of δ_j, γ δ_{j+1} and γ² δ_{j+2}
    [
        (ActorCritic(estimator="td", critic="monte_carlo", **SETTINGS), [1, 0, 0], [1, 1, 1]),
        (ActorCritic(estimator="n_step", lookahead=2, critic="td", **SETTINGS), [1, 1, 0], [1, 0, 0]),
        (ActorCritic(gae_lambda=0.5, critic_lambda=0.1, **SETTINGS), [1, 0.5, 0.25], [1, 0.1, 0.01]),
        (ActorCritic(gae_lambda=0, critic="n_step", critic_lookahead=2, **SETTINGS), [1, 0, 0], [1, 1, 0]),
        (REINFORCE.preset("baseline", **SETTINGS), [1, 1, 1], [1, 1, 1]),
        (A2C(gae_lambda=1, **SETTINGS), [1, 1, 1], [1, 1, 1]),
        (A3C(gae_lambda=1, **SETTINGS), [1, 1, 1], [1, 1, 1]),
        (IMPALA(rho_max=1, c_max=1, **SETTINGS), [1, 1, 1], [1, 1, 1]),
        (PPO(gae_lambda=0.5, n_epochs=1, batch_size=STEPS, **SETTINGS), [1, 0.5, 0.25], [1, 0.5, 0.25]),
    ],
    ids=lambda x: type(x).__name__,
)
def test_v_and_the_actor_each_take_their_own_step_alone(algorithm, actors_weights, critics_weights):
    (logits, v, _), (new_logits, new_v, _) = before_and_after(algorithm)
    delta = REWARD + GAMMA * v[1:] - v[:-1]

    def estimate(weights):
        return np.array([((weights * GAMMA**HERE)[: STEPS - j] * delta[j:]).sum() for j in HERE])

    np.testing.assert_allclose(new_v - v, [*RATE / STEPS * estimate(critics_weights), 0], atol=1e-6)
    np.testing.assert_allclose(new_logits - logits, actors_step(logits, estimate(actors_weights)), atol=1e-6)


@pytest.mark.parametrize("q_critic", ["sarsa", "expected_sarsa", "q_learning"])
def test_q_and_the_actor_each_take_their_own_step_alone(q_critic):
    algorithm = ActorCritic(estimator="advantage", q_critic=q_critic, **SETTINGS)
    (logits, v, q), (new_logits, _, new_q) = before_and_after(algorithm)
    candidates = {
        "sarsa": [q[HERE + 1, [*TAKEN[1:], last]] for last in range(3)],  # the last action is sampled
        "expected_sarsa": [(softmax(logits) * q).sum(axis=1)[1:]],
        "q_learning": [q.max(axis=1)[1:]],
    }[q_critic]

    def step(next_q):
        change = np.zeros_like(q)
        change[HERE, TAKEN] = RATE / STEPS * (REWARD + GAMMA * next_q - q[HERE, TAKEN])
        return change

    assert any(np.allclose(new_q - q, step(next_q), atol=1e-6) for next_q in candidates)
    np.testing.assert_allclose(new_logits - logits, actors_step(logits, q[HERE, TAKEN] - v[HERE]), atol=1e-6)


def test_continuous_expected_sarsa_is_exact_for_a_q_that_is_linear_in_the_action():
    spaces, algorithm = (
        Spaces(SPACES.observation_space, Box(-1, 1, (2,))),
        ActorCritic(estimator="q", **SETTINGS),
    )
    policy, rollout = random_state(algorithm, spaces).policy, walk(spaces, STEPS)
    targets = jax.jit(lambda key: algorithm.targets(policy, rollout, unroll(policy, rollout), key))
    successors = unroll(policy, rollout._replace(obs=rollout.next_obs))
    expected = rollout.reward + GAMMA * successors.q(successors.policy.mode())
    np.testing.assert_allclose(targets(jax.random.key(0)).q, expected, atol=1e-5)


def test_q_learning_maximises_over_the_successors_legal_actions():
    algorithm = ActorCritic(estimator="q", q_critic="q_learning", **SETTINGS)
    policy = random_state(algorithm, SPACES).policy
    q = tables(policy)[2]
    legal = jnp.asarray(q < q.max(axis=1, keepdims=True))[:, None, None]
    rollout = ROLLOUT._replace(mask=legal[:-1], next_mask=legal[1:])
    targets = jax.jit(lambda key: algorithm.targets(policy, rollout, unroll(policy, rollout), key))
    np.testing.assert_allclose(
        targets(jax.random.key(0)).q[:, 0], REWARD + GAMMA * np.sort(q)[1:, -2], atol=1e-6
    )
