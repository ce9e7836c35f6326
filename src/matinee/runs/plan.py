"""How long a run goes on, and what it does along the way. None of it changes what is learned."""

import dataclasses
from typing import Annotated

from matinee.algorithms import settings
from matinee.algorithms.settings import SWITCH, Count, Natural, NonNegative, Positive, Range
from matinee.errors import InputError
from matinee.training.limits import MOST_STEPS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    steps: Annotated[int, Range(0, MOST_STEPS)] = 1_000_000
    """The run's environment steps in all, rounded up to whole iterations."""
    target_return: float | None = None
    """Stop once an evaluation reaches this return and a second, on fresh episodes, confirms it."""
    time_limit: Positive | None = None
    """Stop after this many seconds."""
    eval_every: Natural | None = None
    """Steps between the evaluations that choose the best agent, or 0 for none. None goes by their cost."""
    best_episodes: Count = 10
    """Episodes in each of those evaluations. They are the same each time, so that luck chooses nothing."""
    checkpoint_every: NonNegative | None = None
    """Seconds between checkpoints. Unless given, 30, or more if writing would take over 1% of the time."""
    tensorboard: Annotated[bool, SWITCH] = False
    """Write the metrics for TensorBoard too."""

    def __post_init__(self) -> None:
        settings.check(self)
        if self.eval_every == 0 and self.target_return is not None:
            raise InputError("target_return needs evaluations, so eval_every cannot be 0.")
