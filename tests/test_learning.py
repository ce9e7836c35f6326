"""With default settings, each of five seeds reaches the score. `pytest -m slow -s` prints when."""

import statistics

import pytest

from matinee import A2C, DDPG, PPO, REINFORCE, SAC, TD3, TRPO, ActorCritic, Agent
from matinee.algorithms.signals import ESTIMATORS
from tests.extras import require_for

pytestmark = pytest.mark.slow

NOISY = ("total_return", "q")
TASKS = {  # algorithm, environment, score, steps between checks, most steps
    "ppo-cartpole": (PPO(), "CartPole-v1", 475, 5_000, 100_000),
    "a2c-cartpole": (A2C(), "CartPole-v1", 475, 10_000, 500_000),
    "ppo-lander": (PPO(), "LunarLander-v3", 200, 25_000, 1_000_000),
    "trpo-cartpole": (TRPO(), "CartPole-v1", 475, 5_000, 40_000),
    "trpo-hopper": (TRPO(), "Hopper-v5", 2000, 25_000, 600_000),
    "sac-pendulum": (SAC(), "Pendulum-v1", -200, 1_000, 30_000),
    "td3-pendulum": (TD3(), "Pendulum-v1", -200, 1_000, 30_000),
    "ddpg-pendulum": (DDPG(), "Pendulum-v1", -200, 1_000, 30_000),
    "sac-cartpole": (SAC(), "CartPole-v1", 450, 1_000, 100_000),
    "reinforce-cartpole": (REINFORCE(), "CartPole-v1", 450, 20_000, 2_000_000),
} | {
    f"{name}-cartpole": (
        ActorCritic(estimator=name),
        "CartPole-v1",
        200 if name in NOISY else 450,
        20_000,
        2_000_000,
    )
    for name in ESTIMATORS
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("task", TASKS)
def test_defaults_reach_the_score(task, seed):
    algorithm, env, score, interval, most = TASKS[task]
    require_for(env)
    with Agent(algorithm, env, seed=seed) as agent:
        while agent.steps < most:
            agent.learn(interval)
            # A first look, then a confirmation on three times as many fresh episodes.
            if agent.evaluate(10, seed=2 * agent.steps).mean >= score:
                confirmed = agent.evaluate(30, seed=2 * agent.steps + 1).mean
                if confirmed >= score:
                    print(f"\n{task} seed {seed}: {confirmed:.0f} after {agent.steps:,} steps")
                    return
    pytest.fail(f"no confirmed {score} within {most:,} steps")


def final_scores(algorithm):
    scores = []
    for seed in range(5):
        with Agent(algorithm, "CartPole-v1", seed=seed) as agent:
            scores.append(agent.learn(100_000).evaluate(20).mean)
    print(scores)
    return scores


def test_the_a2c_papers_preset_learns_cartpole_with_its_sixteen_copies():
    assert min(final_scores(A2C.preset("paper"))) > 200  # A random policy scores 22.


def test_the_a2c_papers_preset_mostly_learns_cartpole_with_one_copy_if_it_does_not_clip():
    assert statistics.median(final_scores(A2C.preset("paper", n_envs=1, max_grad_norm=None))) > 100
