import contextlib
import itertools
import time

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from matinee import Spaces
from matinee.envs.source import Source
from matinee.tools.auto import DEAR_STEP, MOST_WORKERS, WORKERS_PAY, Choice, choose, measure
from tests.drift import Drift

VECTOR, IMAGE = Box(-1, 1, (3,)), Box(0, 255, (36, 36, 3), np.uint8)
MIXED = Dict(gear=Discrete(3), pedal=VECTOR)
CHEAP = min(DEAR_STEP, WORKERS_PAY) / 10


@pytest.mark.parametrize(
    ("observations", "actions", "if_cheap", "if_dear"),
    [
        (VECTOR, VECTOR, "sac", "sac"),
        (VECTOR, Discrete(4), "ppo", "sac"),
        (VECTOR, MIXED, "ppo", "sac"),
        (VECTOR, MultiDiscrete([10] * 6), "ppo", "ppo"),
        (VECTOR, Box(-np.inf, np.inf, (1,)), "ppo", "ppo"),
        (IMAGE, VECTOR, "ppo", "ppo"),
        (Dict(eye=IMAGE, speed=VECTOR), Discrete(4), "ppo", "ppo"),
    ],
)
def test_the_algorithm_follows_the_spaces_and_the_cost(observations, actions, if_cheap, if_dear):
    spaces = Spaces(observations, actions)
    assert choose(spaces, CHEAP, 4)[:3] == (if_cheap, {}, 1)
    assert choose(spaces, DEAR_STEP, 1)[:3] == (
        if_dear,
        {"gradient_steps": -1} if if_dear == "sac" else {},
        1,
    )
    assert choose(spaces, None, 4)[:3] == ("ppo", {}, 1)


@pytest.mark.parametrize("cores", [1, 2, 3, 64])
def test_a_slow_step_gets_a_worker_for_each_core_and_each_worker_as_many_copies(cores):
    spaces = Spaces(VECTOR, VECTOR)
    choice = choose(spaces, WORKERS_PAY, cores).under(spaces, {}, None)
    assert choice.workers == min(cores, MOST_WORKERS)
    assert choice.settings.get("n_envs", choice.workers) % choice.workers == 0


def test_what_the_user_gives_wins():
    spaces, choice = Spaces(VECTOR, VECTOR), Choice("sac", {"gradient_steps": -1}, 4, "")
    given = {"n_envs": 3, "gamma": 0.5}
    assert choice.under(spaces, given, None)[1:3] == (given | {"gradient_steps": -1}, 3)
    assert choice.under(spaces, given, 2).workers == 2
    assert choice.under(spaces, {}, 1)[1:3] == ({"gradient_steps": -1}, 1)
    assert choice.under(spaces, {}, 37).settings["n_envs"] == 37


def test_measuring_leaves_out_the_first_step_and_stops_early_if_steps_are_slow(monkeypatch):
    costs, spent = itertools.chain([30.0], itertools.repeat(2.0)), []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(spent))
    with contextlib.closing(Source(Drift(trouble=lambda: spent.append(next(costs))))) as source:
        assert measure(source) == 2
    assert spent == [30, 2]


def test_a_compiled_environment_is_not_timed():
    assert measure(Source("jax/CartPole-v1")) is None
