import os

import gymnasium
import pytest

from matinee import A2C, PPO, Agent, compiler
from matinee.training.one_core import one_core_for

pytestmark = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or compiler.device().platform != "cpu",
    reason="only for Linux on a CPU",
)


def test_only_short_updates_are_kept_on_one_core():
    assert one_core_for(Agent(A2C(), "CartPole-v1").trainee.program)
    assert not one_core_for(Agent(PPO(), "CartPole-v1").trainee.program)


def test_the_users_code_keeps_all_its_cores_and_its_environment_variables():
    cores, variables, seen = os.sched_getaffinity(0), dict(os.environ), []

    def note(reward):
        seen.append(os.sched_getaffinity(0))
        return reward

    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), note)
    Agent(A2C(hidden=(8,)), env, n_envs=1).learn(64)
    assert seen == [cores] * 64
    assert os.sched_getaffinity(0) == cores
    assert os.environ.get("PJRT_NPROC") == variables.get("PJRT_NPROC")
