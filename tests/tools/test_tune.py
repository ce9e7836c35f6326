"""The search's logic, on made-up scores with a known best, and then on real agents."""

import dataclasses
import gc
import itertools
import json
import os
import signal
import sys

import gymnasium
import numpy as np
import pytest

from matinee import A3C, SAC, Agent, MatineeError, compiler, tune
from matinee.runs.settings_file import RunSettings
from matinee.tools.study import Attempt, Score
from matinee.tools.trials import STAGES, Bench
from tests.drift import SMALL_PPO, SMALL_SAC, Drift

START = dataclasses.replace(SMALL_PPO, gamma=0.5, learning_rate=1e-3, optimizer="sgd")
GAMMAS = {"gamma": [i / 20 for i in range(21)]}
TINY = {"steps": 300, "seeds": 1, "eval_episodes": 2, "workers": 1}


class Fake:
    """Stands in for training: `score(gamma)` plus noise that depends on the seed and the settings."""

    def __init__(self, monkeypatch):
        self.score, self.noise, self.stages, self.stop_at = lambda gamma: -abs(gamma - 0.8), 0.0, 0, None
        monkeypatch.setattr(Bench, "advance", lambda _, attempt: self.advance(attempt))

    def advance(self, attempt):
        self.stages += 1
        if self.stages == self.stop_at:
            raise KeyboardInterrupt
        gamma = attempt.settings["gamma"]
        luck = self.noise * np.random.default_rng([attempt.seed, int(gamma * 100)]).normal()
        scores = (*attempt.scores, self.score(gamma) + luck)
        done = attempt.phase != "search" or len(scores) == STAGES
        return dataclasses.replace(attempt, scores=scores, state="complete" if done else "running")


@pytest.fixture
def fake(monkeypatch):
    return Fake(monkeypatch)


def search(algorithm=START, env=Drift, **changes):
    return tune(algorithm, env, **{"ranges": GAMMAS, "trials": 12} | TINY | changes)


def recorded(folder):
    return json.loads((folder / "study.json").read_text())["attempts"]


def test_the_search_starts_with_the_defaults_prunes_the_worse_and_finds_the_best(fake, tmp_path):
    found = search(trials=30, out=tmp_path)
    assert found.trials[0].settings == {"gamma": 0.5}
    assert found.changes == {"gamma": 0.8}
    assert (found.score.mean, found.default_score.mean) == pytest.approx((0, -0.3))
    pruned = [trial for trial in found.trials if trial.state == "pruned"]
    assert pruned
    assert all(len(trial.scores) < STAGES and trial.settings != found.changes for trial in pruned)
    assert RunSettings.read(found.config).settings["gamma"] == found.algorithm.gamma == 0.8


def test_the_defaults_stay_if_nothing_beats_them(fake):
    fake.score = lambda gamma: 1.0
    found = search()
    assert (found.changes, found.algorithm.gamma) == ({}, 0.5)
    assert "Chose the defaults" in str(found)


def test_where_scores_are_pure_luck_the_search_looks_good_but_the_report_does_not(fake):
    fake.score, fake.noise = lambda gamma: 0.0, 1.0
    studies = [search(seed=seed, trials=6) for seed in range(30)]
    error = 1 / np.sqrt(len(studies))
    assert np.mean([max(trial.scores[-1] for trial in found.trials) for found in studies]) > 4 * error
    assert abs(np.mean([found.score.mean for found in studies])) < 2.5 * error
    for found in studies:
        lost = bool(found.changes) and found.score.mean <= found.default_score.mean
        assert ("did no better" in str(found)) == lost


def test_no_seed_serves_two_phases_even_if_the_search_is_extended(fake, tmp_path):
    search(trials=5, seeds=2, out=tmp_path)
    before = recorded(tmp_path)
    search(trials=7, seeds=2, out=tmp_path)
    after = recorded(tmp_path)
    assert after[: len(before)] == before
    assert len({one["seed"] for one in after}) == 7 + 2 * (2 + 2)


@pytest.mark.parametrize("stop_at", [1, 7, 34, -4, -1])
def test_an_interrupted_study_ends_as_an_unbroken_one(stop_at, fake, tmp_path):
    fake.noise = 0.1
    whole = search(out=tmp_path / "whole")
    stages, fake.stop_at, fake.stages = fake.stages, stop_at % fake.stages, 0
    with pytest.raises(KeyboardInterrupt):
        search(out=tmp_path / "broken")
    assert search(out=tmp_path / "broken").score == whole.score
    assert recorded(tmp_path / "broken") == recorded(tmp_path / "whole")
    assert fake.stages <= stages + STAGES


def test_a_time_limit_ends_the_search_but_not_the_report(fake, tmp_path):
    for _ in range(2):
        found = search(time_limit=1e-9, out=tmp_path)
        assert (len(found.trials), found.config.exists()) == (1, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 400}, "steps = 300 and not 400"),
        ({"env": "Pendulum-v1"}, "env.name = 'Drift' and not 'Pendulum-v1'"),
        ({"algorithm": dataclasses.replace(START, n_epochs=2)}, "settings.n_epochs = 1 and not 2"),
        ({"algorithm": A3C()}, "algorithm = 'ppo' and not 'a3c'"),
        ({"ranges": {"gamma": [0.1]}}, "ranges.gamma"),
    ],
)
def test_a_folder_refuses_another_study(change, message, fake, tmp_path):
    search(trials=1, out=tmp_path)
    with pytest.raises(MatineeError, match=message):
        search(out=tmp_path, **change)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade Matinee"),
        ('"attempts": [', '"attempts": ', "damaged"),
        ('"trial": 0', '"trial": 5', "a trial is missing"),
        ('"complete"', '"done"', "damaged"),
        ('"gamma": 0.5\n', '"network": "os:system"\n', "outside the ranges"),
    ],
)
def test_a_damaged_or_newer_study_is_refused(old, new, message, fake, tmp_path):
    search(trials=1, out=tmp_path)
    (tmp_path / "study.json").write_text((tmp_path / "study.json").read_text().replace(old, new))
    with pytest.raises(MatineeError, match=message):
        search(out=tmp_path)


def test_bad_input_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    with pytest.raises(MatineeError, match="did you mean 'trials'"):
        search(trails=3, out=tmp_path)
    with pytest.raises(MatineeError, match="instance cannot be copied"):
        search(dataclasses.replace(START, n_envs=1), Drift(), workers=2, out=tmp_path)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(MatineeError, match=r"pip install '.\[tune\]'"):
        search(out=tmp_path)
    assert not any(tmp_path.iterdir())


def test_searching_one_setting_moves_no_other(monkeypatch):
    def advance(_, attempt):
        return dataclasses.replace(attempt, scores=(-attempt.settings["gradient_steps"],), state="complete")

    monkeypatch.setattr(Bench, "advance", advance)
    found = search(SAC(), "Pendulum-v1", ranges={"gradient_steps": [2]}, steps=10_000)
    assert found.algorithm == SAC(train_freq=16, gradient_steps=2).fitted_to(
        Agent(SAC(), "Pendulum-v1").spaces
    )


def test_a_search_that_would_end_before_learning_starts_is_refused(fake):
    with pytest.raises(MatineeError, match="No trial would learn in 100 steps"):
        search(SMALL_SAC, steps=SMALL_SAC.learning_starts)
    assert fake.stages == 0


def test_no_trial_is_pruned_before_it_has_learned(fake):
    found = search(SMALL_SAC, steps=2 * SMALL_SAC.learning_starts, trials=20)
    assert {len(trial.scores) for trial in found.trials if trial.state == "pruned"} == {STAGES // 2 + 1}


def test_merit_is_fewer_failures_then_the_target_then_fewer_steps_then_return():
    rising = [
        Score([np.nan, 99], [0, 10], [False, True]),
        Score([1, 1], [100, 100], [False, False]),
        Score([2, 2], [128, 128], [False, False]),
        Score([9, 1], [10, 100], [True, False]),
        Score([9, 9], [90, 90], [True, True]),
        Score([8, 8], [80, 80], [True, True]),
    ]
    assert all(worse.merit < better.merit for worse, better in itertools.pairwise(rising))


def test_a_diverged_trial_fails_alone_and_the_stages_add_up_to_a_plain_run():
    found = search(ranges={"learning_rate": [1e37]}, trials=4)
    assert {(trial.settings["learning_rate"], trial.state) for trial in found.trials} == {
        (1e-3, "complete"),
        (1e37, "failed"),
    }
    first = found.trials[0]
    assert (
        first.scores[-1] == Agent(START, Drift, seed=first.seed).learn(300).evaluate(2, seed=first.seed).mean
    )


def test_a_trial_ends_when_it_reaches_the_target():
    (trial,) = search(trials=1, target_return=-1e6).trials
    assert (trial.reached_target, trial.steps, trial.state) == (True, 75, "complete")


def test_an_error_in_the_environment_stops_the_study_and_loses_no_trial(tmp_path):
    with pytest.raises(ZeroDivisionError):
        search(env=lambda: Drift(trouble=lambda: 1 / 0), out=tmp_path)
    assert [one["state"] for one in recorded(tmp_path)] == ["running"]


@pytest.mark.slow
def test_workers_give_the_same_scores_though_one_dies(tmp_path):
    parent, flag = os.getpid(), tmp_path / "died"

    def die_once():
        if os.getpid() != parent and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    options = {"env": lambda: Drift(trouble=die_once), "ranges": {"gamma": [0.6]}, "trials": 3}
    with pytest.warns(UserWarning, match="A worker died"):
        spread = search(workers=2, **options)
    alone = search(**options)
    assert (spread.trials, spread.score) == (alone.trials, alone.score)
    with pytest.raises(ZeroDivisionError):
        search(env=lambda: Drift(trouble=lambda: 1 / 0), workers=2)


@pytest.mark.slow
def test_compiled_code_does_not_pile_up(monkeypatch):
    monkeypatch.setattr("matinee.training.program._MOST_PROGRAMS", 1)
    monkeypatch.setattr("matinee.training.program._recent", {})
    bench, counts = Bench(START, lambda: gymnasium.wrappers.TimeLimit(Drift(), 9), 75, None, 1, {}), []
    for trial in range(4):
        bench.advance(Attempt(phase="final", trial=trial, seed=0, settings={"gamma": trial / 10}))
        gc.collect()
        counts.append(len(compiler.device().client.live_executables()))
    assert counts[-1] <= counts[1]
