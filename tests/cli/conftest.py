import json

import pytest

from matinee.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process and an empty folder, and gives its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        main([*map(str, words), "--json"])
        return json.loads(capsys.readouterr().out)

    return run
