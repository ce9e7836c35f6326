"""Settings at the ends of their ranges train, and are not mistaken for divergence."""

import contextlib
import dataclasses

import jax
import numpy as np
import pytest

from matinee import SAC, Agent, load, resume
from matinee.algorithms.catalogue import ALGORITHMS, algorithm_class
from matinee.algorithms.settings import hints
from matinee.errors import InputError
from tests.algorithms.exact import SPACES
from tests.probes import OBS, CompiledProbes

SMALL = {"hidden": (4,), "n_steps": 4, "batch_size": 4, "learning_starts": 8, "buffer_size": 32}


def at_edge(kind, value, keep=()):
    """Small settings, then `value` for every one that may have it. Episodes stay free to end."""
    algorithm = kind(**{name: x for name, x in SMALL.items() if name in hints(kind)})
    for name in hints(kind).keys() - {"max_episode_steps", *keep}:
        with contextlib.suppress(InputError):
            algorithm = dataclasses.replace(algorithm, **{name: value})
    return algorithm


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "keep"),
    [(0, ()), (0, ("learning_rate", "actor_learning_rate", "ent_coef", "target_kl")), (1, ())],
    ids=["zeros", "zeros while learning", "ones"],
)
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_setting_may_be_zero_or_one_if_its_range_says_so(name, value, keep):
    with Agent(at_edge(algorithm_class(name), value, keep), CompiledProbes("continuous"), workers=1) as agent:
        agent.learn(64)
        assert np.isfinite(agent.act(OBS[0], deterministic=False)).all()
        assert name == "reinforce" or np.isfinite(agent.value(OBS[0]))


@pytest.mark.parametrize("actions", ["continuous", "discrete"])
def test_sac_without_an_entropy_bonus_trains_saves_loads_and_resumes(actions, tmp_path):
    algorithm, env = SAC(**SMALL, ent_coef=0), CompiledProbes(actions)
    with Agent(algorithm, env, out=tmp_path / "run") as agent:
        agent.learn(64, eval_every=0).save(tmp_path / "agent.safetensors")
        assert agent.history["ent_coef"][-1] == 0
    with load(tmp_path / "agent.safetensors", env) as loaded:
        assert loaded.value(OBS[0]) == agent.value(OBS[0])
    with resume(tmp_path / "run", env) as resumed, Agent(algorithm, env) as straight:
        assert resumed.learn(64).value(OBS[0]) == straight.learn(128).value(OBS[0]) != agent.value(OBS[0])
        assert resumed.history["ent_coef"][-1] == 0


def test_sac_without_an_entropy_bonus_starts_with_an_alpha_of_zero():

    state = SAC(**SMALL, ent_coef=0).fitted_to(SPACES).init(jax.random.key(0), SPACES)
    assert np.isfinite(state.log_alpha).all() and not np.exp(state.log_alpha).any()


def test_an_alpha_too_small_for_float32_is_no_divergence():
    with Agent(SAC(**SMALL, ent_coef=1e-50), CompiledProbes("discrete")) as agent:
        assert agent.learn(64).history["ent_coef"][-1] == 0
