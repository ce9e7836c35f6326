"""The standard preparation of Atari games (Mnih et al. 2015; Machado et al. 2018)."""

from typing import Any

import gymnasium
import numpy as np

from matinee.errors import whole_number
from matinee.extras import import_extra

FRAMES = 4
_SIDE = 84
_MOST_NOOPS = 30


def register() -> None:
    """Make the games' ids known to Gymnasium."""
    import_extra("ale_py", extra="atari", purpose="An Atari game")


def is_game(spec: Any) -> bool:
    return str(getattr(spec, "entry_point", "")).startswith("ale_py.")


def make(spec: Any, frameskip: int = 4, obs_type: str = "grayscale", **kwargs: Any) -> gymnasium.Env:
    """A prepared game. It takes ALE's keyword arguments."""
    stickiness = kwargs.pop("repeat_action_probability", spec.kwargs["repeat_action_probability"])
    limit = kwargs.pop("max_episode_steps", None)
    # Memory is the cheapest observation to ask for, as we fetch only the screens that we need.
    bare = {"obs_type": "ram", "frameskip": 1, "repeat_action_probability": 0.0, "disable_env_checker": True}
    skip = whole_number("frameskip", frameskip, 1)
    env = Atari(gymnasium.make(spec, **bare | kwargs), skip, stickiness, colour=obs_type == "rgb")
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class Atari(gymnasium.Wrapper):
    """Sticky actions held for `skip` frames, and the brighter of the last two screens at 84×84.

    Up to 30 idle frames begin an episode. Rewards are the game's own, and a lost life ends nothing.

    Seeding ALE reloads the game, which takes as long as hundreds of steps. So we draw the sticky actions,
    its only use of the seed, ourselves, and start every episode from one snapshot of the emulator.
    """

    def __init__(self, env: gymnasium.Env, skip: int, stickiness: float, *, colour: bool) -> None:
        super().__init__(env)
        self._cv2 = import_extra("cv2", extra="atari", purpose="An Atari game")
        self._ale = ale = env.get_wrapper_attr("ale")
        self.skip, self._stickiness = skip, stickiness
        self._fetch, depth = (ale.getScreenRGB, (3,)) if colour else (ale.getScreenGrayscale, ())
        self._screens = np.zeros((2, *ale.getScreenDims(), *depth), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE, *depth), np.uint8)
        self._noop = np.zeros(env.action_space.shape or (), env.action_space.dtype)[()]
        env.reset()
        self._start = ale.cloneState(include_rng=True)
        env.step(self._noop)  # Q*bert's very first frame sets something that the snapshot does not hold

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self._ale.restoreState(self._start)
        self._held = self._noop
        for _ in range(self.np_random.integers(1, _MOST_NOOPS + 1)):
            *_, info = self.env.step(self._noop)
        self._fetch(self._screens[0])
        return self._shrink(self._screens[0]), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total, screens = 0.0, self._screens
        for frame, draw in enumerate(self.np_random.random(self.skip).tolist(), 1):
            if draw >= self._stickiness:
                self._held = action
            _, reward, terminated, truncated, info = self.env.step(self._held)
            total += float(reward)
            if frame == self.skip - 1:
                self._fetch(screens[1])
            if terminated or truncated:
                break
        self._fetch(screens[0])
        if frame == self.skip > 1:  # some games draw each sprite on every other frame
            np.maximum(screens[0], screens[1], out=screens[0])
        return self._shrink(screens[0]), total, terminated, truncated, info

    def _shrink(self, screen: np.ndarray) -> np.ndarray:
        return self._cv2.resize(screen, (_SIDE, _SIDE), interpolation=self._cv2.INTER_AREA)
