"""The benchmarks' own logic: the rule, cut-offs, verdicts, resuming and equal work. Nothing is trained."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

import matinee

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
sys.path += [str(BENCHMARKS), str(BENCHMARKS / "runners")]

import final_scores  # noqa: E402
import launch  # noqa: E402
import tasks  # noqa: E402
import time_to_score  # noqa: E402
from records import Records  # noqa: E402
from rule import Judge  # noqa: E402
from standings import Standing, tables  # noqa: E402
from tasks import PEERS, US, Task  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

SB3, SBX = PEERS
TASK = Task("CartPole-v1", 475, "PPO", ratio=2, every=2000, limit=100)


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "defaults", lambda *_: {"settings": {"gamma": 0.99}})
    return Records(tmp_path / "results.jsonl")


def figures(seconds, limit):
    curve = [[seconds or limit, 4096, 480.0]]
    return {"seconds": seconds, "limit": limit, "curve": curve, "hardware": launch.hardware(), "versions": {}}


def store(records, library, times, limit=TASK.limit):
    for work, seconds in zip(TASK.works(library), times, strict=False):
        records.add(work, **figures(seconds, limit))


@pytest.mark.parametrize(
    ("score", "means", "reached"),
    [
        (-200, [-231], False),
        (-200, [-229, -201], False),
        (-200, [-100, -100, -201], False),
        (-200, [-229, -200, -200], True),
        (200, [169], False),
        (200, [171, 200, 200], True),
    ],
)
def test_a_score_needs_a_near_screen_and_then_two_passes(score, means, reached, capsys):
    calls = []

    def play(episodes, seed):
        calls.append(episodes)
        return means[len(calls) - 1]

    assert Judge(play, score, 100, seed=0).reached(100) is reached
    assert calls == [2, 10, 10][: len(means)]
    assert json.loads(capsys.readouterr().out)["screen"] == means[0]


@pytest.mark.parametrize(("iteration", "checks"), [(40, [120, 200, 320, 400]), (250, [250, 500])])
def test_checks_round_up_to_whole_iterations_and_never_repeat_a_seed(iteration, checks, capsys):
    seeds = []
    judge = Judge(lambda _, seed: seeds.append(seed) or 0.9, 1, 100, seed=0)
    for steps in range(0, checks[-1] + 1, iteration):
        assert not judge.reached(steps) and not judge.reached(steps)
    assert [json.loads(line)["steps"] for line in capsys.readouterr().out.splitlines()] == checks
    assert len(set(seeds)) == 2 * len(checks)


@pytest.mark.parametrize(
    ("ours", "sb3", "sbx", "limit", "verdict"),
    [
        ([4, 5, 5, 6, 90], [None] * 3, [None, None, 3], 10, ("> 2.0x", "met")),
        ([5] * 5, [9, 9.99, None], [None] * 3, 10, ("1.9x", "missed")),
        ([5] * 5, [20] * 3, [12, 15, None], 30, ("3.0x", "met")),
        ([5, 5, 5, 5, None], [None] * 3, [None] * 3, 10, ("> 2.0x", "missed")),
        ([5, 5, None, None, None], [20] * 3, [20] * 3, 100, ("", "missed")),
        ([5] * 5, [None] * 3, [None] * 3, 8, ("> 1.6x", "unfinished")),
        ([5] * 5, [None] * 3, [None] * 2, 10, ("", "unfinished")),
        ([5] * 4, [None] * 3, [None] * 3, 10, ("", "unfinished")),
    ],
)
def test_met_needs_every_seed_of_ours_and_the_faster_peer_beaten(records, ours, sb3, sbx, limit, verdict):
    store(records, US, ours)
    store(records, SB3, sb3, limit)
    store(records, SBX, sbx, limit)
    assert Standing(TASK, records).verdict() == verdict
    assert f"| {verdict[0]} | 2x, {verdict[1]} |" in tables([TASK], records)


@pytest.mark.parametrize("seconds", [3.33, 4.35, 7.1, 8.2, 29.01])
def test_peers_cut_off_at_the_target_ratio_meet_it_despite_rounding(records, seconds):
    store(records, US, [seconds] * 5)
    standing = Standing(TASK, records)
    assert standing.cut_off == pytest.approx(2 * seconds, abs=0.11)
    for peer in PEERS:
        store(records, peer, [None] * 3, standing.cut_off)
    assert standing.verdict()[1] == "met"


@pytest.mark.parametrize(("ours", "rivals"), [(20, [SB3, SBX]), (35, [SB3]), (90, [SBX])])
def test_long_tasks_run_only_the_peer_that_gets_further_by_the_cut_off(records, ours, rivals):
    store(records, US, [ours] * 5)
    records.add(TASK.trial(SB3), steps_per_second=100, startup_seconds=0)
    records.add(TASK.trial(SBX), steps_per_second=110, startup_seconds=10)  # level after 110 s
    assert Standing(TASK, records).rivals == rivals


def test_only_missing_runs_and_those_cut_off_too_soon_are_redone(records, tmp_path, monkeypatch):
    ran = []

    def race(work, limit):
        ran.append((work["library"], work["seed"], limit))
        return figures(None, limit)

    monkeypatch.setattr(time_to_score, "race", race)
    store(records, US, [5] * 5)
    store(records, SB3, [7, None], limit=8)
    store(records, SBX, [None] * 3, limit=10)
    for _ in range(2):
        time_to_score.run_peers(TASK, Records(tmp_path / "results.jsonl"), again=False)
    assert ran == [(SB3, 1, 10), (SB3, 2, 10)]


def test_new_defaults_void_our_runs_but_not_the_peers(records, tmp_path, monkeypatch):
    store(records, US, [5] * 5)
    store(records, SB3, [9] * 3)
    store(records, SB3, [7] * 3)
    monkeypatch.setattr(tasks, "defaults", lambda *_: {"settings": {"gamma": 0.98}})
    assert Standing(TASK, records).runs(US) == [None] * 5
    records.keep_only(TASK.works(US) + TASK.works(SB3))
    lines = (tmp_path / "results.jsonl").read_text().splitlines()
    assert [json.loads(line)["seconds"] for line in lines] == [7] * 3


@pytest.mark.parametrize(
    ("returns", "verdict"), [([1000, 1443, 1886], "met"), ([1000, 1443, 1880], "missed"), ([9000, None], "")]
)
def test_a_final_score_is_the_mean_of_every_seed_against_cleanrl(returns, verdict):
    runs = [x and {"training_return": x, "eval_return": 9999} for x in returns]
    assert final_scores.cells("PPO", "HalfCheetah-v5", runs)[-1] == verdict


def test_runners_get_no_compilation_cache_but_may_cache_bytecode(monkeypatch):
    names = {"JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"}
    for name in names:
        monkeypatch.setenv(name, "1")
    assert not names & launch.environment().keys()


# These scale a number, are code, or count only with another setting that is pinned or used by Pong alone.
NO_WORK = {
    *("optimizer_eps", "log_std_init", "ent_coef_init", "ent_coef_rate", "actor_learning_rate"),
    *("target_entropy", "target_entropy_fraction", "noise_std", "noise_theta", "target_noise_clip"),
    *("network", "critic_keys", "baseline", "convolutions", "memory_size", "max_episode_steps"),
    *("lookahead", "critic_lambda", "critic_lookahead"),
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_default_decides_the_work_of_a_throughput_workload(name):
    workload = WORKLOADS[name]
    algorithm = getattr(matinee, workload.algorithm)(**workload.our_settings)
    unpinned = {field.name for field in dataclasses.fields(algorithm)} - {"n_envs", *workload.our_settings}
    assert not unpinned - NO_WORK, "Pin these in benchmarks/workloads.py."
