import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from matinee import Agent, load

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / name)))


def test_the_custom_algorithm_is_short_learns_and_is_saved(tmp_path):
    assert len((EXAMPLES / "custom_algorithm.py").read_text(encoding="utf-8").splitlines()) < 60
    algorithm, obs = example("custom_algorithm.py").AWR(), np.float32([0, 0.1, 0, -0.1])
    agent = Agent(algorithm, "jax/CartPole-v1").learn(60_000)
    assert agent.evaluate(episodes=3).mean > 150  # random actions score about 22
    agent.save(tmp_path / "awr.safetensors")
    assert load(tmp_path / "awr.safetensors", algorithm=algorithm).value(obs) == agent.value(obs)


@pytest.mark.slow
def test_longer_estimates_trade_bias_for_variance(tmp_path):
    script = example("bias_variance.py")
    pi, critic = script.half_trained()
    curves = script.measure(pi, critic)
    for (first_bias, first_variance), *_, (last_bias, last_variance) in curves:
        assert abs(last_bias) < 0.01 < 0.3 < first_bias
        assert last_variance > 3 * first_variance
    for curve in script.measure(pi, script.solve(pi)[0]):  # an exact critic leaves no bias at all
        assert abs(curve[:, 0]).max() < 0.01
    script.draw(*curves, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
