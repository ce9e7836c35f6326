import dataclasses
import json
import math

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

from matinee import A2C, A3C, DDPG, PPO, REINFORCE, SAC, TD3, ActorCritic, Agent, Linear, Spaces
from matinee.algorithms import settings
from matinee.algorithms.catalogue import ALGORITHMS, algorithm_class
from matinee.errors import InputError
from tests.algorithms.exact import (
    PLAIN_ON_POLICY,
    SPACES,
    CompiledCount,
    random_state,
    walk,
    with_methods,
)

CONTINUOUS = Spaces(SPACES.observation_space, Box(-1, 1, (2,)))
every_algorithm = pytest.mark.parametrize("kind", [algorithm_class(name) for name in ALGORITHMS])


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        (PPO, "gamma", 1.5, "gamma must be a number at least 0 and at most 1, not 1.5"),
        (PPO, "gamma", "0.9", "must be a number"),
        (PPO, "learning_rate", -1e-3, "at least 0, or a schedule"),
        (PPO, "learning_rate", lambda progress: 1e-3, "or a schedule"),
        (PPO, "n_steps", 2.5, "a whole number"),
        (PPO, "n_steps", 0, "at least 1"),
        (PPO, "n_steps", True, "a whole number"),
        (PPO, "hidden", 64, "a list, each entry a whole number"),
        (PPO, "hidden", [64, 0], "at least 1"),
        (PPO, "convolutions", [(16, 8)], "a list of 3"),
        (PPO, "critic_keys", "secret", "a list, each entry text"),
        (PPO, "max_grad_norm", 0, "above 0, or None"),
        (PPO, "normalize_advantage", "false", "True or False"),
        (PPO, "activation", "rleu", "did you mean 'relu'"),
        (PPO, "network", "cnn", "a function"),
        (SAC, "ent_coef", "automatic", "'auto', or a number"),
        (SAC, "gradient_steps", -2, "-1, or a whole number"),
    ],
)
def test_an_impossible_setting_is_named_with_what_it_may_be(kind, name, value, message):
    with pytest.raises(InputError, match=message) as error:
        kind(**{name: value})
    assert name in str(error.value)


@every_algorithm
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e300, 10**400, object()], ids=type)
def test_no_setting_takes_what_float32_cannot_hold(kind, value):
    for name in settings.hints(kind):
        with pytest.raises(InputError, match=name):
            kind(**{name: value})


def test_an_unhashable_function_is_refused_with_a_way_out():
    @dataclasses.dataclass
    class Baseline:
        def __call__(self, obs):
            return 0.0

    with pytest.raises(InputError, match=r"baseline must be hashable.*lambda"):
        ActorCritic(estimator="baseline", baseline=Baseline())


def test_ways_of_writing_the_same_settings_are_equal():
    loose = PPO(hidden=[np.int64(8)], n_steps=1e3, gamma=1, learning_rate="linear:1e-3:0:1e6")
    strict = PPO(hidden=(8,), n_steps=1000, gamma=1.0, learning_rate=Linear(0.001, 0.0, 1_000_000))
    assert repr(loose) == repr(strict) and hash(loose) == hash(strict)


@every_algorithm
def test_settings_and_presets_survive_json(kind):
    for algorithm in (kind(learning_rate=Linear(1 / 3, 0, 7)), *map(kind.preset, kind.presets)):
        assert kind.from_settings(json.loads(json.dumps(settings.to_data(algorithm)))) == algorithm


def test_misspelt_settings_and_presets_get_the_nearest_name():
    with pytest.raises(InputError, match="did you mean 'learning_rate'"):
        PPO.preset("paper", learningrate=1e-3)
    with pytest.raises(InputError, match="did you mean 'paper'"):
        PPO.preset("papers")


def test_a_schedule_is_a_line_and_then_level():
    steps = np.int32([0, 250, 1000, 2_000_000_000])
    np.testing.assert_allclose(Linear(2, 1, 1000)(steps), [2, 1.75, 1, 1])
    np.testing.assert_allclose(Linear(1, 1e-8, 1000)(steps[2:]), 1e-8, rtol=1e-6)


@pytest.mark.parametrize(
    "text", ["linear", "linear:1:0", "linearly:1:0:9", "linear:a:0:9", "linear:1:0:0", "linear:nan:0:9"]
)
def test_a_malformed_schedule_is_refused(text):
    with pytest.raises(InputError, match="schedule"):
        PPO(learning_rate=text)


@pytest.mark.parametrize("fields", [(-1, 0, 9), (1, None, 9), ("a", 0, 9), (1e300, 0, 9), (1, 0, 2.5)])
def test_an_impossible_schedule_is_refused(fields):
    with pytest.raises(InputError, match="schedule"):
        Linear(*fields)


def test_training_follows_a_schedule_by_environment_steps_across_calls():
    algorithm = A2C(learning_rate=Linear(1, 0, 40), n_envs=2, n_steps=5, **PLAIN_ON_POLICY)
    spy = with_methods(algorithm, update=lambda self, state, *_: (state, {"rate": self.learning_rate}))
    agent, rates = Agent(spy, CompiledCount(3)), []
    for _ in range(6):
        agent.learn(10, lambda _, metrics: rates.append(metrics["rate"]))
    assert rates == pytest.approx([1, 0.75, 0.5, 0.25, 0, 0])


MNIH = {"n_steps": 5, "sum_over_time": True, "gamma": 0.99, "estimator": "gae", "gae_lambda": 1}
MNIH |= {"optimizer": "rmsprop", "learning_rate": 7e-4, "optimizer_eps": 0.1, "max_grad_norm": 40}
MNIH |= {"convolutions": ((16, 8, 4), (32, 4, 2)), "hidden": (256,), "normalize_advantage": False}
REPLAY = {"gamma": 0.99, "n_steps": 1, "n_envs": 1, "train_freq": 1, "gradient_steps": 1}
REPLAY |= {"optimizer": "adam", "activation": "relu", "max_grad_norm": None, "normalize_rewards": False}
REPLAY |= {"recent_steps": None, "recent_n_steps": 1, "buffer_size": 1_000_000}
PAPERS = {
    A2C: MNIH,
    A3C: MNIH | {"share_statistics": True},
    DDPG: REPLAY
    | {"actor_learning_rate": 1e-4, "learning_rate": 1e-3, "tau": 0.001, "batch_size": 64}
    | {"hidden": (400, 300), "noise": "ornstein_uhlenbeck", "noise_theta": 0.15, "noise_std": 0.2}
    | {"n_critics": 1, "policy_delay": 1, "target_policy_noise": 0, "saturation_penalty": 0},
    TD3: REPLAY
    | {"learning_rate": 1e-3, "actor_learning_rate": None, "tau": 0.005, "batch_size": 100}
    | {"hidden": (400, 300), "noise": "gaussian", "noise_std": 0.1}
    | {"n_critics": 2, "policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5}
    | {"saturation_penalty": 0},
    SAC: REPLAY
    | {"learning_rate": 3e-4, "ent_coef_rate": None, "tau": 0.005, "batch_size": 256, "hidden": (256, 256)}
    | {"ent_coef": "auto", "target_entropy": "auto", "target_entropy_per_action": -1, "policy_delay": 1},
    PPO: {"n_envs": 1, "n_steps": 2048, "batch_size": 64, "n_epochs": 10}
    | {"learning_rate": Linear(3e-4, 0, 1_000_000)}
    | {"gamma": 0.99, "gae_lambda": 0.95, "clip_range": 0.2, "ent_coef": 0}
    | {"hidden": (64, 64), "activation": "tanh", "optimizer": "adam"},
}


@pytest.mark.parametrize("kind", PAPERS)
def test_a_paper_preset_has_the_papers_settings(kind):
    preset = kind.preset("paper").fitted_to(CONTINUOUS)
    assert {name: getattr(preset, name) for name in PAPERS[kind]} == PAPERS[kind]


@pytest.mark.parametrize(("spaces", "beta"), [(SPACES, 0.01), (CONTINUOUS, 1e-4)])
def test_the_a3c_papers_entropy_bonus_depends_on_the_actions(spaces, beta):
    assert A3C.preset("paper").fitted_to(spaces).ent_coef == beta


@pytest.mark.parametrize(
    ("given", "train_freq", "gradient_steps"),
    [
        ({}, 16, 8),
        ({"n_envs": 4}, 4, 8),
        ({"n_envs": 256}, 1, 128),
        ({"train_freq": 1}, 1, 1),
        ({"train_freq": 10, "n_envs": 3}, 10, 15),
        ({"gradient_steps": 1}, 1, 1),
        ({"gradient_steps": -1, "n_envs": 2}, 1, -1),
    ],
)
def test_replay_updates_once_for_two_steps_unless_told_otherwise(given, train_freq, gradient_steps):
    fitted = SAC(**given).fitted_to(CONTINUOUS)
    assert (fitted.train_freq, fitted.gradient_steps) == (train_freq, gradient_steps)
    assert fitted.fitted_to(CONTINUOUS) == fitted


@pytest.mark.parametrize(
    ("observations", "frames", "steps"),
    [
        (Box(-1, 1, (17,)), 1, 1_000_000),
        (Box(-1, 1, (1000,)), 1, 250_000),
        (Box(0, 255, (4, 84, 84), np.uint8), 4, 100_000),
        (Box(0, 255, (500, 500, 4), np.uint8), 1, 1000),
    ],
)
def test_the_usual_replay_holds_at_most_a_gigabyte_of_observations(observations, frames, steps):
    assert SAC().fitted_to(Spaces(observations, Box(-1, 1, (1,)), frames=frames)).buffer_size == steps


def test_the_a3c_papers_rmsprop_decays_by_0_99_with_epsilon_inside_the_root():
    algorithm, grads, square = A3C.preset("paper"), np.float32([3, -20]), 0
    optimizer = algorithm.init_optimizer(grads)
    for _ in range(2):
        (change, optimizer), square = algorithm.step(grads, optimizer), 0.99 * square + 0.01 * grads**2
        np.testing.assert_allclose(change, -7e-4 * grads / np.sqrt(square + 0.1), rtol=1e-5)


def test_summing_over_time_multiplies_the_gradient_by_the_number_of_steps():
    mean, total = (A2C(sum_over_time=flag, **PLAIN_ON_POLICY) for flag in (False, True))
    inputs = random_state(mean, SPACES).policy, walk(SPACES, 3), jax.random.key(0)
    mean, total = (jax.jit(algorithm.gradient)(*inputs)[0].buffers[0] for algorithm in (mean, total))
    np.testing.assert_allclose(total, 3 * mean, atol=1e-6)


def test_reinforce_has_a_critic_only_with_its_baseline_preset():
    assert (REINFORCE().critics, REINFORCE.preset("baseline").critics) == ("", "v")


@pytest.mark.parametrize(
    ("algorithm", "rows"),
    [
        (A2C(), 40),
        (PPO(n_epochs=3), 120),
        (SAC(batch_size=16, gradient_steps=2), 32),
        (SAC(batch_size=16, gradient_steps=-1), 640),
    ],
)
def test_an_iteration_of_forty_steps_learns_from_so_many_rows(algorithm, rows):
    assert algorithm.rows_learned(40) == rows
