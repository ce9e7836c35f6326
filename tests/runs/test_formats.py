import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import matinee
from matinee.errors import FileError
from matinee.runs import tensor_file
from matinee.runs.plan import Plan
from matinee.runs.settings_file import RunSettings
from tests.runs.make_samples import OBS, SAMPLES

SETTINGS = """\
algorithm = "ppo"  # café
steps = 1e4
env = "CartPole-v1"

[settings]
hidden = [8, 8]
max_grad_norm = "None"
"""


@pytest.mark.filterwarnings("ignore:The run")  # of other versions and machines
@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_the_sample_of_each_version_loads_and_resumes(sample, tmp_path):
    expected = json.loads((sample / "expected.json").read_text())
    assert matinee.load(sample).act(OBS) == pytest.approx(expected["action"], abs=1e-5)
    with matinee.resume(shutil.copytree(sample, tmp_path / "run")) as agent:
        assert agent.act(OBS) == pytest.approx(expected["action"], abs=1e-5)
        assert agent.trainee.trainer.replay.newest.tolist() == [expected["steps"]]
        assert agent.learn(10).history["steps"].tolist() == [expected["steps"], expected["steps"] + 10]


def test_no_cut_or_flipped_agent_file_loads(tmp_path):
    data, path, rng = (
        (SAMPLES / "v1/agent.safetensors").read_bytes(),
        tmp_path / "a",
        np.random.default_rng(0),
    )
    for place in [*range(12), *rng.integers(len(data), size=300)]:
        flipped = bytearray(data)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (flipped, data[:place]):
            path.write_bytes(damaged)
            with pytest.raises(FileError, match=r"damaged|not a Matinee|version"):
                matinee.load(path)


def test_foreign_newer_and_oversized_files_are_refused_by_cause(tmp_path, monkeypatch):
    path = tmp_path / "a"
    safetensors.numpy.save_file({"w": np.zeros(2)}, path)
    with pytest.raises(FileError, match="safetensors file, but not a Matinee agent"):
        matinee.load(path)
    tensor_file.write(path, "agent", 3, {}, {})
    with pytest.raises(FileError, match=r"format version 3.*upgrade"):
        matinee.load(path)
    header, arrays = tensor_file.read(SAMPLES / "v1/agent.safetensors", "agent", 1)
    header["settings"]["hidden"] = [30_000, 30_000]
    tensor_file.write(path, "agent", 1, header, arrays)
    with pytest.raises(FileError, match="does not fit its own settings"):
        matinee.load(path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 100}))
    with pytest.raises(matinee.MatineeError, match="would need"):
        matinee.load(path)


def test_settings_from_a_windows_editor_read_the_same(tmp_path):
    (tmp_path / "plain").write_bytes(SETTINGS.encode())
    (tmp_path / "windows").write_bytes(SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"))
    read = RunSettings.read(tmp_path / "windows")
    assert read == RunSettings.read(tmp_path / "plain")
    assert (read.plan, read.settings) == (Plan(steps=10_000), {"hidden": [8, 8], "max_grad_norm": None})
    read.write(tmp_path / "again")
    assert RunSettings.read(tmp_path / "again") == read


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SETTINGS.replace("steps", "stpes").encode(), "'stpes': did you mean 'steps'"),
        (SETTINGS.replace("steps", "gamma").encode(), r"gamma.*under \[settings\]"),
        (SETTINGS.replace("hidden", "hiden").encode(), "'hiden': did you mean 'hidden'"),
        (SETTINGS.replace("1e4", "-1").encode(), "steps must be a whole number"),
        (b'algorithm = "ppo"\n[env]\nnmae = "a"', "did you mean 'name'"),
        (b"", "'algorithm' is missing"),
        (b"version = 3", "format version 3.*upgrade"),
        (SETTINGS[:15].encode(), "not valid TOML"),
        (SETTINGS.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2_000_000, "over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings_are_refused_by_cause(text, cause, tmp_path):
    (tmp_path / "settings.toml").write_bytes(text)
    with pytest.raises(FileError, match=cause):
        RunSettings.read(tmp_path)
