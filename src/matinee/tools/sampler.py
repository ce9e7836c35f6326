"""Optuna's part in a search: which settings to try next, and which trials to give up.

It is shown the trials afresh for each question and keeps nothing, so a resumed search chooses as an unbroken
one would.
"""

from typing import Any

from matinee.extras import import_extra
from matinee.tools.ranges import Ranges
from matinee.tools.study import Attempt, Score
from matinee.tools.trials import STAGES

RANDOM_TRIALS = 8  # before the sampler goes by the scores
WHOLE_TRIALS = 4  # before any is pruned


class Sampler:
    def __init__(self, ranges: Ranges) -> None:
        self._optuna = optuna = import_extra("optuna", extra="tune", purpose="Tuning")
        self._ranges = ranges
        self._rungs = {
            name: optuna.distributions.IntDistribution(0, len(ladder) - 1) for name, ladder in ranges.items()
        }

    def suggest(self, trials: list[Attempt], seed: int) -> dict[str, Any]:
        """By the tree-structured Parzen estimator, which also steers clear of the trials under way."""
        sampler = self._optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True, seed=seed % 2**32
        )
        rungs = self._study(trials, sampler).ask(self._rungs).params
        return {name: ladder[rungs[name]] for name, ladder in self._ranges.items()}

    def is_hopeless(self, trial: Attempt, trials: list[Attempt]) -> bool:
        """Whether its best score so far is below the median that whole trials had at this stage."""
        study = self._study(trials)
        return self._optuna.pruners.MedianPruner(WHOLE_TRIALS).prune(study, study.trials[trial.trial])

    def _study(self, trials: list[Attempt], sampler: Any = None) -> Any:
        optuna = self._optuna
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every new study
        try:
            study = optuna.create_study(direction="maximize", sampler=sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)
        # The sampler heeds only the order of values, so a rank can stand for a merit of several parts.
        merits = {one.trial: Score.of([one]).merit for one in trials if one.state == "complete"}
        ranks = {merit: rank for rank, merit in enumerate(sorted(merits.values()))}
        for one in trials:
            # Optuna would forget a failure, and try there again. Pruned without a score, it ranks last.
            state, scores = ("pruned", ()) if one.state == "failed" else (one.state, one.scores)
            if one.reached_target:
                scores += scores[-1:] * (STAGES - len(scores))
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState[state.upper()],
                    value=ranks[merits[one.trial]] if one.trial in merits else None,
                    params={name: ladder.index(one.settings[name]) for name, ladder in self._ranges.items()},
                    distributions=self._rungs,
                    intermediate_values=dict(enumerate(scores)),
                )
            )
        return study
