import math
import threading

import gymnasium
import numpy as np
import pytest
from safetensors.numpy import load_file

import matinee
from matinee import A2C, PPO, REINFORCE, SAC, Agent, Linear, load
from matinee.errors import InputError, TrainingError

SMALL_A2C = A2C(hidden=(8,), n_envs=2, learning_rate=Linear(0.01, 0, 1000))
SMALL_SAC = SAC(hidden=(8,), batch_size=8, learning_starts=50, buffer_size=200)
RUNS = [
    (SMALL_A2C, "CartPole-v1"),
    (PPO(hidden=(8,), n_envs=2, n_steps=16, batch_size=8, n_epochs=2), "jax/CartPole-v1"),
    (REINFORCE(hidden=(8,), n_envs=2), "CartPole-v1"),
    (SMALL_SAC, "Pendulum-v1"),
    (SMALL_SAC, "jax/Pendulum-v1"),
]
each_run = pytest.mark.parametrize(
    ("algorithm", "env"), RUNS, ids=[f"{type(a).__name__}-{e}" for a, e in RUNS]
)
OBS = np.float32([0.01, 0.2, -0.03, 0.1])


@pytest.fixture
def same(tmp_path):
    def weights(agent):
        agent.save(tmp_path / "agent.safetensors")
        return {name: array.tobytes() for name, array in load_file(tmp_path / "agent.safetensors").items()}

    return lambda a, b: weights(a) == weights(b)


@each_run
def test_the_seed_alone_decides_the_weights(algorithm, env, same):
    first, again, other = (Agent(algorithm, env, seed=seed).learn(300) for seed in (1, 1, 2))
    assert same(first, again)
    assert not same(first, other)


@each_run
def test_learning_in_pieces_with_questions_between_equals_learning_at_once(algorithm, env, same):
    pieces = Agent(algorithm, env)
    for steps in (1, 70, 0, 3, 226):
        pieces.learn(steps).evaluate(1, deterministic=False)
        pieces.act(pieces.spaces.observation_space.sample(), deterministic=False)
    whole = Agent(algorithm, env).learn(300)
    assert pieces.steps == whole.steps >= 300
    assert same(pieces, whole)


@each_run
def test_a_loaded_agent_is_the_saved_one_and_learns_on(algorithm, env, same, tmp_path):
    agent = Agent(algorithm, env).learn(300)
    agent.save(tmp_path / "saved.safetensors")
    loaded = load(tmp_path / "saved.safetensors")
    assert (loaded.algorithm, loaded.steps) == (agent.algorithm, agent.steps)
    np.testing.assert_array_equal(loaded.evaluate(2).returns, agent.evaluate(2).returns)
    assert same(loaded, agent)
    assert not same(loaded.learn(100), agent)


def test_an_id_a_class_a_factory_and_an_instance_train_alike(same):
    def factory():
        return gymnasium.make("CartPole-v1")

    envs = "CartPole-v1", gymnasium.envs.classic_control.CartPoleEnv, factory, factory()
    first, *rest = (Agent(SMALL_A2C, env, n_envs=1).learn(200) for env in envs)
    assert all(same(first, other) for other in rest)


class Counter(gymnasium.Env):
    """Observes how many steps its episode has had, pays that much, and ends after `length`."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=5):
        self.length, self.closed, self.threads = length, False, set()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.threads.add(threading.current_thread())
        self.t += 1
        return np.float32([self.t]), float(self.t), self.t == self.length, False, {"is_success": self.t == 5}

    def close(self):
        self.closed = True


class Auditor(A2C):
    def update(self, state, batch, key):
        steps_on = (batch.next_obs == batch.obs + 1)[..., 0] & (batch.obs[..., 0] == batch.t)
        return state, {"false_steps": (~steps_on | (batch.reward != batch.t + 1)).sum()}


def test_evaluating_on_a_borrowed_instance_teaches_no_false_transition():
    agent = Agent(Auditor(n_steps=3, normalize_observations=False, normalize_rewards=False), Counter())
    for _ in range(4):
        assert agent.learn(3).evaluate(2).mean == 15
    assert agent.history["false_steps"].tolist() == [0] * 4
    assert agent.history["episodes"].sum() == 0  # each was cut off after three of its five steps


def test_history_holds_true_returns_and_the_environments_own_numbers():
    history = Agent(SMALL_A2C, Counter).learn(2000).history
    assert history["steps"].tolist() == [1024, 2016]
    assert history["episode_return"].tolist() == [15, 15]
    assert history["episode_length"].tolist() == [5, 5]
    assert history["episodes"].sum() == 2 * (1008 // 5)
    assert history["info/is_success"].tolist() == [1, 1]
    assert (history["entropy"] <= math.log(2) + 1e-6).all()


def test_eval_env_is_what_evaluation_uses():
    agent = Agent(SMALL_A2C, Counter, eval_env=lambda: Counter(length=3))
    result = agent.evaluate(4)
    assert (result.mean, result.std, result.lengths.tolist()) == (6, 0, [3] * 4)
    assert result.infos == [{"is_success": False}] * 4
    assert agent.evaluate(env=Counter(length=2)).mean == 3


def test_environments_step_on_the_callers_thread_and_only_ours_are_closed():
    made, lent = [], Counter()
    with Agent(SMALL_A2C, lambda: made.append(Counter()) or made[-1], eval_env=lent) as agent:
        agent.learn(50).evaluate(1)
    assert set().union(*(env.threads for env in made)) == {threading.current_thread()}
    assert all(env.closed for env in made)
    assert not lent.closed
    assert agent.act([1.0]) in (0, 1)


def test_a_closed_agent_never_steps_an_environment_that_it_closed():
    with (
        Agent(SMALL_A2C, Counter, eval_env=Counter) as own,
        Agent(SMALL_A2C, Counter, eval_env=Counter()) as lent,
    ):
        pass
    with pytest.raises(InputError, match="closed"):
        own.evaluate(1)
    assert own.evaluate(1, env=Counter).mean == lent.evaluate(1).mean == 15


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), ValueError("mine"), KeyboardInterrupt()])
def test_an_environments_exception_comes_back_as_itself_and_the_agent_goes_on(error):
    class Breaks(Counter):
        fuse = 40

        def step(self, action):
            self.fuse -= 1
            if self.fuse == 0:
                raise error
            return super().step(action)

    agent = Agent(SMALL_A2C, Breaks(), n_envs=1)
    with pytest.raises(type(error)) as caught:
        agent.learn(1000)
    assert caught.value is error
    assert caught.traceback[-1].name == "step"
    assert agent.steps == 32
    assert agent.learn(160).steps == 192
    assert agent.history["episode_return"][-1] == 15


def test_a_callback_stops_the_run_by_returning_false():
    agent = Agent(SMALL_A2C, Counter).learn(10_000, lambda agent, metrics: metrics["steps"] < 2000)
    assert agent.steps == 2016
    assert agent.learn(32, lambda agent, metrics: None).steps == 2048


def test_a_rule_meets_the_same_episodes_as_an_agent():
    agent = Agent(SMALL_A2C, "CartPole-v1").learn(300)
    ours = agent.evaluate(5, seed=3).returns
    np.testing.assert_array_equal(matinee.evaluate(agent.act, "CartPole-v1", 5, seed=3).returns, ours)
    assert not np.array_equal(agent.evaluate(5, seed=4).returns, ours)


def test_predict_takes_one_observation_or_a_batch():
    agent = Agent(SMALL_A2C, "CartPole-v1").learn(300)
    batch = np.random.default_rng(0).normal(size=(20, 4))
    actions, state = agent.predict(batch, deterministic=True)
    assert state is None
    assert actions.tolist() == [agent.act(obs) for obs in batch]
    assert agent.predict(batch[0], deterministic=True)[0] == actions[0]


def test_distribution_is_what_sampling_follows():
    agent = Agent(SMALL_A2C, "CartPole-v1").learn(300)
    sampled = agent.predict(np.tile(OBS, (20_000, 1)))[0]
    np.testing.assert_allclose(agent.distribution(OBS), np.bincount(sampled) / 20_000, atol=0.015)

    agent = Agent(SMALL_SAC, "Pendulum-v1").learn(300)
    sampled = agent.predict(np.tile(OBS[:3], (20_000, 1)))[0]
    np.testing.assert_allclose(agent.distribution(OBS[:3]), (sampled.mean(0), sampled.std(0)), atol=0.04)


def test_nothing_is_written_unless_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Agent(SMALL_A2C, "CartPole-v1").learn(100).evaluate(1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("env", ["Pendulum-v1", "jax/Pendulum-v1"])
def test_divergence_is_an_error_that_names_the_learning_rate(env):
    wild = A2C(hidden=(8,), optimizer="sgd", learning_rate=1e6, max_grad_norm=None)
    with pytest.raises(TrainingError, match="lower learning_rate"):
        Agent(wild, env).learn(10_000)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Agent(PPO(), "CartPol-v1"), "did you mean 'CartPole-v1'"),
        (lambda: Agent(PPO, "CartPole-v1"), r"such as PPO\(\)"),
        (lambda: Agent(matinee.TD3(), "CartPole-v1"), "TD3 needs continuous actions"),
        (lambda: Agent(PPO(), Counter(), n_envs=4), "never copied"),
        (lambda: Agent(PPO(), "CartPole-v1", seed=-1), "seed must be"),
        (lambda: Agent(PPO(), "CartPole-v1", eval_env="Acrobot-v1"), "eval_env has"),
        (lambda: Agent(SMALL_A2C, "CartPole-v1").learn(1.5), "steps must be"),
        (lambda: Agent(SMALL_A2C, "CartPole-v1").act([1, 2]), r"shape \(2,\)"),
        (lambda: Agent(SMALL_A2C, "CartPole-v1").value(OBS, 0), "no Q critic"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
