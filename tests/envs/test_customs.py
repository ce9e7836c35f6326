"""Environments are treated as Gymnasium treats them."""

import contextlib
import dataclasses
import random
import subprocess
import sys
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward

import matinee
from matinee import A3C, PPO, SAC, Agent, Environment
from matinee.envs.seeding import Resetter
from matinee.errors import EnvError, InputError
from tests.drift import SMALL_PPO, Drift, same_weights
from tests.envs.samples import TINY_PPO, CompiledStrict, Walk

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
slow = pytest.mark.slow


class Days(Drift):
    """Goes through its data day by day, and from the first again if it is given a seed."""

    def reset(self, *, seed=None, options=None):
        self.day = 0 if seed is not None else self.day + 1
        self.wind = 0.001 * self.day
        return super().reset(seed=seed)


class OwnGenerator(Drift):
    def __init__(self, kind=np.random.default_rng, always=False):
        super().__init__()
        self.kind, self.always = kind, always

    def reset(self, *, seed=None, options=None):
        if seed is not None or self.always:
            self.generator = self.kind(seed)
        self.x, self.left = self.generator.random(), 20
        return self._obs(), {}

    def step(self, action):
        self.wind = 0.1 * self.generator.random()
        return super().step(action)


def test_only_the_first_reset_is_seeded():
    agent = Agent(SMALL_PPO, Days).learn(1500)
    assert min(agent.call_env("day")) > 5
    assert agent.call_env("np_random_seed")[0] >= 0


@pytest.mark.parametrize(
    "env",
    [
        Days,
        OwnGenerator,
        lambda: OwnGenerator(always=True),
        lambda: OwnGenerator(random.Random),
        lambda: OwnGenerator(np.random.RandomState),
    ],
)
def test_such_environments_resume_exactly_and_have_common_episodes(env, tmp_path):
    whole = Agent(SMALL_PPO, env).learn(1500)
    Agent(SMALL_PPO, env, out=tmp_path).learn(750, eval_every=0).close()
    assert same_weights(matinee.resume(tmp_path, env).learn(750), whole)

    def starts(push):
        found = []
        matinee.evaluate(lambda obs: found.append(obs) or np.float32([push]), env, 4)
        return [obs[0] for before, obs in zip([[0, 0], *found], found, strict=False) if obs[1] > before[1]]

    assert starts(0.0)[:3] == starts(1.0)[:3]
    assert len(set(starts(0.0))) > 2


@pytest.mark.parametrize("always", [False, True])
@pytest.mark.parametrize("place", [np.random, random, "np_random"], ids=["numpy", "random", "np_random"])
def test_other_ways_of_seeding_still_give_each_episode_its_own_numbers(place, always):
    class Seeds(Drift):
        def reset(self, *, seed=None, options=None):
            if place == "np_random" and (always or seed is not None):
                self.np_random = np.random.default_rng(seed)
            elif always or seed is not None:
                place.seed(seed)
            return (self.np_random if place == "np_random" else place).random(), {"seed": seed}

    resetter = Resetter(Seeds())
    results = [resetter(seed) for seed in (5, 9, 2)]
    assert [x for x, _ in results] == [Seeds().reset(seed=seed)[0] for seed in (5, 9, 2)]
    assert [info["seed"] for _, info in results] == ([5, 9, 2] if always else [5, None, None])


def test_an_episode_is_the_one_that_its_seed_gives():
    resetter = Resetter(gym.make("CartPole-v1"))
    for seed in (5, 9, 2):
        np.testing.assert_array_equal(resetter(seed)[0], gym.make("CartPole-v1").reset(seed=seed)[0])


def cleanrl_stack():
    env = NormalizeReward(NormalizeObservation(gym.make("CartPole-v1")))
    return TransformReward(env, lambda reward: np.clip(reward, -10, 10))


def vector_stack():
    wrappers = gym.wrappers.vector
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(gym.make_vec("CartPole-v1", 3, "sync")))


@pytest.mark.parametrize(
    ("algorithm", "env", "workers"),
    [
        (SMALL_PPO, cleanrl_stack, None),
        (SMALL_PPO, vector_stack, None),
        (SMALL_PPO, lambda: gym.vector.SyncVectorEnv([cleanrl_stack] * 3), None),
        pytest.param(SMALL_PPO, cleanrl_stack, 2, marks=slow),
        pytest.param(A3C(hidden=(8,)), cleanrl_stack, 2, marks=slow),
    ],
)
def test_beneath_normalising_wrappers_returns_are_true_and_statistics_are_kept(
    algorithm, env, workers, tmp_path
):
    with Agent(algorithm, env, workers=workers, out=tmp_path) as agent:
        history, score = agent.learn(2000).history, agent.evaluate(6)
    np.testing.assert_allclose(history["episode_return"], history["episode_length"], rtol=1e-6)
    np.testing.assert_array_equal(score.returns, score.lengths)
    loaded = matinee.load(tmp_path, env)
    for _ in range(2):
        np.testing.assert_array_equal(loaded.evaluate(6).returns, score.returns)
    ((count, _, variance),) = (x for name, x in loaded.trainee.statistics.items() if "obs" in name)
    assert count[0] > 100 and 0.002 < variance[2] < 0.02  # of the pole's angle, which ends at 0.21
    is_synchronous = not isinstance(algorithm, A3C)  # or it begins new episodes in any case
    with pytest.warns(UserWarning, match="new episodes") if is_synchronous else contextlib.nullcontext():
        resumed = matinee.resume(tmp_path, env)
    with resumed:
        assert min(x[0].min() for x in resumed.learn(75).trainee.statistics.values()) > 100


def test_a_factory_that_returns_one_instance_is_treated_as_that_instance(tmp_path):
    algorithm, env = dataclasses.replace(SMALL_PPO, n_envs=1), Drift()
    agent = Agent(algorithm, lambda: env, out=tmp_path).learn(1100)
    assert same_weights(agent, Agent(algorithm, Drift).learn(1100))
    with pytest.raises(InputError, match="pass eval_env"):
        agent.learn(100, eval_every=50)
    agent.evaluate(1)
    assert agent.trainee.trainer.collector.restarting


def test_an_instance_keeps_the_rollouts_size_and_overrides_no_setting(tmp_path):
    assert Agent(PPO(), Drift()).algorithm.n_steps == PPO.n_envs * PPO.n_steps
    assert Agent(PPO(n_steps=100), Drift()).algorithm.n_steps == 100
    with pytest.raises(InputError, match="n_envs cannot be 16"):
        Agent(PPO(n_envs=16), Drift())
    Agent(algorithm := matinee.A2C(hidden=(8,)), Drift(), out=tmp_path).learn(128).close()
    assert matinee.resume(tmp_path, Drift(), algorithm).algorithm.n_steps == 128


class MaskInside(gym.Env):
    """As in PettingZoo and RLlib. Fails on an illegal action."""

    observation_space = Dict(observation=Box(0, 1, (2,)), action_mask=Box(0, 1, (5,), np.int8))
    action_space = Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        assert self.mask[action]
        return self.look(), float(action), bool(self.np_random.random() < 0.2), False, {}

    def look(self):
        self.mask = (self.np_random.permutation(5) < 2).astype(np.int8)
        return {"observation": self.np_random.random(2, np.float32), "action_mask": self.mask}


class CompiledMaskInside(CompiledStrict):
    observation_space = Dict(position=Box(0, 1, (2,)), action_mask=MultiBinary(5))

    def observe(self, state):
        return {"position": state["position"], "action_mask": super().action_mask(state)}

    def step(self, state, action, key):
        return CompiledStrict().step(state, action, key)

    def action_mask(self, state):
        return None


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (TINY_PPO, MaskInside),
        (SAC(hidden=(8,), learning_starts=50, batch_size=8), Environment(MaskInside, frame_stack=2)),
        (TINY_PPO, lambda: gym.vector.SyncVectorEnv([MaskInside] * 3)),
        (TINY_PPO, lambda: gym.vector.SyncVectorEnv([MaskInside] * 3, autoreset_mode="SameStep")),
        (TINY_PPO, CompiledMaskInside()),
    ],
)
def test_a_mask_in_the_observation_is_obeyed(algorithm, env):
    agent = Agent(algorithm, env).learn(200)
    assert np.isfinite(agent.evaluate(3).mean)
    batch = gym.vector.utils.batch_space(agent.spaces.observation_space, 5).sample()
    batch["action_mask"] = np.eye(5, dtype=np.int8)
    if agent.spaces.frames > 1:
        batch["action_mask"] = np.stack([1 - batch["action_mask"], batch["action_mask"]], axis=1)
    first = agent.spaces.action_space.start
    assert (agent.predict(batch)[0] - first).tolist() == [0, 1, 2, 3, 4]
    assert agent.act({key: x[3] for key, x in batch.items()}) - first == 3


@pytest.mark.parametrize("frames", [1, 2])
def test_text_in_an_observation_is_left_out_and_that_is_said(frames):
    def with_mission(env):
        space = Dict(image=env.observation_space, mission=Text(20))
        return gym.wrappers.TransformObservation(env, lambda obs: {"image": obs, "mission": "go"}, space)

    with pytest.warns(UserWarning, match=r"does not see observation\['mission'\]"):
        agent = Agent(TINY_PPO, Environment(Walk, wrappers=[with_mission], frame_stack=frames))
    assert list(agent.learn(24).spaces.observation_space) == ["image"]
    assert agent.act({"image": np.zeros((2, 3))[0 if frames == 1 else ...], "mission": "stop"}) in (0, 1)


class Wide(gym.Env):
    """Pays for repeating one of its many keys."""

    observation_space = Dict(
        {f"x{i:03}": Box(-1, 1, (2,)) for i in range(295)}
        | {f"n{i:03}": Discrete(3, start=1) for i in range(75, 80)}
    )
    action_space = Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {key: 1 if key < "x" else np.zeros(2, np.float32) for key in self.observation_space}
        self.obs["n077"] = self.np_random.integers(1, 4)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.obs["n077"]), True, False, {}


def test_300_keys_are_held_as_a_few_arrays_and_faults_still_name_their_key():
    agent = Agent(dataclasses.replace(TINY_PPO, learning_rate=0.01, critic_keys=("x005",)), Wide)
    assert len(agent.spaces.observations.parts) == 3
    assert agent.learn(1500).evaluate(10).mean == 1
    with pytest.raises(InputError, match=r"observation\['x131'\] holds nan"):
        agent.act(Wide().reset()[0] | {"x131": [0, np.nan]})


def test_a_dict_action_space_may_list_its_keys_in_any_order():
    def env(*keys):
        parts = {"a": Discrete(2), "b": Box(0, 1, (1,))}
        space = Dict([(key, parts[key]) for key in keys])
        return lambda: gym.wrappers.TransformAction(Walk(), lambda action: action["a"], space)

    agent = Agent(TINY_PPO, env("a", "b"))
    assert agent.evaluate(env=env("b", "a")).mean == agent.evaluate().mean


def test_an_info_that_is_used_again_is_reported_as_it_was_at_the_end():
    class Reuses(Walk):
        def reset(self, **kwargs):
            self.info = getattr(self, "info", {"so far": {"steps": np.zeros(1), "log": []}})
            self.info["so far"]["steps"][:] = 0
            self.info["so far"]["log"].clear()
            return super().reset(**kwargs)

        def step(self, action):
            self.info["so far"]["steps"] += 1
            self.info["so far"]["log"].append(action)
            return *super().step(action)[:4], self.info

    score = matinee.evaluate(lambda obs: 0, Reuses)
    assert [info["so far"]["steps"][0] for info in score.infos] == score.lengths.tolist()
    assert [len(info["so far"]["log"]) for info in score.infos] == score.lengths.tolist()


def test_an_exit_inside_a_step_is_a_fault():
    with pytest.raises(EnvError, match=r"called sys\.exit"):
        Agent(SMALL_PPO, lambda: Drift(trouble=sys.exit)).learn(75)


def test_threads_may_evaluate_and_act_while_the_agent_learns():
    agent, results, stop = Agent(SMALL_PPO, Drift).learn(75), [], threading.Event()
    expected = agent.evaluate(20).returns.tolist()

    def together(function, count):
        threads = [threading.Thread(target=lambda: results.append(function())) for _ in range(count)]
        for thread in threads:
            thread.start()
        return threads

    for thread in together(lambda: agent.evaluate(20).returns.tolist(), 4):
        thread.join()
    assert results == [expected] * 4

    def keep_acting():
        while not stop.is_set():
            agent.act([0.1, 0.5])
        return "no error"

    threads = together(keep_acting, 2)
    try:
        agent.learn(3000)
    finally:
        stop.set()
    for thread in threads:
        thread.join()
    assert results[4:] == ["no error"] * 2
    assert same_weights(agent, Agent(SMALL_PPO, Drift).learn(3075))


FILE = """
import multiprocessing, os, gymnasium
from tests.drift import Drift

gymnasium.register("Mine-v0", Drift)
HERE = os.path.dirname(__file__)

def square(x):
    return x * x

def make():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map_async(square, [3]).get(60) == [9]
    os.chdir(os.path.join(HERE, "data"))
    return gymnasium.make("Mine-v0")

class Lone(Drift):
    live = 0
    def __init__(self):
        super().__init__()
        Lone.live += 1
        if Lone.live > 1:
            os._exit(9)
    def close(self):
        Lone.live -= 1

class Quits(Drift):
    def __init__(self):
        raise SystemExit
"""


@pytest.mark.parametrize(
    ("file", "words", "status"),
    [
        pytest.param("sim.py", "make --n-envs 2 --workers 2", 0, marks=slow),
        ("random.py", "make --n-envs 1", 0),
        ("sim.py", "Lone --n-envs 1 --eval-every 0", 0),
        pytest.param("sim.py", "Lone --n-envs 2 --workers 2 --eval-every 0", 0, marks=slow),
        ("sim.py", "Quits", 1),
    ],
)
def test_a_files_environment_may_do_what_programs_do(
    file, words, status, tmp_path, pytestconfig, monkeypatch
):
    (tmp_path / "mine/data").mkdir(parents=True)
    (tmp_path / "mine" / file).write_text(FILE)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
    monkeypatch.setenv("MATINEE_CACHE_DIR", str(tmp_path / "cache"))
    command = f"-m matinee train a2c mine/{file}:{words} --steps 64 --hidden 4".split()
    assert subprocess.run([sys.executable, *command], cwd=tmp_path).returncode == status
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 1 - status
    assert not list((tmp_path / "mine/data").iterdir())


def test_a_worker_knows_the_ids_that_were_registered_here(monkeypatch):
    monkeypatch.setitem(gym.registry, "Here-v0", gym.envs.registration.EnvSpec("Here-v0", Drift))
    with Agent(SMALL_PPO, lambda: gym.make("Here-v0", disable_env_checker=True), workers=2) as agent:
        assert agent.learn(75).steps == 75


def test_an_unknown_id_names_the_package_that_may_register_it(tmp_path, monkeypatch):
    (tmp_path / "canal_env.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="write canal_env:canal-fast-v0"):
        Environment("canal-fast-v0")
