"""The gradient that training computes, from the collectors' own rollouts, against the true ∇J."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from matinee import ActorCritic, Agent, Estimator, Linear
from matinee.algorithms.signals import ESTIMATORS
from tests.algorithms.exact import (
    ACTIONS,
    MDP,
    PLAIN_ON_POLICY,
    STATES,
    CompiledMDP,
    GymnasiumMDP,
    batches,
    tables,
    tabular_state,
    with_methods,
)

COPIES, N_STEPS, ROLLOUTS = 32, 32, 64
TOLERANCE = 5  # standard errors: chance exceeds it in one of 200,000 entries

SOURCES = {  # each on an MDP of its own
    "compiled": lambda mdp: CompiledMDP(mdp, 97),  # a limit that one episode in 10**9 reaches
    "gymnasium": lambda mdp: functools.partial(GymnasiumMDP, mdp),
    "dummy steps": lambda mdp: SyncVectorEnv(
        [lambda: GymnasiumMDP(mdp)] * COPIES, autoreset_mode=AutoresetMode.NEXT_STEP
    ),
}


def bootstrapped_q(e):
    return e.rollout.reward + e.gamma * jnp.where(e.rollout.terminated, 0, e.next_value)


MEMBERS = {name: {"estimator": name} for name in ESTIMATORS} | {
    "mix": {"estimator": {"total_return": 0.25, "td": 1.0, "q": -0.25}},
    "baseline function": {"estimator": "baseline", "baseline": lambda state: 0.5 * state - 1},
    "own": {"estimator": bootstrapped_q},
}
EXACT = PLAIN_ON_POLICY | {"discount_gradient": True, "lookahead": 2, "gae_lambda": 0.7}


@functools.cache
def collected(source):
    mdp = MDP.random(list(SOURCES).index(source))
    algorithm = ActorCritic(estimator="reward_to_go", n_envs=COPIES, n_steps=N_STEPS, **EXACT)
    state = tabular_state(algorithm, mdp.logits, None, None)
    return mdp, batches(algorithm, state, SOURCES[source](mdp), ROLLOUTS * COPIES * N_STEPS)


@functools.cache
def member(name, **changes):
    algorithm = ActorCritic(**EXACT | MEMBERS[name] | changes)
    return algorithm, jax.jit(lambda *args: tables(algorithm.gradient(*args, jax.random.key(0))[0])[0])


def miss(source, name, spoil=lambda rollout: rollout, **changes):
    """The worst entry's distance from ∇J in standard errors, and the largest standard error over |∇J|."""
    (mdp, rollouts), (algorithm, gradient) = collected(source), member(name, **changes)
    policy, truth = tabular_state(algorithm, mdp.logits, mdp.v(), mdp.q()).policy, mdp.true_gradient()
    sums = np.array([-np.array(gradient(policy, spoil(r))) * r.valid.sum() for r in rollouts])
    episodes = np.array([(r.done & r.valid).sum() for r in rollouts])
    errors = (sums - episodes[:, None, None] * truth) / episodes.mean()  # of mean 0, by Wald's identity
    standard_error = errors.std(axis=0, ddof=1) / np.sqrt(len(errors))
    return abs(errors.mean(axis=0) / standard_error).max(), standard_error.max() / np.linalg.norm(truth)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", MEMBERS)
def test_the_gradient_summed_per_episode_is_the_true_one(source, name):
    distance, resolution = miss(source, name)
    assert distance < TOLERANCE
    assert resolution < 0.03


@pytest.mark.parametrize("source", SOURCES)
def test_the_oracle_fails_without_the_discount_factor(source):
    assert miss(source, "gae", discount_gradient=False)[0] > 2 * TOLERANCE


@pytest.mark.parametrize("name", MEMBERS)
def test_the_oracle_fails_if_actions_are_one_step_late(name):
    def late(rollout):
        return rollout._replace(action=jax.tree.map(lambda x: np.roll(x, 1, axis=0), rollout.action))

    assert miss("compiled", name, late)[0] > 2 * TOLERANCE


@pytest.mark.parametrize("name", [name for name in MEMBERS if name != "total_return"])
def test_the_oracle_fails_if_steps_are_counted_from_one(name):
    assert miss("compiled", name, lambda rollout: rollout._replace(t=rollout.t + 1))[0] > TOLERANCE


@pytest.mark.parametrize("source", SOURCES)
def test_rollouts_hold_whole_episodes_and_nothing_else(source):
    for rollout in collected(source)[1]:
        for t, done, valid in zip(rollout.t.T, rollout.done.T, rollout.valid.T, strict=True):
            t, done = t[valid], done[valid]
            assert done[-1]
            np.testing.assert_array_equal(t, np.where(np.roll(done, 1), 0, np.roll(t, 1) + 1))


STANDS_STILL = Estimator(lambda e: jnp.zeros_like(e.q), critics="vq")


@pytest.mark.parametrize(
    ("critic", "q_critic", "true_q"),
    [
        ("td", "sarsa", MDP.q),
        ("n_step", "expected_sarsa", MDP.q),
        ("td_lambda", "q_learning", MDP.optimal_q),
        ("monte_carlo", "sarsa", MDP.q),
    ],
)
def test_critics_converge_under_a_fixed_policy(critic, q_critic, true_q):
    mdp, steps = MDP.random(3), 2_000_000
    algorithm = ActorCritic(estimator=STANDS_STILL, critic=critic, q_critic=q_critic, **PLAIN_ON_POLICY)
    algorithm = dataclasses.replace(
        algorithm, n_envs=64, n_steps=5, lookahead=2, vf_coef=0.5, learning_rate=Linear(0.3, 0, steps)
    )
    start = tabular_state(algorithm, mdp.logits, np.zeros(STATES), np.zeros((STATES, ACTIONS)))
    # Time limits and rollouts cut most sums short, and only correct bootstrapping hides that.
    agent = Agent(with_methods(algorithm, init=lambda *_: start), CompiledMDP(mdp, 3)).learn(steps)

    assert abs(mdp.optimal_q() - mdp.q()).min() > 0.2
    np.testing.assert_allclose([agent.value(s) for s in range(STATES)], mdp.v(), atol=0.04)
    q = [[agent.value(s, a) for a in range(ACTIONS)] for s in range(STATES)]
    np.testing.assert_allclose(q, true_q(mdp), atol=0.04)
