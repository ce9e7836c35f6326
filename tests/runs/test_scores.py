"""A score, and whatever is chosen by one, can be trusted."""

import itertools
import time

import gymnasium
import numpy as np
import pytest

import matinee
from matinee import SAC, TD3, Agent
from matinee.cli import main
from matinee.runs import progress
from matinee.runs.history import MOST_INFOS
from tests import drift
from tests.cli.conftest import cli  # noqa: F401
from tests.drift import PPO_FLAGS, SMALL_PPO, Drift, rows_of, same_weights


class Long(Drift):
    """Every policy loses 1 at each step."""

    def __init__(self, length=5000, nap=0.0):
        super().__init__()
        self.length, self.nap = length, nap

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        if self.nap:
            time.sleep(self.nap)
        return self._obs(), -1.0, False, self.t == self.length, {}


def test_an_episode_that_was_cut_off_reaches_no_target_and_chooses_no_best(tmp_path):
    agent = Agent(SMALL_PPO, Long, out=tmp_path)
    with pytest.warns(UserWarning, match="has no score"):
        agent.learn(2000, target_return=-3000, eval_every=1000)
    assert not agent.reached_target
    assert np.isnan(agent.history["eval_return"]).all()
    assert not (tmp_path / "best.safetensors").exists()


def test_a_declared_time_limit_is_played_out():
    agent = Agent(SMALL_PPO, lambda: gymnasium.wrappers.TimeLimit(Long(0), 2500))
    assert agent.learn(75, eval_every=75, best_episodes=1).history["eval_return"].tolist() == [-2500]


class Lottery(Drift):
    """The return is decided at the reset, but for a small cost of each push."""

    def step(self, action):
        return self._obs(), 1000 * self.x - abs(float(action[0]) - 0.5), True, False, {}


def test_the_best_agent_is_chosen_on_common_episodes_and_scored_again_on_others(tmp_path):
    agent = Agent(SMALL_PPO, Lottery, out=tmp_path).learn(5000, eval_every=1000, best_episodes=3)
    scores = agent.history["eval_return"]
    assert np.ptp(scores) < 1 < abs(agent.evaluate(3).mean - scores[-1])
    assert matinee.load(tmp_path / "best.safetensors").steps == agent.history["steps"][scores.argmax()]
    for episodes in range(4, 9):  # some of these sets of episodes are far worse than the one before
        agent.learn(1000, best_episodes=episodes)
        assert 0 <= agent.trainee.run.referee.best - agent.history["eval_return"][-1] < 1


def test_an_evaluation_keeps_to_the_time_limit_and_is_made_after_resuming(tmp_path):
    whole = Agent(SMALL_PPO, Drift, out=tmp_path / "whole").learn(2000, eval_every=1000)
    steps = itertools.count()
    slow = Drift(trouble=lambda: next(steps) == 0 and time.sleep(1.5))
    Agent(SMALL_PPO, Drift, eval_env=slow, out=tmp_path / "cut").learn(2000, eval_every=1000, time_limit=1.5)
    assert next(steps) <= 1
    assert same_weights(matinee.resume(tmp_path / "cut", Drift, eval_env=Drift).learn(), whole)
    assert rows_of(tmp_path / "cut") == rows_of(tmp_path / "whole")


def test_the_final_evaluation_shows_progress_and_keeps_to_the_time_limit(cli, capsys, monkeypatch):  # noqa: F811
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.05)
    monkeypatch.setattr("matinee.cli.finish._GRACE_SECONDS", 0.5)
    env = [f"{__file__}:Long", "--env-kwargs", "length=0", "nap=0.001"]
    main(["train", "ppo", *env, *PPO_FLAGS, "--time-limit", "0.01"])
    out, err = capsys.readouterr()
    assert "evaluating: episode 1/10" in err and "after 0 of 10 episodes" in err
    assert "Return" not in out


def test_a_run_that_made_no_update_says_so(cli, capsys):  # noqa: F811
    main(
        ["train", "sac", f"{drift.__file__}:Drift", "--steps", "200", "--hidden", "8", "--eval-episodes", "2"]
    )
    out, err = capsys.readouterr()
    assert "warming up until step 5,000" in err
    assert "Nothing was learned" in out and "(standard deviation) over 2 fresh episodes of" in out
    assert "Drift, before any update" in str(Agent(SAC(hidden=(8,)), Drift).learn(200).evaluate(1))


def test_predict_adds_no_exploration_noise():
    agent, obs = Agent(TD3(hidden=(8,)), Drift), [0.1, 0.5]
    assert agent.predict(obs)[0] == agent.act(obs) != agent.act(obs, deterministic=False)


def test_info_keys_that_keep_changing_stop_at_a_limit(tmp_path):
    numbers = itertools.count()

    class Numbered(Drift):
        def step(self, action):
            return *super().step(action)[:4], {f"step {next(numbers)}": 1}

    with pytest.warns(UserWarning, match=f"over {MOST_INFOS} names"):
        Agent(SMALL_PPO, Numbered, out=tmp_path).learn(8000, eval_every=0)
    assert sum(name.startswith("info/") for name in rows_of(tmp_path)[0]) == MOST_INFOS
