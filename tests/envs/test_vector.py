import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from matinee import Agent, Environment, evaluate
from matinee.envs.rows import REWARD, TERMINATED, TRUNCATED, VALID, Rows, T
from matinee.envs.source import Source
from matinee.errors import EnvError, InputError
from tests.envs.samples import TINY_PPO, Walk, strict
from tests.extras import require


class Diary(gym.Wrapper):
    """Notes each transition as the environment itself made it."""

    def __init__(self, env):
        super().__init__(env)
        self.entries = []

    def reset(self, **kwargs):
        self.obs, info = self.env.reset(**kwargs)
        return self.obs, info

    def step(self, action):
        before, (self.obs, *outcome, info) = self.obs, self.env.step(action)
        self.entries.append([*before, *outcome, *self.obs])
        return self.obs, *outcome, info


def stepped(env, steps, copies):
    source = Source(env)
    rows = Rows(source.spaces, steps, copies)
    stepper, rng = source.training_copies(rows, seed=0), np.random.default_rng(0)
    stepper.reset([0] * copies)
    for row in range(1, steps + 1):
        stepper.step(row, rng.integers(2, size=copies).astype(source.spaces.action_space.dtype))
        rows.check(row)
    return rows, stepper.finished()


def transitions_of(rows, copy):
    """Observation, outcome and true successor of one copy's valid steps."""
    outcome, obs, final = rows.outcome[1:, copy], rows.obs[0][:, copy], rows.final_obs[0][1:, copy]
    ended = (outcome[:, TERMINATED] + outcome[:, TRUNCATED] > 0).reshape(-1, *[1] * (obs.ndim - 1))
    valid = outcome[:, VALID] > 0
    return obs[:-1][valid], outcome[valid], np.where(ended, final, obs[1:])[valid]


@pytest.mark.parametrize("mode", [*AutoresetMode, None])
def test_recorded_transitions_are_those_that_each_copy_made(mode):
    made = []

    def make():
        made.append(Diary(Walk()))
        return made[-1]

    rows, episodes = stepped(SyncVectorEnv([make] * 3, autoreset_mode=mode) if mode else make, 40, 3)
    for copy, diary in enumerate(made[-3:]):
        obs, outcome, successor = transitions_of(rows, copy)
        np.testing.assert_array_equal(np.hstack([obs, outcome[:, :VALID], successor]), diary.entries)
        ends = np.flatnonzero(outcome[:, T] == 0) + 1
        expected = [(part.sum(), len(part)) for part in np.split(outcome[:, REWARD], ends)[:-1]]
        assert [(e.reward, e.length) for e in episodes if e.copy == copy] == expected
    np.testing.assert_array_equal(
        rows.outcome[:-1, :, T][valid := rows.outcome[1:, :, VALID] > 0], rows.obs[0][:-1, :, 0][valid]
    )


@pytest.mark.parametrize("masks", ["info", "method"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_hold_in_every_autoreset_mode(mode, masks):
    vector = SyncVectorEnv([lambda: strict({"discrete", "masks"}, masks)] * 3, autoreset_mode=mode)
    agent = Agent(TINY_PPO, vector).learn(96)
    assert agent.spaces.masked
    assert len(agent.evaluate(5, deterministic=False).returns) == 5
    assert agent.learn(48).steps >= 144


@pytest.mark.parametrize("mode", AutoresetMode)
def test_evaluation_counts_whole_episodes_only(mode):
    vector = SyncVectorEnv([Walk] * 3, autoreset_mode=mode)
    first, second = (evaluate(lambda obs: 1, vector, 8) for _ in range(2))
    np.testing.assert_array_equal(first.returns, first.lengths)
    np.testing.assert_array_equal(first.lengths, second.lengths)
    assert 1 <= first.lengths.min() < first.lengths.max() == 6


def assert_cartpole_transitions(vector):
    rows, episodes = stepped(vector, 80, 3)
    assert len(episodes) > 3 and all(episode.reward == episode.length for episode in episodes)
    for copy in range(3):
        obs, outcome, successor = transitions_of(rows, copy)
        np.testing.assert_allclose(successor[:, 0], obs[:, 0] + 0.02 * obs[:, 1], atol=1e-6)
        np.testing.assert_array_equal(outcome[:, TERMINATED], abs(successor[:, 2]) > np.radians(12))
    agent = Agent(TINY_PPO, vector).learn(96)
    result = agent.evaluate(4)
    np.testing.assert_array_equal(result.returns, result.lengths)
    with pytest.raises(InputError, match="Unknown environment attribute 'nonesuch'"):
        agent.set_env_attr("nonesuch", 1)


def test_native_vector_cartpole():
    assert_cartpole_transitions(gym.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point"))


def test_envpool():
    assert_cartpole_transitions(pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=3))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_ales_vector_env(mode, monkeypatch):
    require("atari")
    import ale_py

    monkeypatch.setattr(ale_py.AtariVectorEnv, "metadata", {})  # else it writes into that of every VectorEnv
    vector = ale_py.AtariVectorEnv(
        "pong", 2, autoreset_mode=mode, max_num_frames_per_episode=80, num_threads=1
    )
    rows, episodes = stepped(vector, 50, 2)
    assert len(episodes) >= 2
    for copy in range(2):
        obs, _, successor = transitions_of(rows, copy)
        np.testing.assert_array_equal(successor[:, :-1], obs[:, 1:])  # the stack moves on by one frame


def test_a_vector_env_that_ignores_reset_mask_is_refused():
    class Deaf(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(EnvError, match="ignores reset_mask"):
        stepped(Deaf([Walk] * 3, autoreset_mode=AutoresetMode.DISABLED), 40, 3)


def test_a_vector_env_fixes_the_number_of_copies():
    with pytest.raises(InputError, match="has 2 copies"):
        Agent(TINY_PPO, SyncVectorEnv([Walk] * 2), n_envs=3)
    with pytest.raises(InputError, match="frame_stack needs a single environment"):
        Agent(TINY_PPO, Environment(lambda: SyncVectorEnv([Walk] * 2), frame_stack=2))
