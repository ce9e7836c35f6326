"""Skipping what needs an extra, with the reason that a user would be given."""

import importlib.util

import pytest

from matinee.extras import missing_extra

_MODULES = {"atari": "ale_py", "box2d": "Box2D", "onnx": "onnxruntime", "ray": "ray"}


def require(extra):
    if importlib.util.find_spec(_MODULES[extra]) is None:
        pytest.skip(str(missing_extra("This test", extra)), allow_module_level=True)


def require_for(env):
    if str(env).startswith("LunarLander"):
        require("box2d")
