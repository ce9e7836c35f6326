import shlex
from pathlib import Path

import pytest

from matinee.cli import main
from matinee.runs.settings_file import RunSettings
from tests import drift

AUTO = ["train", "auto", f"{drift.__file__}:Drift", "--steps", "0", "--eval-episodes", "0", "--hidden", "8"]


def test_the_printed_command_and_the_settings_file_repeat_the_choice(cli, capsys, monkeypatch):
    monkeypatch.setattr("matinee.cli.auto.measure", lambda _: 0.01)
    monkeypatch.setattr("matinee.cli.auto.usual_workers", lambda: 1)
    main([*AUTO, "--gamma", "0.5"])
    reason, command = capsys.readouterr().err.splitlines()[:2]
    assert reason.startswith("Chose SAC: the actions are continuous and bounded, and a step takes 10.000 ms")
    chosen = RunSettings.read(Path("runs/sac-Drift-1"))
    assert (chosen.algorithm, chosen.settings["gradient_steps"], chosen.settings["gamma"]) == ("sac", -1, 0.5)
    assert RunSettings.read(Path(cli(*shlex.split(command)[1:])["out"])) == chosen


def test_chosen_workers_are_recorded_and_a_flag_wins(cli, monkeypatch):
    monkeypatch.setattr("matinee.cli.auto.measure", lambda _: 0.01)
    monkeypatch.setattr("matinee.cli.auto.usual_workers", lambda: 2)
    assert RunSettings.read(Path(cli(*AUTO)["out"])).workers == 2
    assert RunSettings.read(Path(cli(*AUTO, "--workers", 1)["out"])).workers == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--preset", "paper"], "belongs to one algorithm"),
        (["--config", "mine.toml"], "holds settings of ppo, not of auto"),
        (["--clip-range", "0.1"], "Unknown flag"),
        (["--gamma", "2"], "amma must be"),
    ],
)
def test_what_needs_a_named_algorithm_is_refused(flags, message, cli):
    Path("mine.toml").write_text('algorithm = "ppo"')
    with pytest.raises(SystemExit, match=message):
        cli(*AUTO, *flags)


def test_both_pages_of_help_explain_it(capsys):
    main(["train", "--help"])
    assert "chooses PPO or SAC" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["train", "auto", "--help"])
    assert "equivalent" in capsys.readouterr().out
