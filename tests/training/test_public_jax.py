"""A later JAX may drop the private names and compiler options that make us faster."""

import subprocess
import sys

import numpy as np
import pytest

from matinee import A2C, SAC, Agent, load
from matinee.cli.cache import tidy

SCRIPT = """
import jax, jaxlib.xla_client
jax.devices()  # JAX's own use of the name is over
{change}
from matinee import A2C, SAC, Agent, compiler
compiler._CPU_OPTIONS["xla_cpu_option_that_is_gone"] = 1
Agent(A2C(hidden=(8,)), "Pendulum-v1").learn(600).save("a2c")
Agent(SAC(hidden=(8,), learning_starts=500), "Pendulum-v1").learn(600).save("sac")
assert compiler.device() == jax.devices()[0]
assert list(compiler._compiler_options()) == list(compiler._CPU_OPTIONS)[:-1]
"""


@pytest.mark.parametrize(
    "change",
    [
        "del jaxlib.xla_client.make_cpu_client",
        pytest.param("jaxlib.xla_client.make_cpu_client = lambda: None", marks=pytest.mark.slow),
    ],
)
def test_without_them_training_gives_the_same_agent(change, tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT.format(change=change)], cwd=tmp_path, check=True)
    for name, algorithm in {"a2c": A2C(hidden=(8,)), "sac": SAC(hidden=(8,), learning_starts=500)}.items():
        usual, public = Agent(algorithm, "Pendulum-v1").learn(600), load(tmp_path / name)
        np.testing.assert_allclose(public.act([0.6, 0.8, 1]), usual.act([0.6, 0.8, 1]), atol=1e-4)


@pytest.mark.parametrize("gone", [True, False])
def test_a_cache_entry_that_cannot_be_checked_is_kept(gone, tmp_path, monkeypatch):
    name = "jax._src.compilation_cache.decompress_executable"
    monkeypatch.delattr(name) if gone else monkeypatch.setattr(name, lambda entry, new_argument: entry)
    (tmp_path / "new-cache").write_bytes(b"code")
    tidy(tmp_path)
    assert (tmp_path / "new-cache").exists()


X64 = """
from matinee import *
assert __import__("jax").config.jax_enable_x64
for algorithm, env in {runs}:
    agent = Agent(algorithm, env, out=f"{{type(algorithm).__name__}}-{{env[:3]}}").learn(300, eval_every=0)
    agent.value(agent.spaces.observation_space.sample()), agent.evaluate(1)
    resume(agent.trainee.run.folder.path).learn(100)
"""


@pytest.mark.parametrize(
    "runs",
    [
        '[(SAC(hidden=(8,), learning_starts=100), "jax/Pendulum-v1")]',
        pytest.param(
            '[(kind(hidden=(8,)), env) for kind in (PPO, A2C, IMPALA, TRPO, SAC) for env in ("Acrobot-v1", '
            '"jax/Acrobot-v1")] + [(TD3(hidden=(8,), learning_starts=100), "Pendulum-v1")]',
            marks=pytest.mark.slow,
        ),
    ],
    ids=["one", "many"],
)
def test_jaxs_64_bit_mode_breaks_nothing(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    subprocess.run([sys.executable, "-c", X64.format(runs=runs)], cwd=tmp_path, check=True)
