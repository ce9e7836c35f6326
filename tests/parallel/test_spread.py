import os
import signal

import gymnasium
import numpy as np
import pytest

import matinee
from matinee import PPO, REINFORCE, SAC, Agent
from matinee.errors import TrainingError
from tests.parallel.lab import Lab, Overheated, assert_same, is_gone

SMALL = PPO(n_envs=5, n_steps=32, batch_size=80, n_epochs=1)


class Switchboard(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Dict(key=gymnasium.spaces.Discrete(3), dial=gymnasium.spaces.Box(-1, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        obs = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return obs, action["key"] * action["dial"][0], self.np_random.random() < 0.1, False, {}


@pytest.fixture(scope="module")
def agent():
    with Agent(SMALL, Lab, workers=2) as agent:
        yield agent
        pids = set(agent.call_env("pid")) - {os.getpid()}
    assert all(map(is_gone, pids))


@pytest.mark.parametrize(
    ("algorithm", "env", "workers"),
    [
        (SMALL, Lab, 3),
        (REINFORCE(n_envs=3), Switchboard, 2),  # whole episodes, so copies idle
        pytest.param(
            SAC(n_envs=2, hidden=(16,), learning_starts=500), "Pendulum-v1", 2, marks=pytest.mark.slow
        ),
        pytest.param(PPO(n_envs=2, n_steps=128, memory="gru"), "Taxi-v4", 2, marks=pytest.mark.slow),
    ],
)
def test_workers_change_no_bit(algorithm, env, workers):
    with Agent(algorithm, env, workers=workers) as spread, Agent(algorithm, env) as alone:
        assert_same(spread.learn(1500), alone.learn(1500))


def test_resumed_run_equals_an_unbroken_one(tmp_path):
    with Agent(SMALL, Lab, workers=2, out=tmp_path / "run") as first:
        first.learn(1000)
    with matinee.resume(tmp_path / "run", env=Lab) as resumed, Agent(SMALL, Lab) as unbroken:
        assert len(set(resumed.learn(1000).call_env("pid"))) == 2
        np.testing.assert_array_equal(resumed.call_env("state"), unbroken.learn(2000).call_env("state"))


def test_this_process_steps_a_share_and_every_copy_can_be_reached(agent):
    pids = agent.call_env("pid")
    assert pids[:2] == [os.getpid()] * 2 and len(pids) == 5 and os.getpid() not in pids[2:]
    agent.set_env_attr("level", 3)
    agent.call_env("promote", by=1)
    assert agent.call_env("level") == [4] * 5


def test_error_arrives_with_its_traceback_and_training_can_go_on(agent):
    agent.set_env_attr("spared", os.getpid())
    agent.set_env_attr("fault", "raise")
    with pytest.raises(Overheated) as caught:
        agent.learn(500)
    assert "in step" in str(caught.value.__cause__)
    agent.set_env_attr("fault", None)
    before = agent.steps
    assert agent.learn(500).steps >= before + 500


def test_killed_worker_ends_the_call_and_is_replaced_for_the_next(agent):
    agent.set_env_attr("level", 8)
    victim = agent.call_env("pid")[-1]
    with pytest.raises(TrainingError, match=f"{victim} was ended by signal 9"):
        agent.learn(100_000, lambda *_: os.kill(victim, signal.SIGKILL))
    assert agent.learn(500).call_env("level") == [8] * 5
