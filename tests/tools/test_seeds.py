import os
import signal

import numpy as np
import pytest

import matinee
from matinee import PPO, Agent, train_seeds
from matinee.errors import FileError, InputError, TrainingError
from matinee.tools import seeds as module
from tests.parallel.lab import Lab, Overheated, assert_same, leaves

SMALL = PPO(n_envs=5, n_steps=32, batch_size=80, n_epochs=1)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(module, "usual_workers", lambda _: 2)


def test_each_agent_is_the_one_that_its_seed_gives_alone():
    agents = train_seeds(SMALL, lambda: Lab(), 1200, seeds=3, seed=7)
    assert [agent.seed for agent in agents] == [7, 8, 9]
    for agent in agents:
        assert_same(agent, alone := Agent(SMALL, Lab, seed=agent.seed).learn(1200))
        assert agent.evaluate(2).mean == alone.evaluate(2).mean
    assert not np.array_equal(leaves(agents[0])[0], leaves(agents[1])[0])
    assert agents[0].learn(2000).history["steps"][-1] >= 3200


def test_seeds_train_in_other_processes_and_each_leaves_a_run(tmp_path):
    def learn(agent, steps):
        (tmp_path / f"{agent.seed}.pid").write_text(str(os.getpid()))
        agent.learn(2 * steps)

    agents = train_seeds(SMALL, "CartPole-v1", 160, seeds=[5, 2], out=tmp_path / "runs", learn=learn)
    assert [(agent.seed, agent.steps) for agent in agents] == [(5, 320), (2, 320)]
    assert os.getpid() not in {int(path.read_text()) for path in tmp_path.glob("*.pid")}
    for agent in agents:
        np.testing.assert_array_equal(
            leaves(matinee.load(tmp_path / f"runs/seed-{agent.seed}"))[0], leaves(agent)[0]
        )
    with pytest.raises(FileError, match=r"seed-2.* already holds a run"):
        train_seeds(SMALL, "CartPole-v1", 160, seeds=3, out=tmp_path / "runs")
    assert not (tmp_path / "runs/seed-0").exists()


def test_folders_of_seeds_that_never_began_can_be_used_again(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train_seeds(SMALL, Lab, 0, seeds=1, out=tmp_path, learn=lambda *_: 1 / 0)
    train_seeds(SMALL, Lab, 160, seeds=1, out=tmp_path)
    assert matinee.load(tmp_path / "seed-0").steps == 160


def test_instance_is_never_copied():
    env = Lab()
    agents = train_seeds(SMALL, env, 64, seeds=2, n_envs=1)
    assert env.count == sum(agent.steps for agent in agents) == 128


def test_error_arrives_as_itself():
    def learn(agent, steps):
        raise Overheated("the brake", 200)

    with pytest.raises(Overheated, match="the brake"):
        train_seeds(SMALL, Lab, 1, seeds=2, learn=learn)


@pytest.mark.slow
def test_killed_seed_begins_again_unless_it_has_a_run_to_resume(tmp_path):
    def die_once(agent, steps):
        if agent.seed == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        agent.learn(steps)

    assert_same(
        train_seeds(SMALL, Lab, 500, seeds=2, learn=die_once)[1], Agent(SMALL, Lab, seed=1).learn(500)
    )
    (tmp_path / "died").unlink()
    with pytest.raises(TrainingError, match="seed 1 died: resume"):
        train_seeds(SMALL, Lab, 500, seeds=2, learn=die_once, out=tmp_path / "runs")


@pytest.mark.parametrize("seeds", [0, -1, 2.5, "3", [], [1, 1], [-1], 10**9, range(10**12)])
def test_bad_seeds_are_refused(seeds):
    with pytest.raises(InputError, match="seed"):
        train_seeds(SMALL, Lab, 1, seeds=seeds)
