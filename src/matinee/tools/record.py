"""Filming an agent, on the episodes that `evaluate` meets."""

import contextlib
import importlib
import math
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from matinee.agent import Agent
from matinee.envs.atari import Atari
from matinee.envs.compiled import CompiledEnv
from matinee.envs.recipe import Environment
from matinee.envs.twins import TWINS
from matinee.errors import InputError, whole_number
from matinee.extras import missing_extra
from matinee.tools.film import Film
from matinee.training.evaluation import Evaluation

MAX_STEPS = 10_000
FPS = 30

_HEADLESS = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy"}
_USUAL_RATE = 30  # steps a second, where the environment does not say
_ATARI_RATE = 60  # frames a second, of which a step is several
_FASTEST_GIF = 50  # frames a second. Browsers play faster ones slowly


def record(
    agent: Agent,
    path: str | os.PathLike[str],
    env: Any = None,
    *,
    episodes: int = 1,
    seed: int = 0,
    deterministic: bool = True,
    max_steps: int = MAX_STEPS,
    speed: float = 1.0,
    fps: int = FPS,
    width: int | None = None,
) -> Evaluation:
    """Write a GIF or MP4 of the agent on `env`, by default its own, and return the scores of what was filmed.

    The film runs at `speed` times the environment's own pace, skipping steps to keep within `fps` frames a
    second. `width` scales it, in pixels. An episode is cut off after `max_steps`.
    """
    path, fps = Path(path).absolute(), whole_number("fps", fps, 1, 240)
    if not 0.01 <= speed <= 1000:
        raise InputError(f"speed must be a number from 0.01 to 1,000, not {speed!r}.")
    fps = min(fps, _FASTEST_GIF) if path.suffix.lower() == ".gif" else fps
    film = Film(path, None if width is None else whole_number("width", width, 16, 8192))
    with _drawable(_own_env(agent) if env is None else env) as drawable, film, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "An evaluation episode was cut off")  # as a clip is meant to be
        camera = _Camera(drawable, film, speed * _steps_per_second(drawable), fps)
        return agent.evaluate(
            episodes, env=camera, seed=seed, deterministic=deterministic, max_steps=max_steps
        )


class _Camera(gymnasium.Wrapper):
    """Films each episode's first and last state, and every so many between them."""

    def __init__(self, env: gymnasium.Env, film: Film, rate: float, most_fps: int) -> None:
        super().__init__(env)
        self._film, self._stride, self._t = film, math.ceil(rate / most_fps), 0
        self._fps = rate / self._stride

    def reset(self, **options: Any) -> Any:
        self._t = 0  # the frame waits for a step, because a reset also follows the last episode
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        if self._t == 0:
            self._film.add(_frame(self.env), self._fps)
        _, _, terminated, truncated, _ = outcome = self.env.step(action)
        self._t += 1
        if self._t % self._stride == 0 or terminated or truncated:
            self._film.add(_frame(self.env), self._fps)
        return outcome


def _own_env(agent: Agent) -> Any:
    source = agent.trainee.evaluation_source()
    return source.recipe or source.compiled or source.sample


@contextlib.contextmanager
def _drawable(env: Any) -> Iterator[gymnasium.Env]:
    """One Gymnasium environment that renders to arrays. It is closed afterwards if it was made here."""
    with contextlib.ExitStack() as stack:
        if isinstance(env, str) or callable(env):
            env = _make(env if isinstance(env, Environment) else Environment(env))
            stack.callback(getattr(env, "close", tuple))
        if isinstance(env, CompiledEnv):
            originals = [name.removeprefix("jax/") for name, twin in TWINS.items() if type(env) is twin]
            instead = repr(originals[0]) if originals else "a Gymnasium environment with the same spaces"
            raise InputError(
                f"A compiled environment has no renderer: pass {instead} as the environment to film."
            )
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"A film needs one environment, or its id, class or factory, not {env!r:.60}.")
        if env.render_mode != "rgb_array":
            raise InputError(
                f"{type(env.unwrapped).__name__} has render_mode={env.render_mode!r}: make it with "
                "render_mode='rgb_array', or pass a class or factory that takes render_mode."
            )
        yield env


def _make(recipe: Environment) -> Any:
    try:
        return recipe(render_mode="rgb_array")
    except InputError:  # it takes no such keyword, but may have set the mode itself
        return recipe()


def _steps_per_second(env: gymnasium.Env) -> float:
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, Atari):
            return _ATARI_RATE / layer.skip
        layer = layer.env
    return env.metadata.get("render_fps") or _USUAL_RATE


def _frame(env: gymnasium.Env) -> np.ndarray:
    try:
        with _without_windows():
            _check_opengl(env)
            frame: Any = np.asarray(env.render())
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("Recording", "video") from error
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] not in (3, 4):
        raise InputError(
            f"render must return RGB bytes, (height, width, 3), not {frame.dtype} of shape {frame.shape}."
        )
    return frame[..., :3]


@contextlib.contextmanager
def _without_windows() -> Iterator[None]:
    """Left to themselves, MuJoCo and pygame ask for a window even where there is no display."""
    displayed = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    added = {} if displayed else {name: value for name, value in _HEADLESS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _check_opengl(env: gymnasium.Env) -> None:
    """Before MuJoCo's first frame, as Gymnasium's renderer cannot clean up after failing there."""
    renderer, backend = getattr(env.unwrapped, "mujoco_renderer", None), os.environ.get("MUJOCO_GL")
    if renderer is None or renderer.viewer is not None or backend not in ("egl", "osmesa"):
        return
    try:
        importlib.import_module(f"mujoco.{backend}").GLContext(1, 1).free()
    except Exception as error:  # PyOpenGL and MuJoCo each fail in ways of their own
        raise InputError(
            f"MuJoCo cannot draw with {backend} ({error}). Without a display, install EGL (on Debian, "
            "libegl1 and libgl1-mesa-dri), or install OSMesa (libosmesa6) and set MUJOCO_GL=osmesa."
        ) from error
