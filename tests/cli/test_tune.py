import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from matinee import PPO, Spaces
from matinee.cli import main
from matinee.runs.settings_file import RunSettings
from matinee.tools.ranges import ranges_to_search
from tests import drift
from tests.drift import PPO_FLAGS, Drift

DRIFT = f"{drift.__file__}:Drift"
TUNE = ["tune", "ppo", DRIFT, *PPO_FLAGS, "--steps", "300", "--seeds", "1", "--eval-episodes", "2"]


def test_given_settings_are_held_and_the_printed_command_trains_with_the_rest(cli, capsys):
    Path("mine.toml").write_text('algorithm = "ppo"\n[settings]\nclip_range = 0.2')
    words = [*TUNE, "--trials", "2", "--workers", "1", "--config", "mine.toml", "--env-kwargs", "wind=0.01"]
    result = cli(*words)
    assert (result["out"], result["trials"]) == ("runs/tune-ppo-Drift-1", {"complete": 2})
    study = json.loads(Path(result["out"], "study.json").read_text())
    usual = ranges_to_search(PPO(), Spaces(Drift.observation_space, Drift.action_space), (), None)
    held = {"clip_range", "n_steps", "batch_size", "n_epochs", "hidden"}
    assert study["question"]["ranges"].keys() == usual.keys() - held

    main([*words, "--out", result["out"]])
    assert json.loads(Path(result["out"], "study.json").read_text()) == study
    run = RunSettings.read(Path(cli(*shlex.split(capsys.readouterr().out.split("them: matinee ")[1]))["out"]))
    assert run.settings == study["question"]["settings"] | result["changes"]
    assert (run.plan.steps, run.env["kwargs"]) == (300, {"wind": 0.01})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune", "--trials", "3"], "Name an algorithm first"),
        (["tune", "td3", "CartPole-v1"], "needs continuous actions"),
        ([*TUNE, "--trials", "0"], "rials must be"),
    ],
)
def test_bad_input_is_one_sentence_and_leaves_no_folder(words, message, cli, tmp_path):
    with pytest.raises(SystemExit, match=message):
        cli(*words)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_study_survives_ctrl_c_and_a_kill(tmp_path):
    command = [sys.executable, "-m", "matinee", *TUNE, "--trials", "4", "--workers", "2", "--out", "study"]
    path = tmp_path / "study/study.json"

    def trials():
        attempts = json.loads(path.read_text())["attempts"] if path.exists() else []
        return [one for one in attempts if one["phase"] == "search"]

    def stop(number, once):
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            while len(trials()) < once and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(number)
            return process.communicate()[1]

    assert "To go on: matinee tune ppo" in stop(signal.SIGINT, once=1)
    assert "Trial 0 was interrupted" in stop(signal.SIGKILL, once=3)
    left = trials()
    done = subprocess.run([*command, "--json"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["trials"] == {"complete": 4}
    assert "was interrupted" in done.stderr
    for before, after in zip(left, trials(), strict=False):
        assert before == after or (before["state"], before["settings"]) == ("running", after["settings"])
