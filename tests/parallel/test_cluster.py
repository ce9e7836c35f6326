"""A real cluster of two nodes. By default Ray contacts outside addresses, so it starts only here."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.extras import require

pytestmark = pytest.mark.slow

# A network with nothing but loopback, and processes that all end when the first one does.
SEALED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SEALED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


@pytest.fixture(scope="module")
def found():
    require("ray")
    if not shutil.which("unshare") or subprocess.run([*SEALED, "true"], capture_output=True).returncode:
        pytest.skip("Ray is started only inside a network namespace, and none can be made here.")
    with tempfile.TemporaryDirectory() as home:  # a short path, as Ray puts sockets in it
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks the cloud about itself
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": home,
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only, on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or it reports that reports are off
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        command = [*SEALED, sys.executable, "-m", "tests.parallel.on_a_cluster", "found.json"]
        subprocess.run(command, cwd=home, env=env, check=True, timeout=600)
        return json.loads(Path(home, "found.json").read_text())


def test_impala_uses_both_nodes_and_goes_on_when_one_is_removed(found):
    assert (found["nodes before"], found["nodes after"]) == (2, 1)
    assert found["steps"] == 8000
    assert found["return"] > 30  # at random, 22


def test_replacement_knows_what_was_set(found):
    assert found["levels"] == [4] * 4


def test_error_arrives_with_its_traceback(found):
    assert "in step" in found["traceback"] and "on purpose" in found["traceback"]


def test_seeds_equal_local_ones_and_their_folders_come_home(found):
    assert found["seeds"] == [False, False, True, True]


def test_missing_or_small_cluster_is_refused(found):
    assert "Cannot join the Ray cluster" in found["no cluster"]
    assert "has 2 CPUs free, but this needs 3" in found["too many"]
