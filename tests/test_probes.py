"""Every algorithm, on both collectors and five seeds, learns values that are known exactly."""

import functools

import pytest

from matinee import A2C, A3C, DDPG, IMPALA, PPO, REINFORCE, SAC, TD3, TRPO, ActorCritic, Agent, Linear
from matinee.algorithms.catalogue import ALGORITHMS, algorithm_name
from tests import probes
from tests.probes import GAMMA, OBS, CompiledProbes, Probes, signed

ON_STEPS, OFF_STEPS = 8000, 2400
ON = {"gamma": GAMMA, "hidden": (32,), "n_steps": 4, "learning_rate": Linear(0.01, 0, ON_STEPS)}
OFF = {"gamma": GAMMA, "hidden": (32,), "learning_rate": Linear(0.01, 0, OFF_STEPS), "tau": 0.1}
OFF |= {"n_envs": 4, "batch_size": 32, "learning_starts": 200, "buffer_size": 1000}

CASES = {
    "ppo": (PPO(**ON, n_epochs=2, batch_size=16), "discrete"),
    "ppo-continuous": (PPO(**ON, n_epochs=2, batch_size=16), "continuous"),
    "trpo": (TRPO(**ON, n_epochs=2, batch_size=16), "discrete"),
    "trpo-continuous": (TRPO(**ON, n_epochs=2, batch_size=16), "continuous"),
    "a2c": (A2C(**ON), "discrete"),
    "a3c": (A3C(**ON), "discrete"),
    "impala": (IMPALA(**ON), "discrete"),
    "reinforce": (REINFORCE(**ON), "discrete"),
    "reinforce-baseline": (REINFORCE.preset("baseline", **ON), "continuous"),
    "actor-critic-q": (ActorCritic(**ON, estimator="q", q_critic="sarsa"), "discrete"),
    "sac": (SAC(**OFF, ent_coef=0.001), "continuous"),
    "sac-discrete": (SAC(**OFF, ent_coef=0.001, n_steps=3), "discrete"),
    "ddpg": (DDPG(**OFF), "continuous"),
    "td3": (TD3(**OFF, n_steps=2), "continuous"),
}
WITH_CRITIC = [name for name in CASES if name != "reinforce"]

pytestmark = pytest.mark.parametrize("collector", ["gymnasium", "compiled"])


@functools.cache
def trained(case, collector):
    algorithm, actions = CASES[case]
    env = CompiledProbes(actions) if collector == "compiled" else functools.partial(Probes, actions)
    agents = [Agent(algorithm, env, seed=seed, workers=1) for seed in range(5)]
    for agent in agents:
        agent.learn(OFF_STEPS if hasattr(algorithm, "tau") else ON_STEPS).close()
    return agents


def values(case, collector, state):
    return [agent.value(OBS[state]) for agent in trained(case, collector)]


def all_near(value):
    return pytest.approx([value] * 5, abs=0.1)


def test_every_algorithm_is_probed(collector):
    assert {algorithm_name(algorithm) for algorithm, _ in CASES.values()} == set(ALGORITHMS)


@pytest.mark.parametrize("case", WITH_CRITIC)
def test_terminated_step_has_no_successor_value(case, collector):
    assert values(case, collector, probes.ENDS) == all_near(1)
    assert values(case, collector, probes.PRIZE) == all_near(2)


@pytest.mark.parametrize("case", WITH_CRITIC)
def test_truncated_step_bootstraps_from_true_successor(case, collector):
    assert values(case, collector, probes.CUT_OFF) == all_near(1 + GAMMA * 2)


@pytest.mark.parametrize("case", WITH_CRITIC)
def test_termination_wins_when_both_flags_are_set(case, collector):
    assert values(case, collector, probes.ENDS_AT_LIMIT) == all_near(1)


@pytest.mark.parametrize("case", WITH_CRITIC)
def test_later_rewards_are_discounted(case, collector):
    assert values(case, collector, probes.DELAYS) == all_near(GAMMA * 1)
    assert values(case, collector, probes.WAITS) == all_near(GAMMA * (1 + GAMMA * 2))


@pytest.mark.parametrize("case", CASES)
def test_policy_takes_the_action_that_each_state_rewards(case, collector):
    for agent in trained(case, collector):
        assert signed(agent.act(OBS[probes.WANTS_LOW])) < -0.7
        assert signed(agent.act(OBS[probes.WANTS_HIGH])) > 0.7
