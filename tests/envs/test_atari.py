import gymnasium as gym
import jax
import numpy as np
import pytest

from matinee import SAC, Agent, Environment
from tests.extras import require

require("atari")


def play(env, seed, actions):
    frames, rewards = [env.reset(seed=seed)[0]], []
    for action in actions:
        obs, reward, terminated, *_ = env.step(action)
        frames.append(obs)
        rewards.append(reward)
        if terminated:
            break
    return np.array(frames), rewards


@pytest.mark.parametrize("game", ["Pong", "Breakout", "SpaceInvaders"])
def test_an_episode_depends_on_its_seed_and_actions_alone(game):
    fresh, used = (Environment(f"ALE/{game}-v5")() for _ in range(2))
    actions = np.random.default_rng(0).integers(4, size=200)
    other = play(used, 1, actions)
    expected = play(fresh, 0, actions)
    np.testing.assert_equal(play(used, 0, actions), expected)
    assert not np.array_equal(other[0], expected[0])
    assert (expected[0].shape[1:], expected[0].dtype) == ((4, 84, 84), np.uint8)


def test_frames_and_true_scores_are_those_of_gymnasiums_preparation():
    name, plain = "ALE/SpaceInvaders-v5", {"repeat_action_probability": 0.0}
    ours = Environment(name, kwargs=plain, frame_stack=1)()
    theirs = gym.wrappers.AtariPreprocessing(gym.make(name, frameskip=1, **plain), noop_max=0)
    theirs.reset(seed=0)
    for _ in range(ours.reset(seed=0)[1]["episode_frame_number"]):
        theirs.env.step(0)
    rewards = []
    for action in np.random.default_rng(0).integers(6, size=200):
        result, expected = ours.step(action), theirs.step(action)
        np.testing.assert_equal(result[:4], expected[:4])
        rewards.append(result[1])
    assert max(rewards) > 1


def test_a_quarter_of_frames_repeat_the_last_action(monkeypatch):
    env, taken = Environment("ALE/Pong-v5", kwargs={"max_episode_steps": 600})(), []
    env.reset(seed=0)
    monkeypatch.setattr(
        env.unwrapped, "step", lambda action: taken.append(action) or (0, 0, False, False, {})
    )
    truncated = [env.step(step % 6)[3] for step in range(600)]
    late = np.reshape(taken, (600, 4)) != np.arange(600)[:, None] % 6
    np.testing.assert_allclose(late.mean(axis=0), 0.25 ** np.arange(1, 5), atol=0.04)
    assert truncated.index(True) == 599


def test_100_000_steps_of_replay_take_at_most_800_mb():
    with Agent(SAC(buffer_size=100_000), "ALE/Pong-v5") as agent:
        replay = jax.eval_shape(agent.trainee.program.ring.empty)
    assert (
        100_000 * 84 * 84 < sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(replay)) <= 800e6
    )


@pytest.mark.parametrize("name", ["PongNoFrameskip-v4", "Pong-v4"])
def test_an_older_id_is_prepared_too_unless_the_user_wraps_it(name):
    assert Environment(name)().observation_space.shape == (4, 84, 84)
    assert Environment(name, wrappers=[lambda env: env])().observation_space.shape == (210, 160, 3)
    assert Environment(name, kwargs={"prepare": False})().observation_space.shape == (210, 160, 3)


@pytest.mark.parametrize("game", ["Qbert", "Pong", "Seaquest", "MsPacman"])
def test_a_first_reset_is_as_any_later_one(game):
    env, actions = Environment(f"ALE/{game}-v5")(), np.random.default_rng(0).integers(4, size=120)
    for seed in range(12):
        first = play(env if seed else Environment(f"ALE/{game}-v5")(), seed, actions[:5])
        play(env, seed + 1, actions)
        np.testing.assert_equal(play(env, seed, actions[:5]), first)
