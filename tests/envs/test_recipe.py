import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from matinee import Agent, Environment, evaluate
from matinee.envs.frames import FrameStack
from matinee.envs.source import Source
from matinee.errors import InputError
from tests.envs import samples
from tests.envs.samples import TINY_PPO, Walk, strict


@pytest.mark.parametrize("name", [Walk, "tests.envs.samples:Walk", f"{samples.__file__}:Walk"])
def test_keyword_arguments_and_wrappers_reach_every_copy(name):
    wrappers = ["TimeLimit(max_episode_steps=1)", lambda env: gym.wrappers.TransformReward(env, np.negative)]
    env = cloudpickle.loads(cloudpickle.dumps(Environment(name, kwargs={"pay": 3.0}, wrappers=wrappers)))
    assert evaluate(lambda obs: 1, env, 2).returns.tolist() == [-3, -3]
    assert Agent(TINY_PPO, env).call_env("pay") == [3, 3, 3]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Cartpol-v1", {}, "did you mean 'CartPole-v1'"),
        ("CartPole-v1", {"kwargs": {"gravity": 1}}, "no keyword argument 'gravity'"),
        ("CartPole-v1", {"wrappers": ["TimeLimt"]}, "did you mean 'TimeLimit'"),
        ("CartPole-v1", {"wrappers": ["TimeLimit(print(1))"]}, "plain values"),
        ("CartPole-v1", {"wrappers": ["TimeLimit(steps=1)"]}, "TimeLimit.*steps"),
        ("CartPole-v1", {"wrappers": [lambda env: None]}, "must return an environment"),
        ("CartPole-v1", {"frame_stack": 0}, "frame_stack must be"),
        ("jax/CartPole-v1", {"frame_stack": 2}, "is compiled"),
        ("nonesuch.py:Env", {}, "no file"),
        ("nonesuch:Env", {}, "no module"),
    ],
)
def test_a_bad_recipe_is_explained(name, options, message):
    with pytest.raises(InputError, match=message):
        Environment(name, **options)()


def test_only_a_plain_id_is_made_again_from_a_file():
    again = Environment.from_json(Environment("Pendulum-v1", kwargs={"g": 3.0}, frame_stack=2).to_json())
    assert (again().unwrapped.g, again().observation_space.shape) == (3, (2, 3))
    assert Environment.from_json(Environment("tests.envs.samples:Walk").to_json()) is None
    assert Environment.from_json(Environment("Pendulum-v1", wrappers=["ClipAction"]).to_json()) is None


def test_a_factory_must_make_new_copies():
    one = Walk()
    with pytest.raises(InputError, match="same environment each time"):
        Agent(TINY_PPO, lambda: one).learn(1)


def wrapped():
    return gym.wrappers.TimeLimit(Walk(), 1)


@pytest.mark.parametrize("env", [wrapped, lambda: gym.vector.SyncVectorEnv([wrapped] * 3)])
def test_a_curriculum_reaches_training_and_spares_evaluation(env):
    agent = Agent(TINY_PPO, env).learn(24)
    agent.set_env_attr("pay", 10.0)
    assert agent.call_env("raise_pay", 30, times=3) == agent.call_env("pay") == [100, 100, 100]
    seen = []
    agent.learn(48, lambda _, metrics: seen.append(metrics))
    assert max(value for name, value in seen[-1].items() if "return" in name) > 10
    assert agent.evaluate(9, deterministic=False).returns.max() == 1
    for misspelt in (lambda: agent.call_env("pai"), lambda: agent.set_env_attr("pai", 1)):
        with pytest.raises(InputError, match="attribute 'pai'"):
            misspelt()


def test_frames_are_stacked_as_gymnasium_stacks_them():
    stackers = FrameStack, gym.wrappers.FrameStackObservation
    ours, theirs = (stack(strict({"nested", "images", "discrete"}), 3) for stack in stackers)
    assert ours.observation_space == theirs.observation_space
    for seed in range(2):
        results = [[env.reset(seed=seed)[0], *(env.step(0)[0] for _ in range(4))] for env in (ours, theirs)]
        np.testing.assert_equal(*results)


def test_an_attribute_called_num_envs_does_not_make_a_vector_environment():
    env = gym.make("CartPole-v1").unwrapped
    env.num_envs = 4
    assert not Source(env).is_vector
