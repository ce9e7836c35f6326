import json
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Text

from matinee.cli import main
from matinee.tools.check import check
from tests.envs import samples
from tests.envs.samples import Walk, strict


def walk(**changes):
    return type("Changed", (Walk,), changes)


def stepping(change):
    return walk(step=lambda self, action: change(*Walk.step(self, action)))


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        lambda: strict({"discrete", "masks"}, "method"),
        "jax/Pendulum-v1",
        lambda: strict({"nested", "images", "mixed", "masks"}),
        lambda: gym.vector.SyncVectorEnv([Walk] * 2),
    ],
)
def test_a_sound_environment_has_no_findings(env):
    report = check(env, 450)
    assert report.errors == []
    timed = "The environment will take most of the time", "A reset takes"
    assert [text for text in report.warnings if not text.startswith(timed)] == []
    assert report.seconds_per_step > 0


@pytest.mark.parametrize(
    ("env", "finding"),
    [
        (stepping(lambda obs, *rest: (obs * np.nan, *rest)), "step 1 of its episode, observation holds nan"),
        (stepping(lambda *result: result[:4]), "four values"),
        (stepping(lambda *_: 1 / 0), "ZeroDivisionError"),
        (walk(observation_space=Text(3)), "is a Text"),
    ],
)
def test_what_would_stop_training_is_an_error(env, finding):
    (error,) = check(env).errors
    assert finding in error


@pytest.mark.parametrize(
    ("env", "finding"),
    [
        (walk(observation_space=Box(0, 1, (3,))), "outside its space"),
        (walk(look=lambda self, action: np.random.default_rng().random(3)), "cannot be repeated"),
        (walk(look=lambda self, action: np.zeros(3)), "never changed"),
        (
            walk(observation_space=Discrete(10**5), look=lambda self, action: self.t),
            "one-hot code of 100,000",
        ),
        (stepping(lambda obs, reward, *_: (obs, reward, False, False, {})), "No episode ended"),
        (stepping(lambda obs, reward, *_: (obs, reward, obs[0] == 5, False, {})), "terminated at step 5"),
        ("MountainCar-v0", "Every reward was -1"),
        (lambda: strict({"unbounded"}), "SAC, TD3 and DDPG cannot"),
        (lambda: samples.Strict(Box(0, 1, (64, 64, 3)), Discrete(2)), "as uint8"),
    ],
)
def test_what_would_slow_training_is_a_warning(env, finding):
    report = check(env, 60)
    assert report.errors == []
    assert finding in " ".join(report.warnings)


def test_a_slow_environment_is_measured_within_the_time_limit():
    report = check(stepping(lambda *result: time.sleep(0.002) or result), 10**9, time_limit=0.3)
    assert report.seconds_per_step >= 0.002
    assert "workers" in " ".join(report.warnings)


def test_most_of_the_time_goes_to_the_steps_that_are_reported(monkeypatch):
    spent = []
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(spent)))  # a second for each step
    report = check(stepping(lambda *result: spent.append(1) or result), time_limit=20)
    reported = int(report.facts["episodes"].split()[2])
    assert len(spent) / 2 < reported <= 20


def test_the_command_reports_and_fails_on_an_error(capsys):
    name = f"{samples.__file__}:Walk"
    main(["check", name, "--steps", "50", "--env-kwargs", "pay=7", "--wrappers", "TimeLimit(2)"])
    assert "0 to 7" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        main(["check", name, "--env-kwargs", "pay=1e999", "--json"])
    assert "the reward is" in json.loads(capsys.readouterr().out)["errors"][0]
