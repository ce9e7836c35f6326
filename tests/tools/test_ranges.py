import dataclasses

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from matinee import PPO, REINFORCE, SAC, TRPO, Linear, MatineeError, Spaces
from matinee.algorithms import settings
from matinee.algorithms.catalogue import ALGORITHMS, algorithm_class
from matinee.tools.ranges import ranges_to_search

VECTOR = Box(-1, 1, (3,))
CONTINUOUS, DISCRETE = Spaces(VECTOR, VECTOR), Spaces(VECTOR, Discrete(3))
IMAGES = Spaces(Box(0, 255, (36, 36, 3), np.uint8), VECTOR)


def searched(algorithm, spaces=CONTINUOUS, hold=(), own=None):
    return ranges_to_search(algorithm, spaces, hold, own)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_range_holds_the_default_and_any_mix_of_values_is_allowed(name):
    algorithm, rng = algorithm_class(name)(), np.random.default_rng(0)
    for spaces in [CONTINUOUS, IMAGES] + [DISCRETE] * (name not in ("td3", "ddpg")):
        ranges, defaults = searched(algorithm, spaces), settings.to_data(algorithm.fitted_to(spaces))
        assert {"learning_rate", "gamma", "hidden"} < ranges.keys()
        assert all(defaults[key] in ladder for key, ladder in ranges.items())
        for _ in range(10):
            mix = {key: ladder[rng.integers(len(ladder))] for key, ladder in ranges.items()}
            assert mix.items() <= settings.to_data(dataclasses.replace(algorithm, **mix)).items()


def test_settings_without_effect_are_not_searched():
    assert "log_std_init" in searched(PPO()).keys() - searched(PPO(), DISCRETE).keys()
    assert "target_entropy_fraction" in searched(SAC(), DISCRETE).keys() - searched(SAC()).keys()
    assert "vf_coef" not in searched(TRPO(shared_torso=True)) and "target_kl" in searched(TRPO())
    assert "ent_coef_init" not in searched(SAC(ent_coef=0.123))
    assert not {"n_steps", "gae_lambda"} & searched(REINFORCE()).keys()


def test_changed_and_named_settings_are_held():
    assert searched(PPO()).keys() - searched(PPO(gamma=0.123), hold=["hidden"]).keys() == {"gamma", "hidden"}


def test_own_ranges_replace_the_usual_ones_and_gain_the_starting_value():
    assert searched(PPO(gamma=0.6), own={"gamma": np.array([0.7, 0.5])}) == {"gamma": [0.5, 0.6, 0.7]}
    own = {"learning_rate": [Linear(1, 0, 5)]}
    assert searched(PPO(learning_rate=0.5), own=own) == {"learning_rate": [0.5, "linear:1.0:0.0:5"]}


def test_a_schedule_is_the_neighbour_of_the_rate_that_it_starts_from():
    own = {"learning_rate": [0.9, 0.1, 0.4]}
    ladder = searched(PPO(learning_rate=Linear(0.3, 0, 5)), own=own)["learning_rate"]
    assert ladder == [0.1, "linear:0.3:0.0:5", 0.4, 0.9]
    assert searched(PPO(), own={"max_grad_norm": [None, 2]}) == {"max_grad_norm": [None, 2, 0.5]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"own": {"gama": [0.5]}}, "did you mean 'gamma'"),
        ({"hold": ["gama"]}, "did you mean 'gamma'"),
        ({"own": {"gamma": [2]}}, "gamma must be"),
        ({"own": {"gamma": 0.5}}, "must be a list"),
        ({"own": {"network": [print]}}, "holds code"),
        ({"hold": settings.hints(PPO)}, "Every setting that could be searched is held"),
    ],
)
def test_bad_ranges_are_refused(given, message):
    with pytest.raises(MatineeError, match=message):
        searched(PPO(), **given)
