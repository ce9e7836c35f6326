"""Evaluations during a run: when one is due, which agent was best, and whether the target is reached."""

import dataclasses
import math
import warnings
from collections.abc import Callable

import numpy as np

from matinee.algorithms.base import Algorithm
from matinee.algorithms.off_policy import OffPolicy
from matinee.compiler import Stream, entropy
from matinee.runs.history import History
from matinee.runs.plan import Plan
from matinee.training.evaluation import MAX_STEPS, Evaluation

EPISODES = 10

# The share of a run's time that evaluations should take. They are paced in steps, never by the clock, so
# that the same seed stops at the same step.
_FOR_THE_BEST, _FOR_A_TARGET, _NEAR_THE_TARGET = 0.02, 0.15, 0.5


def step_cost(algorithm: Algorithm, *, compiled: bool) -> float:
    """Roughly, how many steps of training take as long as one step of evaluation."""
    return 0.3 if isinstance(algorithm, OffPolicy) else 50 if compiled else 2


def evaluate_briefly(
    evaluate: Callable[..., Evaluation], episodes: int, seed: int, history: History
) -> Evaluation:
    """Cut off at ten times training's episodes, or a policy that stands still would hold up the run."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "An evaluation episode was cut off")
        max_steps = int(np.clip(10 * history.longest_episodes, 2000, MAX_STEPS))
        return evaluate(episodes, seed=seed, max_steps=max_steps)


@dataclasses.dataclass(frozen=True)
class Referee:
    """What the evaluations so far have found."""

    steps: int = 0  # of the run, at the latest
    played: int = 0  # steps that it took
    latest: float = math.nan
    best: float = -math.inf
    confirmed: float = -math.inf  # the lower of the latest pair of scores, if the first met a target

    def reached(self, target: float | None) -> bool:
        return target is not None and self.confirmed >= target

    def for_a_new_target(self) -> Referee:
        return dataclasses.replace(self, confirmed=-math.inf)

    def is_due(self, steps: int, plan: Plan, history: History, cost: float) -> bool:
        if plan.eval_every == 0 or steps == self.steps:
            return False
        if steps >= plan.steps:
            return True
        if plan.eval_every:
            return steps // plan.eval_every > self.steps // plan.eval_every
        share = _FOR_THE_BEST
        if plan.target_return is not None:
            share = _NEAR_THE_TARGET if history.recent_return() >= plan.target_return else _FOR_A_TARGET
        played = self.played or EPISODES * history.longest_episodes
        return 0 < played * cost <= share * (steps - self.steps)

    def judge(
        self, evaluate: Callable[..., Evaluation], seed: int, steps: int, plan: Plan, history: History
    ) -> Referee:
        """Evaluate on episodes that nothing else meets."""

        def score(attempt: int) -> Evaluation:
            high, low = entropy(seed, Stream.EVALUATION, steps, attempt).tolist()
            return evaluate_briefly(evaluate, EPISODES, 1 << 62 | high << 30 | low, history)

        first, confirmed = score(0), -math.inf
        if plan.target_return is not None and first.mean >= plan.target_return:
            confirmed = min(first.mean, score(1).mean)
        return Referee(steps, int(first.lengths.sum()), first.mean, max(self.best, first.mean), confirmed)
