"""What A3C and IMPALA both promise, with two real workers."""

import os
import signal
import time

import numpy as np
import pytest

import matinee
from matinee import A3C, IMPALA, Agent
from matinee.errors import TrainingError
from tests.parallel.lab import Lab, Overheated, is_gone, leaves

COPIES, ROLLOUT = 2, 10
ALGORITHMS = [A3C(n_envs=COPIES, n_steps=5), IMPALA(n_envs=COPIES, n_steps=5)]


@pytest.fixture(scope="module", params=ALGORITHMS, ids=["A3C", "IMPALA"])
def agent(request):
    with Agent(request.param, lambda: Lab(), workers=2) as agent:
        yield agent
        pids = agent.call_env("pid")
    assert all(map(is_gone, pids))


def test_every_step_is_counted_and_workers_are_still_afterwards(agent):
    counted, before, pids = sum(agent.call_env("count")), agent.steps, agent.call_env("pid")
    assert len(pids) == 2 * COPIES and len({*pids, os.getpid()}) == 3
    agent.learn(3000)
    time.sleep(0.1)
    assert sum(agent.call_env("count")) - counted == agent.steps - before
    assert abs(agent.steps - before - 3000) <= 2 * ROLLOUT
    assert agent.call_env("pid") == pids
    assert agent.history["steps"][-1] == agent.steps


def test_returns_are_those_of_whole_episodes(agent):
    history = agent.learn(3000).history
    ended = history["episodes"] > 0
    assert ended.any()
    np.testing.assert_allclose(history["episode_return"][ended], history["episode_length"][ended], 1e-6)
    assert np.isfinite(history["value_loss"]).any() and "info/level" in history


def test_workers_overlap_and_so_their_gradients_are_stale(agent):
    agent.set_env_attr("pause", 0.005)
    agent.learn(200)
    agent.set_env_attr("pause", 0)
    naps = agent.call_env("naps")
    assert any(a < d and c < b for a, b in naps[0] for c, d in naps[-1])
    assert agent.history["staleness"][-1] > 0.3


def test_workers_draw_different_numbers(agent):
    states = [tuple(state) for state in agent.learn(500).call_env("state")]
    assert len(set(states)) == len(states)


def test_run_that_stops_early_is_what_its_callback_saw(agent):
    seen = []

    def look(agent, metrics):
        seen.append((metrics["steps"], leaves(agent)))
        time.sleep(0.05)
        return False

    agent.learn(1_000_000, look)
    ((steps, weights),) = seen
    assert agent.steps == steps
    for a, b in zip(weights, leaves(agent), strict=True):
        np.testing.assert_array_equal(a, b)


def test_callback_can_change_the_environments(agent):
    agent.set_env_attr("level", 0)
    calls = []
    agent.learn(3000, lambda agent, _: calls.append(agent.call_env("promote", 1)))
    assert agent.call_env("level") == [len(calls)] * 2 * COPIES


def test_saved_agent_acts_alike(agent, tmp_path):
    agent.learn(100).save(tmp_path / "agent.safetensors")
    obs = np.float32([0.1, -0.2, 0.03, 0.4])
    assert matinee.load(tmp_path / "agent.safetensors").value(obs) == agent.value(obs)


def test_error_arrives_with_its_traceback_and_training_can_go_on(agent):
    agent.set_env_attr("fault", "raise")
    with pytest.raises(Overheated, match="the motor is at 90") as caught:
        agent.learn(1000)
    assert 'raise Overheated("the motor", 90)' in str(caught.value.__cause__)
    agent.set_env_attr("fault", None)
    before = agent.steps
    assert agent.learn(500).steps >= before + 500


def test_killed_worker_is_replaced_and_keeps_what_it_was_told(agent):
    agent.set_env_attr("level", 10)
    agent.call_env("promote", 5)
    victim, before = agent.call_env("pid")[0], agent.steps
    to_kill = [victim]
    agent.learn(6000, lambda *_: os.kill(to_kill.pop(), signal.SIGKILL) if to_kill else None)
    assert agent.steps >= before + 6000 - 2 * ROLLOUT
    assert len(set(agent.call_env("pid")) - {victim}) == 2
    assert agent.learn(3000).call_env("level") == [15] * 2 * COPIES
    assert min(agent.call_env("count")) > 0


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=["A3C", "IMPALA"])
def test_workers_that_keep_dying_end_the_run(algorithm):
    with Agent(algorithm, Lab, workers=2) as agent:
        agent.set_env_attr("fault", "die")
        with pytest.raises(TrainingError, match=r"keeps dying.*exited with code 7"):
            agent.learn(1000)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [A3C, IMPALA])
@pytest.mark.parametrize(
    ("env", "settings"), [("jax/Pendulum-v1", {"memory": "gru"}), ("Taxi-v4", {"optimizer": "adam"})]
)
def test_workers_take_compiled_environments_memory_and_masks(kind, env, settings):
    with Agent(kind(**settings), env, workers=2) as agent:
        before = leaves(agent)[0]
        assert np.isfinite(agent.learn(5000).history["episode_return"]).any()
        assert not np.array_equal(leaves(agent)[0], before)
