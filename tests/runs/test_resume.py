import dataclasses
import functools
import itertools
import os
import shutil
import signal
import time

import gymnasium
import numpy as np
import pytest

import matinee
from matinee import A3C, IMPALA, REINFORCE, Agent, Environment
from matinee.errors import FileError, TrainingError
from matinee.runs import replay_files
from tests.drift import SMALL_PPO, SMALL_SAC, Drift, rows_of, same_weights
from tests.extras import require_for

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def failing_at(step, fail):
    count = itertools.count(1)
    return functools.partial(Drift, trouble=lambda: next(count) == step and fail())


def crash():
    raise ZeroDivisionError


def stop_at(steps):
    return lambda agent, _: agent.steps < steps


def checkpoints(folder):
    return sorted((folder / "checkpoints").glob("checkpoint-*"))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("algorithm", "frames"),
    [
        (SMALL_PPO, 1),
        (SMALL_SAC, 1),
        (dataclasses.replace(SMALL_PPO, memory="gru", memory_size=4, sequence_length=5), 1),
        slow(dataclasses.replace(SMALL_SAC, n_steps=3), 3),
        slow(REINFORCE(n_envs=3, hidden=(8,)), 1),
    ],
)
def test_a_run_that_crashed_in_mid_rollout_resumes_bit_for_bit(algorithm, frames, tmp_path, capsys):
    env, faulty = (Environment(e, frame_stack=frames) for e in (Drift, failing_at(1637, crash)))
    whole = Agent(algorithm, env, out=tmp_path / "whole").learn(3000, eval_every=1000)
    with (
        pytest.raises(ZeroDivisionError),
        Agent(algorithm, faulty, eval_env=env, out=tmp_path / "cut") as agent,
    ):
        agent.learn(3000, eval_every=1000)
    assert 0 < agent.steps < 1637
    assert f"Stopped at {agent.steps:,} steps" in capsys.readouterr().err
    resumed = matinee.resume(tmp_path / "cut", env, eval_env=env)
    assert resumed.steps == agent.steps
    assert same_weights(resumed.learn(), whole)
    assert rows_of(tmp_path / "cut") == rows_of(tmp_path / "whole")
    np.testing.assert_array_equal(resumed.history["episode_return"], whole.history["episode_return"])
    assert same_weights(*(matinee.load(tmp_path / run / "best.safetensors") for run in ("cut", "whole")))


@pytest.mark.parametrize(
    ("algorithm", "env"), [(SMALL_PPO, "jax/Pendulum-v1"), slow(SMALL_SAC, "jax/Pendulum-v1")]
)
def test_a_compiled_run_resumes_bit_for_bit(algorithm, env, tmp_path):
    whole = Agent(algorithm, env).learn(3000)
    assert Agent(algorithm, env, out=tmp_path).learn(3000, stop_at(1000), eval_every=0).steps < 3000
    assert same_weights(matinee.resume(tmp_path).learn(), whole)


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi", "LunarLander-v3", "HalfCheetah-v5"])
def test_gymnasiums_environments_resume_bit_for_bit_with_another_number_of_workers(env, tmp_path):
    require_for(env)
    whole = Agent(SMALL_PPO, env).learn(3000)
    Agent(SMALL_PPO, env, out=tmp_path).learn(3000, stop_at(1000), eval_every=0).close()
    with matinee.resume(tmp_path, workers=2) as resumed:
        assert same_weights(resumed.learn(), whole)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [A3C, IMPALA])
def test_asynchronous_runs_resume_with_their_shared_state_and_attributes(kind, tmp_path):
    with Agent(kind(n_envs=2, hidden=(8,)), Drift, workers=2, out=tmp_path) as agent:
        agent.set_env_attr("wind", 0.01)
        agent.learn(20_000, stop_at(2000))
    with matinee.resume(tmp_path, Drift) as resumed:
        assert (resumed.steps, resumed.call_env("wind")) == (agent.steps, [0.01] * 4)
        assert same_weights(resumed, agent)
        assert resumed.learn().steps >= 20_000
    steps = [int(row["steps"]) for row in rows_of(tmp_path)]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_leaves_a_checkpoint_and_a_usable_agent(number, raised, tmp_path):
    agent = Agent(SMALL_PPO, failing_at(1637, lambda: os.kill(os.getpid(), number)), out=tmp_path / "a")
    with pytest.raises(raised):
        agent.learn(3000, eval_every=0)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert agent.learn().steps == 3000
    assert same_weights(matinee.resume(tmp_path / "b", Drift).learn(), Agent(SMALL_PPO, Drift).learn(3000))


@pytest.mark.parametrize("seed", range(6))
def test_a_curriculum_that_changes_inside_episodes_resumes_bit_for_bit(seed, tmp_path):
    def lessons(agent, numbers):
        for number in numbers:
            agent.set_env_attr("wind", np.float32(0.01 * number))
            agent.set_env_attr("spread", 1 + 0.1 * number)
            agent.learn(75, eval_every=0)
        return agent

    cut = 1 + seed
    lessons(Agent(SMALL_PPO, Drift, seed=seed, out=tmp_path), range(cut))
    lessons(matinee.resume(tmp_path, Drift), [cut])
    resumed = matinee.resume(tmp_path, Drift)
    assert resumed.call_env("wind") == [np.float32(0.01 * cut)] * 3
    assert same_weights(
        lessons(resumed, range(cut + 1, 9)), lessons(Agent(SMALL_PPO, Drift, seed=seed), range(9))
    )


def test_attributes_keep_their_types_and_what_is_code_is_named(tmp_path):
    value = {1: (2, [3.5, None]), "a": {"b"}}
    agent = Agent(SMALL_PPO, Drift, out=tmp_path)
    agent.learn(75, eval_every=0)
    agent.set_env_attr("metadata", value)
    agent.set_env_attr("trouble", lambda: None)
    agent.learn(0)
    with pytest.warns(UserWarning, match=r"repeat set_env_attr\('trouble'"):
        assert matinee.resume(tmp_path, Drift).call_env("metadata")[0] == value


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (lambda: Drift(wind=np.random.default_rng().normal() / 100), "led the environment elsewhere"),
        (lambda: gymnasium.vector.SyncVectorEnv([Drift] * 3), "VectorEnv"),
    ],
)
def test_episodes_that_cannot_be_played_again_begin_anew_and_it_is_said(env, reason, tmp_path):
    Agent(SMALL_PPO, env, out=tmp_path).learn(2000, stop_at(1000), eval_every=0)
    with pytest.warns(UserWarning, match=f"new episodes.*{reason}"):
        resumed = matinee.resume(tmp_path, env)
    assert resumed.learn().steps >= 2000


def test_the_last_row_of_a_run_that_ran_out_of_time_is_reported_again_whole(tmp_path):
    nap = failing_at(500, lambda: time.sleep(0.25))
    whole = Agent(SMALL_PPO, Drift, out=tmp_path / "whole").learn(2000)
    cut = Agent(SMALL_PPO, nap, out=tmp_path / "cut").learn(2000, time_limit=0.2)
    assert [int(row["steps"]) for row in rows_of(tmp_path / "cut")] == [cut.steps] * (cut.steps > 0)
    assert cut.steps < 1000
    assert same_weights(matinee.resume(tmp_path / "cut", Drift).learn(), whole)
    assert rows_of(tmp_path / "cut") == rows_of(tmp_path / "whole")


def test_a_run_without_a_checkpoint_starts_again_from_its_settings(tmp_path):
    Agent(SMALL_PPO, Drift, seed=1).learn(75).save(tmp_path / "start")
    whole = Agent(SMALL_PPO, Drift, seed=5, start_from=tmp_path / "start", out=tmp_path / "run").learn(1500)
    rows = rows_of(tmp_path / "run")
    shutil.rmtree(tmp_path / "run/checkpoints")
    (tmp_path / "run/agent.safetensors").unlink()
    with pytest.warns(UserWarning, match="starts again"):
        resumed = matinee.resume(tmp_path / "run", Drift)
    assert rows_of(tmp_path / "run/earlier-1") == rows
    assert same_weights(resumed.learn(), whole)
    assert rows_of(tmp_path / "run") == rows


@pytest.mark.parametrize("damaged", ["checkpoint-*", "replay-*"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(damaged, tmp_path):
    whole = Agent(SMALL_SAC, Drift, out=tmp_path).learn(1000, eval_every=0).learn(500)
    rows = rows_of(tmp_path)
    flip_a_bit(max((tmp_path / "checkpoints").glob(damaged)))
    with (tmp_path / "metrics.csv").open("a") as file:
        file.write("15")  # a row that was cut short
    with (
        pytest.warns(UserWarning, match="kept in earlier-1"),
        pytest.warns(UserWarning, match=r"is damaged.*Falling back to the checkpoint at 1,000 steps"),
    ):
        resumed = matinee.resume(tmp_path, Drift)
    assert same_weights(matinee.load(tmp_path / "earlier-1"), whole)
    assert same_weights(resumed.learn(), whole)
    assert rows_of(tmp_path) == rows


def test_a_run_whose_checkpoints_are_all_damaged_is_refused_and_left_alone(tmp_path):
    Agent(SMALL_PPO, Drift, out=tmp_path).learn(75, eval_every=0)
    flip_a_bit(*checkpoints(tmp_path))
    with pytest.raises(FileError, match="No earlier checkpoint is whole"):
        matinee.resume(tmp_path, Drift)
    assert len(rows_of(tmp_path)) == 1


@pytest.mark.parametrize("writes", range(1, 6))
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(writes, tmp_path, monkeypatch):
    agent, count, fsync = Agent(SMALL_SAC, Drift, out=tmp_path).learn(500), itertools.count(1), os.fsync

    def fill_up(descriptor):
        if next(count) >= writes:
            raise OSError(28, os.strerror(28))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(FileError, match=r"Cannot write .*: No space left on device"):
            agent.learn(500)
    assert not list(tmp_path.rglob("*.partial"))
    resumed = matinee.resume(tmp_path, Drift)
    assert same_weights(resumed.learn(1000 - resumed.steps), Agent(SMALL_SAC, Drift).learn(1000))
    assert [row["steps"] for row in rows_of(tmp_path)] == ["500", "1000"]


def test_replay_is_written_once_and_disk_use_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_files, "_MOST_BYTES", 4000)
    agent, rows = Agent(SMALL_SAC, Drift, out=tmp_path), {}
    for _ in range(20):
        agent.learn(200, eval_every=0)
        pieces = list((tmp_path / "checkpoints").glob("replay-*"))
        rows |= {path: len(replay_files.tensor_file.read(path, "replay", 1)[1]["0"]) for path in pieces}
        assert sum(rows[path] for path in pieces) < 2 * SMALL_SAC.buffer_size
    assert sum(rows.values()) < 1.1 * agent.steps
    assert len(checkpoints(tmp_path)) == 2
    restored = matinee.resume(tmp_path, Drift).trainee.trainer.replay
    np.testing.assert_array_equal(restored.newest, agent.trainee.trainer.replay.newest)
    np.testing.assert_array_equal(restored.buffers[0], agent.trainee.trainer.replay.buffers[0])


def test_replay_is_still_updated_in_place_after_a_checkpoint_and_a_resume(tmp_path):
    Agent(SMALL_SAC, Drift, out=tmp_path).learn(10, eval_every=0)
    agent = matinee.resume(tmp_path, Drift)
    addresses = {agent.learn(10).trainee.trainer.replay.buffers[0].unsafe_buffer_pointer() for _ in range(4)}
    assert len(addresses) == 1


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    agent = Agent(SMALL_PPO, Drift, out=tmp_path).learn(75)
    good, state = matinee.load(tmp_path), agent.trainee.trainer.state
    state.weights.learner.policy.buffers[0][:] = np.nan
    agent.trainee.trainer.state = state
    with pytest.raises(TrainingError, match="diverged"):
        agent.learn(75)
    assert same_weights(matinee.load(tmp_path), good)
    assert same_weights(matinee.resume(tmp_path, Drift), good)


def test_resuming_with_other_settings_or_without_the_code_is_refused(tmp_path):
    Agent(SMALL_PPO, Drift, out=tmp_path).learn(75, eval_every=0)
    with pytest.raises(matinee.MatineeError, match=r"'Drift'.*give the environment again"):
        matinee.resume(tmp_path)
    with pytest.raises(FileError, match=r"trained with gamma=0\.\d+, not 0\.5"):
        matinee.resume(tmp_path, Drift, dataclasses.replace(SMALL_PPO, gamma=0.5))
