"""The standard preparation of Atari games (Machado et al. 2018)."""

from typing import Any

import gymnasium

from matinee.errors import import_extra

FRAMES = 4


def register() -> None:
    import_extra("ale_py", extra="atari", purpose="An ALE/ environment")
    import_extra("cv2", extra="atari", purpose="An ALE/ environment")


def make(spec: Any, **kwargs: Any) -> gymnasium.Env:
    """Grey 84×84 frames, each action held for four. Rewards are the game's own, and lives end nothing."""
    register()
    env = gymnasium.make(spec, disable_env_checker=True, **({"frameskip": 1} | kwargs))
    return gymnasium.wrappers.AtariPreprocessing(env)
