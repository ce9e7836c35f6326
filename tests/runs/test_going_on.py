"""Going on from what was saved loses nothing, and destroys nothing."""

import copy
import dataclasses
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
import weakref

import pytest

import matinee
from matinee import A2C, SAC, Agent, Environment
from matinee.errors import DivergedError, FileError, InputError
from matinee.runs.settings_file import RunSettings
from matinee.training import program
from tests import drift
from tests.drift import PPO_FLAGS, SMALL_PPO, SMALL_SAC, Drift, rows_of, same_weights


class Noted(Drift):
    def __init__(self, wind=0.0, label=None, bonus=0.0):
        super().__init__(wind)
        self.label, self.bonus, self.starts = label, bonus, []

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self.starts.append(self.x)
        return result

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + self.bonus, *rest

    def next_level(self):
        self.label = "harder"


def test_a_loaded_agent_meets_new_episodes_and_does_not_warm_up_again(tmp_path):
    algorithm = dataclasses.replace(SMALL_SAC, learning_starts=300)
    first = Agent(algorithm, Noted).learn(200)
    first.save(tmp_path / "agent")
    second = matinee.load(tmp_path / "agent", Noted).learn(200)
    assert not set(first.call_env("starts")[0]) & set(second.call_env("starts")[0])
    assert (
        second.trainee.weights.learner.updates
        == Agent(algorithm, Noted).learn(400).trainee.weights.learner.updates
    )
    second.save(tmp_path / "agent")
    third = matinee.load(tmp_path / "agent", Noted).learn(100)
    assert third.trainee.weights.learner.updates > second.trainee.weights.learner.updates


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_sac_learns_in_four_sittings(seed, tmp_path):
    agent = Agent(SAC(), "Pendulum-v1", seed=seed)
    for _ in range(4):
        agent.learn(4000).save(tmp_path / "agent")
        agent = matinee.load(tmp_path / "agent")
    assert agent.evaluate().mean > -250


@pytest.mark.parametrize("label", ["None", "\\None", None, ["None", None]], ids=repr)
def test_a_class_that_is_given_again_gets_its_saved_arguments(label, tmp_path):
    kwargs = {"wind": 0.01, "label": label}
    Agent(SMALL_PPO, Environment(Noted, kwargs=kwargs), out=tmp_path).learn(75, eval_every=0).close()
    for again in (matinee.load, matinee.resume):
        agent = again(tmp_path, Noted).learn(75)
        assert (agent.call_env("wind")[0], agent.call_env("label")[0]) == (0.01, label)
    assert matinee.resume(tmp_path, Environment(Noted)).call_env("wind")[0] == 0.01
    matinee.resume(tmp_path, lambda: Noted(**kwargs)).learn(75)
    assert RunSettings.read(tmp_path).env["kwargs"] == kwargs


def test_a_class_alone_is_refused_where_it_had_wrappers(tmp_path):
    Agent(SMALL_PPO, Environment(Noted, wrappers=["TimeLimit(9)"])).save(tmp_path / "agent")
    with pytest.raises(InputError, match=r"wrapper TimeLimit\(9\)"):
        matinee.load(tmp_path / "agent", Noted)


def test_other_rewards_and_forgotten_calls_are_noticed(tmp_path):
    agent = Agent(SMALL_PPO, Noted, out=tmp_path)
    agent.call_env("wind")
    agent.learn(750, eval_every=0)
    with pytest.warns(UserWarning, match="other rewards"):
        matinee.resume(tmp_path, lambda: Noted(bonus=1.0)).close()
    agent = matinee.resume(tmp_path, Noted)
    agent.call_env("next_level")
    agent.learn(0)
    with pytest.warns(UserWarning, match=r"repeat call_env\('next_level', ...\) if"):
        matinee.resume(tmp_path, Noted)


def test_a_warm_start_measures_rewards_afresh_if_the_teacher_did_not(tmp_path):
    Agent(dataclasses.replace(SMALL_PPO, normalize_rewards=False), Drift).learn(1500).save(tmp_path / "a")
    rewards = Agent(SMALL_PPO, Drift, start_from=tmp_path / "a").learn(75).trainee.weights.normalizer.rewards
    assert rewards.count == 75


def test_a_trained_run_without_its_checkpoints_is_left_alone(tmp_path):
    Agent(SMALL_PPO, Drift, out=tmp_path).learn(1500).close()
    shutil.rmtree(tmp_path / "checkpoints")
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(FileError, match="trained agent but no checkpoint"):
        matinee.resume(tmp_path, Drift)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before


@pytest.mark.parametrize("env", ["Pendulum-v1", "jax/Pendulum-v1"])
def test_a_diverged_agent_is_neither_saved_nor_scored(env, tmp_path):
    agent = Agent(A2C(hidden=(8,), optimizer="sgd", learning_rate=1e6, max_grad_norm=None), env)
    agent.save(tmp_path / "agent")
    good = (tmp_path / "agent").read_bytes()
    for doomed in (lambda: agent.learn(10_000), lambda: agent.save(tmp_path / "agent"), agent.evaluate):
        with pytest.raises(DivergedError):
            doomed()
    assert (tmp_path / "agent").read_bytes() == good


def test_a_handler_that_raises_inside_an_update_leaves_an_agent_that_resumes(tmp_path):
    def time_out(*_):
        raise TimeoutError

    agent = Agent(SMALL_PPO, Drift, out=tmp_path).learn(75, eval_every=0)
    trainer, earlier = agent.trainee.trainer, signal.signal(signal.SIGUSR1, time_out)
    learn = trainer._learn
    trainer._learn = lambda *args: (learn(*args), signal.raise_signal(signal.SIGUSR1))[0]
    try:
        with pytest.raises(TimeoutError):
            agent.learn(225)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert same_weights(matinee.resume(tmp_path, Drift).learn(), Agent(SMALL_PPO, Drift).learn(300))


@pytest.mark.parametrize("env", [Drift, "jax/Pendulum-v1"])
def test_a_long_round_hears_ctrl_c_and_resumes_bit_for_bit(env, tmp_path, monkeypatch):
    monkeypatch.setattr(program, "_LONGEST_CALL", 7 * program._SHORTEST_UPDATE)
    algorithm = dataclasses.replace(SMALL_SAC, gradient_steps=31, learning_starts=10)
    whole, agent = Agent(algorithm, env).learn(50), Agent(algorithm, env, out=tmp_path)
    compiled, calls = agent.trainee.program.compiled, itertools.count()

    def interrupting(function, *fixed, **options):
        if function.__name__ == "_catch_up" and next(calls) == 6:
            signal.raise_signal(signal.SIGINT)
        return compiled(function, *fixed, **options)

    monkeypatch.setattr(agent.trainee.program, "compiled", interrupting)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(50, eval_every=0)
    assert (agent.trainee.weights.learner.updates, whole.trainee.weights.learner.updates) == (31 + 14, 4 * 31)
    assert same_weights(matinee.resume(tmp_path, env).learn(), whole)


@pytest.mark.slow
@pytest.mark.parametrize("whole_group", [False, True])
def test_sigterm_leaves_every_seed_a_checkpoint(whole_group, tmp_path):
    command = [
        "train",
        "ppo",
        f"{drift.__file__}:Drift",
        *PPO_FLAGS,
        "--seeds",
        "2",
        "--out",
        tmp_path / "run",
    ]
    folders = [tmp_path / f"run/seed-{seed}" for seed in range(min(2, os.process_cpu_count()))]
    with subprocess.Popen([sys.executable, "-m", "matinee", *command], start_new_session=True) as process:
        while not all((folder / "metrics.csv").exists() and rows_of(folder) for folder in folders):
            assert process.poll() is None
            time.sleep(0.1)
        (os.killpg if whole_group else os.kill)(process.pid, signal.SIGTERM)
    assert process.returncode == 143
    assert all(matinee.resume(folder, Drift).steps >= 1000 for folder in folders)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_agent_keeps_the_weights_that_it_had(clone, tmp_path):
    agent, obs = Agent(SMALL_PPO, "Pendulum-v1", out=tmp_path).learn(75, eval_every=0), [0.6, 0.8, 1]
    twin, action = clone(agent), agent.act(obs)
    agent.learn(150)
    assert twin.act(obs) == action != agent.act(obs)
    assert twin.learn(75).steps == 150


def test_an_agent_can_be_its_environments_opponent():
    agent = Agent(SMALL_PPO, Noted).learn(75)
    agent.set_env_attr("label", agent)
    assert [rival.act([0.1, 0.5]) for rival in agent.call_env("label")] == [agent.act([0.1, 0.5])] * 3


def test_compiled_code_is_kept_for_only_a_few_settings(monkeypatch):
    monkeypatch.setattr(program, "_MOST_PROGRAMS", 2)
    monkeypatch.setattr(program, "_recent", {})
    agent = Agent(dataclasses.replace(SMALL_PPO, gamma=0.5), Drift)
    action, compiled = agent.act([0.1, 0.5]), weakref.ref(*agent.trainee.program._compiled.values())
    for gamma in (0.6, 0.7):
        Agent(dataclasses.replace(SMALL_PPO, gamma=gamma), Drift)
    assert compiled() is None
    assert agent.act([0.1, 0.5]) == action
