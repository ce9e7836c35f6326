import builtins
import dataclasses
import struct
import sys
import types

import numpy as np
import pytest

import matinee
from matinee import Agent
from matinee.errors import FileError, InputError
from matinee.runs.history import MOST_ROWS, History
from matinee.runs.metrics import MetricsFile
from matinee.runs.naming import to_named
from matinee.runs.plan import Plan
from matinee.runs.referee import Referee
from matinee.training.evaluation import Evaluation
from tests.drift import SMALL_PPO, SMALL_SAC, Drift, rows_of, same_weights


def test_a_folder_changes_nothing_that_is_learned_and_without_one_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = Agent(SMALL_PPO, Drift).learn(3000)
    assert not list(tmp_path.iterdir())
    assert "eval_return" not in plain.history
    assert same_weights(Agent(SMALL_PPO, Drift, out="run").learn(3000, eval_every=1000), plain)
    assert same_weights(matinee.load("run"), plain)


def test_the_csv_is_the_history_and_the_best_agent_has_the_best_score(tmp_path):
    seen = []
    agent = Agent(SMALL_PPO, Drift, out=tmp_path)
    agent.learn(6000, lambda *_: seen.append(len(rows_of(tmp_path))), eval_every=2000)
    assert seen == [1, 2, 3, 4, 5, 6]
    rows, history = rows_of(tmp_path, ()), agent.history
    assert list(rows[0]) == list(history)
    assert {"entropy", "explained_variance", "kl", "grad_norm", "value_loss", "info/is_success"} < set(
        history
    )
    for name, values in history.items():
        np.testing.assert_array_equal([float(row[name] or "nan") for row in rows], values)
    assert np.isnan(history["eval_return"]).tolist() == [True, False] * 3
    best = matinee.load(tmp_path / "best.safetensors")
    assert best.steps == history["steps"][np.nanargmax(history["eval_return"])]


def test_a_late_column_with_an_awkward_name_stays_one_column(tmp_path):
    file = MetricsFile(tmp_path / "metrics.csv", ["steps"], 0)
    file.append({"steps": 1})
    file.append({"steps": 2, 'info/a,"b"\nc': 0.5})
    assert rows_of(tmp_path) == [{"steps": "1", 'info/a,"b"\nc': ""}, {"steps": "2", 'info/a,"b"\nc': "0.5"}]


def test_tensorboard_gets_every_number(tmp_path):
    event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")
    history = Agent(SMALL_PPO, Drift, out=tmp_path).learn(2000, tensorboard=True).history
    (path,) = (tmp_path / "tensorboard").iterdir()
    data, found = path.read_bytes(), {}
    while data:  # a record is its length, a checksum, an event and another checksum
        (size,) = struct.unpack_from("<Q", data)
        event, data = event_pb2.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    expected = {
        (name, step): x
        for name in history.keys() - {"steps"}
        for step, x in zip(history["steps"], history[name], strict=True)
        if not np.isnan(x)
    }
    assert found == pytest.approx(expected)


def test_a_new_run_never_overwrites_or_shares_a_folder(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileError, match="not empty"):
        Agent(SMALL_PPO, Drift, out=tmp_path)
    first = Agent(SMALL_PPO, Drift, out=tmp_path / "run")
    with pytest.raises(FileError, match="Another run is writing"):
        Agent(SMALL_PPO, Drift, out=tmp_path / "run")
    with pytest.raises(FileError, match="Another run is writing"):
        first.learn(75, lambda *_: matinee.resume(tmp_path / "run", Drift))
    with pytest.raises(FileError, match="already holds a run"):
        Agent(SMALL_PPO, Drift, out=tmp_path / "run")
    matinee.resume(tmp_path / "run", Drift)
    with pytest.raises(FileError, match="resumed by another agent"):
        first.learn(75)


def test_a_borrowed_instance_is_not_evaluated_during_training(tmp_path):
    algorithm = dataclasses.replace(SMALL_PPO, n_envs=1)
    agent = Agent(algorithm, Drift(), out=tmp_path).learn(500)
    assert "eval_return" not in agent.history
    with pytest.raises(InputError, match="pass eval_env"):
        agent.learn(500, target_return=0)
    assert same_weights(matinee.resume(tmp_path, Drift()).learn(500), Agent(algorithm, Drift()).learn(1000))


def test_a_target_stops_the_run_at_the_same_step_each_time():
    one, two = (Agent(SMALL_PPO, Drift).learn(50_000, target_return=-1e6) for _ in range(2))
    assert one.reached_target
    assert (stopped := one.steps) == two.steps < 50_000
    assert not one.learn(1000, target_return=1).reached_target
    assert one.steps >= stopped + 1000


def test_one_lucky_evaluation_reaches_no_target_and_none_meets_the_reported_episodes():
    scores, seeds, plan = iter([10, 0, 10, 10]), [], Plan(target_return=5)

    def evaluate(episodes, seed):
        seeds.append(seed)
        return Evaluation(np.full(episodes, next(scores)), np.ones(episodes), [])

    lucky = Referee().judge(evaluate, 0, 1000, plan)
    assert not lucky.reached(5)
    assert lucky.judge(evaluate, 0, 2000, plan).reached(5)
    assert seeds[0] == seeds[2] and len({0, *seeds}) == 4


def test_a_time_limit_keeps_the_budget_for_later():
    agent = Agent(SMALL_PPO, Drift).learn(3000, time_limit=1e-9, callback=lambda *_: None)
    assert agent.steps < 3000
    assert same_weights(agent.learn(), Agent(SMALL_PPO, Drift).learn(3000))


def test_a_warm_start_takes_networks_and_normalisers_but_no_optimiser_or_random_actions(tmp_path):
    teacher = Agent(SMALL_SAC, Drift).learn(300)
    teacher.save(tmp_path / "teacher")
    pupil = Agent(SMALL_SAC, lambda: Drift(wind=0.1), seed=1, start_from=tmp_path / "teacher")
    obs = np.array([0.5, 0.5], np.float32)
    assert (pupil.steps, pupil.act(obs), pupil.value(obs)) == (0, teacher.act(obs), teacher.value(obs))
    assert not any(x.any() for name, x in to_named(pupil.trainee.weights).items() if "optimizer" in name)
    assert pupil.trainee.training().state.random_until <= 0
    for algorithm, env, cause in [
        (dataclasses.replace(SMALL_SAC, hidden=(9,)), Drift, r"hidden=\[8\], not \[9\]"),
        (SMALL_SAC, "Pendulum-v1", "other shapes"),
        (dataclasses.replace(SMALL_PPO, activation=SMALL_SAC.activation), Drift, "another kind"),
    ]:
        with pytest.raises(FileError, match=cause):
            Agent(algorithm, env, start_from=tmp_path / "teacher", out=tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_a_thinned_history_goes_on_from_its_data_as_if_never_saved():
    def grow(history, steps):
        for step in steps:
            history.append({"steps": step, "episodes": 0})
        return history

    resumed = History.from_data(*grow(History(), range(MOST_ROWS + 10)).to_data())
    whole = grow(History(), range(3 * MOST_ROWS))
    np.testing.assert_array_equal(
        grow(resumed, range(MOST_ROWS + 10, 3 * MOST_ROWS))["steps"], whole["steps"]
    )


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch):
    shown, updates = [], []
    handle = types.SimpleNamespace(update=lambda data, raw: updates.append(data))
    display = types.SimpleNamespace(display=lambda data, **_: shown.append(data) or handle)
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    monkeypatch.setattr(builtins, "get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    Agent(SMALL_PPO, Drift).learn(150, progress=True)
    assert len(shown) == 1
    assert '<progress value="150" max="150">' in updates[-1]["text/html"]
