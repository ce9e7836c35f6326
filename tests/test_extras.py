import sys
import tomllib
from pathlib import Path

import pytest

from matinee import IMPALA, PPO, Agent, extras
from matinee.errors import MissingExtraError

FEATURES = {  # by extra: the module that is missing, and a use of it
    "atari": ("ale_py", lambda: Agent(PPO(), "ALE/Pong-v5")),
    "onnx": ("onnxruntime", lambda: Agent(PPO(), "CartPole-v1").export("never.onnx")),
    "ray": ("ray", lambda: Agent(IMPALA(), "CartPole-v1", ray="127.0.0.1:1").learn(1)),
}


@pytest.mark.parametrize("extra", extras.UNBUILT)
@pytest.mark.parametrize("built", [True, False])
def test_a_missing_library_is_named_with_the_python_that_has_it(extra, built, monkeypatch):
    module, use = FEATURES[extra]
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(extras, "LAST_PYTHON", (3, 99) if built else (3, 13))
    with pytest.raises(MissingExtraError, match=rf"pip install '\.\[{extra}\]'") as caught:
        use()
    assert ("with Python 3.13" in str(caught.value)) != built


def test_the_markers_leave_out_what_the_messages_say_has_no_build():
    root = Path(__file__).parent.parent
    optional = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    major, minor = extras.LAST_PYTHON
    marked = {name for name, needs in optional.items() if f"< '{major}.{minor + 1}'" in " ".join(needs)}
    assert marked == extras.UNBUILT.keys()
    assert (root / ".python-version").read_text().strip() == f"{major}.{minor}"


def test_a_box2d_environment_gives_the_steps_for_each_system(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(MissingExtraError, match=r"(?s)apt install.*brew install.*winget.*'\.\[box2d\]'"):
        Agent(PPO(), "LunarLander-v3")
