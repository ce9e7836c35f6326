"""What only a process of its own can show."""

import json
import os
import random
import subprocess
import sys
import time

import pytest
from jax._src.compilation_cache import compress_executable

import matinee
from matinee.cli.cache import tidy
from matinee.runs.settings_file import RunSettings
from tests import drift
from tests.drift import PPO_FLAGS, SMALL_SAC, Drift, rows_of, same_weights

MATINEE = [sys.executable, "-m", "matinee"]


@pytest.fixture(scope="module")
def environ(tmp_path_factory):
    return os.environ | {"MATINEE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}


@pytest.mark.parametrize("words", ["--help", "--version", "train --help", "tune --help"])
def test_the_first_pages_of_help_import_no_jax(words):
    code = f"import sys, matinee.cli; matinee.cli.main({words.split()}); assert 'jax' not in sys.modules"
    assert "matinee" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_json_is_all_of_stdout_and_a_damaged_cache_is_repaired(tmp_path):
    command = [*MATINEE, "train", "ppo", f"{drift.__file__}:Chatty", *PPO_FLAGS, "--steps", "75", "--json"]
    environ = os.environ | {"MATINEE_CACHE_DIR": str(tmp_path / "cache")}

    def train():
        done = subprocess.run(command, env=environ, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert {"hello", "hello from C", "goodbye"} <= set(done.stderr.splitlines())
        assert "cache" not in done.stderr
        return json.loads(done.stdout)["eval_return"]

    score, entry = train(), min((tmp_path / "cache/compiled").glob("*-cache"), key=os.path.getsize)
    entry.write_bytes(damaged := entry.read_bytes()[:100])
    assert train() == score
    assert entry.read_bytes() != damaged


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    entry = compress_executable(b"code")
    for used in (3, 1, 4, 2):
        (tmp_path / f"{used}-cache").write_bytes(entry)
        os.utime(tmp_path / f"{used}-cache", (used, used))
    tidy(tmp_path, most_bytes=2 * len(entry))
    assert sorted(path.name for path in tmp_path.glob("*-cache")) == ["3-cache", "4-cache"]


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_a_run_killed_at_random_moments_ends_as_if_never_stopped(kills, tmp_path, environ):
    """It takes a checkpoint after every report, so that many of the kills land in a write."""
    steps, rng, run = 4000 * (kills + 2), random.Random(kills), tmp_path / "run"
    whole = matinee.Agent(SMALL_SAC, Drift, out=tmp_path / "whole")
    whole.learn(steps, eval_every=5000, checkpoint_every=0)
    settings = RunSettings.read(tmp_path / "whole")
    env = f"{drift.__file__}:Drift"
    command = ["train", settings.algorithm, env, "--config", tmp_path / "whole", "--out", run]
    for kill in range(kills):
        with subprocess.Popen(
            [*MATINEE, *command], env=environ, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                while not (run / "metrics.csv").exists() or len(rows_of(run)) <= 4 * kill:
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.002)
                if kill == 0:
                    with pytest.raises(matinee.MatineeError, match="Another run is writing"):
                        matinee.resume(run, Drift)
                deadline = time.perf_counter() + rng.uniform(0, 0.05)
                while time.perf_counter() < deadline and not (kill % 2 and any(run.rglob("*.partial"))):
                    pass
            finally:
                process.kill()
            assert "Falling back" not in process.stderr.read()
        assert process.returncode == -9
        command = ["resume", run, env]
    assert same_weights(matinee.resume(run, Drift).learn(), whole)
    assert rows_of(run) == rows_of(tmp_path / "whole")
    assert same_weights(*(matinee.load(folder / "best.safetensors") for folder in (run, tmp_path / "whole")))
    assert not list(run.rglob("*.partial"))
