"""When a score counts as reached: the one rule that every library is held to."""

import random
import time
from collections.abc import Callable

import timing

SCREEN_EPISODES = 2
MARGIN = 0.15  # of the score's magnitude
EPISODES = 10

Play = Callable[[int, int], float]  # from (episodes, seed) to the mean return of deterministic episodes


class Judge:
    """Checks at the end of the first iteration that passes each multiple of `every` steps.

    A check is a screen of two episodes. If that comes within the margin, ten fresh episodes must meet the
    score, and then ten more. Every check is printed, with the time at which it ended.
    """

    def __init__(self, play: Play, score: float, every: int, seed: int) -> None:
        self._play, self._score, self._every = play, score, every
        self._seeds, self._checked = random.Random(f"evaluation {seed}"), 0

    def reached(self, steps: int) -> bool:
        """Call this between iterations, as often as you like."""
        if steps // self._every == self._checked // self._every:
            return False
        self._checked, screen = steps, self._mean(SCREEN_EPISODES)
        near = screen >= self._score - MARGIN * abs(self._score)
        reached = near and all(self._mean(EPISODES) >= self._score for _ in range(2))
        timing.say(at=time.time(), steps=steps, screen=screen, reached=reached)
        return reached

    def _mean(self, episodes: int) -> float:
        return float(self._play(episodes, self._seeds.getrandbits(62)))
