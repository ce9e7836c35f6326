"""Evaluations during a run: when one is due, which agent was best, and whether the target is reached."""

import dataclasses
import math
import warnings
from collections.abc import Callable

from matinee.algorithms.base import Algorithm
from matinee.algorithms.off_policy import OffPolicy
from matinee.compiler import Stream, entropy
from matinee.runs.history import History
from matinee.runs.plan import Plan
from matinee.training.evaluation import MAX_STEPS, Evaluation

EPISODES = 10  # at least, to confirm a target

type Play = Callable[[int, int], Evaluation]  # from a number of episodes and their seed

# The share of a run's time that evaluations should take. They are paced in steps, never by the clock, so
# that the same seed stops at the same step.
_FOR_THE_BEST, _FOR_A_TARGET, _NEAR_THE_TARGET = 0.02, 0.15, 0.5


def step_cost(algorithm: Algorithm, *, compiled: bool) -> float:
    """Roughly, how many steps of training take as long as one step of evaluation."""
    return 0.3 if isinstance(algorithm, OffPolicy) else 50 if compiled else 2


def patience(steps: int, history: History, declared: int) -> int:
    """The steps after which an episode is given up on, so that a policy that stands still holds up no run.

    That is far longer than training's episodes or the `declared` time limit, and grows with the run.
    """
    return int(max(2000, 10 * history.longest_episodes, declared, min(steps, MAX_STEPS)))


class TimeIsUp(Exception):
    """The time limit came during an evaluation."""


@dataclasses.dataclass(frozen=True)
class Referee:
    """What the evaluations so far have found. One in which an episode did not end has no score."""

    steps: int = 0  # of the run, at the latest
    played: int = 0  # steps that it took
    latest: float = math.nan
    best: float = -math.inf
    confirmed: float = -math.inf  # the lower of the latest pair of scores, if the first met a target
    episodes: int = 0  # on which `best` was measured, or 0 if the best agent's file must be scored again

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
        played = self.played or plan.best_episodes * history.longest_episodes
        return 0 < played * cost <= share * (steps - self.steps)

    def judge(self, play: Play, seed: int, steps: int, plan: Plan) -> Referee:
        """A run's agents all meet the same episodes, or luck would choose. A target needs fresh ones too."""
        first, confirmed = _play(play, plan.best_episodes, seed, 0), -math.inf
        if plan.target_return is not None and _score(first) >= plan.target_return:
            fresh = _score(_play(play, max(plan.best_episodes, EPISODES), seed, steps))
            confirmed = -math.inf if math.isnan(fresh) else min(first.mean, fresh)
        if first.cut_off:
            warnings.warn(
                "An evaluation gave up on an episode that did not end, so it has no score: that agent cannot "
                "be the best or reach a target. If episodes may go on for ever, add the wrapper TimeLimit.",
                stacklevel=2,
            )
        best = max(self.best, _score(first))  # NaN loses
        return Referee(steps, int(first.lengths.sum()), _score(first), best, confirmed, plan.best_episodes)

    def with_best(self, play: Play, seed: int, plan: Plan) -> Referee:
        """Having scored the best agent so far on the episodes that the next will meet."""
        best = max(-math.inf, _score(_play(play, plan.best_episodes, seed, 0)))
        return dataclasses.replace(self, best=best, episodes=plan.best_episodes)


def _play(play: Play, episodes: int, seed: int, occasion: int) -> Evaluation:
    """The high bit keeps these episodes apart from those of the small seeds that users evaluate on."""
    high, low = entropy(seed, Stream.EVALUATION, occasion).tolist()
    result = play(episodes, 1 << 62 | high << 30 | low)
    if len(result.returns) < episodes and not result.cut_off:
        raise TimeIsUp
    return result


def _score(result: Evaluation) -> float:
    return math.nan if result.cut_off else result.mean
