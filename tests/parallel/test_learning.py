import pytest

from matinee import A3C, IMPALA, Agent

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("kind", "env", "target"),
    [(A3C, "CartPole-v1", 475), (IMPALA, "CartPole-v1", 475), (A3C, "InvertedPendulum-v5", 950)],
)
def test_defaults_reach_the_target_with_two_workers(kind, env, target, seed):
    with Agent(kind(), env, seed=seed, workers=2) as agent:
        score = agent.learn(300_000).evaluate(20).mean
    print(f"{kind.__name__} on {env}, seed {seed}: {score}")
    assert score >= target
