"""Optional dependencies: importing them, and saying how to get one that is missing."""

import importlib
import sys
from types import ModuleType

from matinee.errors import MissingExtraError

# The extras whose library has no build past this Python. The markers in pyproject.toml leave them out there.
LAST_PYTHON = (3, 14)
UNBUILT = {"atari": "ale-py", "onnx": "ONNX Runtime", "ray": "Ray"}

_BOX2D_STEPS = """Box2D has no wheel, so pip builds it with a C++ compiler and SWIG. Install those first:
  Debian, Ubuntu  sudo apt install g++ swig python3-dev
  macOS           xcode-select --install
                  brew install swig
  Windows         winget install SWIG.SWIG
                  winget install Microsoft.VisualStudio.2022.BuildTools --override \
"--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"
Then open a new terminal, and"""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, extra) from error


def missing_extra(purpose: str, extra: str) -> MissingExtraError:
    install = f"run pip install '.[{extra}]' in your clone of Matinee."
    if extra == "box2d":
        return MissingExtraError(f"{purpose} needs the 'box2d' extra. {_BOX2D_STEPS} {install}")
    if extra in UNBUILT and sys.version_info[:2] > LAST_PYTHON:
        this, last = ("{}.{}".format(*version) for version in (sys.version_info, LAST_PYTHON))
        return MissingExtraError(
            f"{purpose} needs {UNBUILT[extra]}, which has no build for Python {this} yet: "
            f"make a virtual environment with Python {last}, and there {install}"
        )
    return MissingExtraError(f"{purpose} needs the '{extra}' extra: {install}")
