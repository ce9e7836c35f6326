"""Finding better settings: a search, a final between its best and the defaults, and an unbiased report.

The best of many noisy scores is mostly luck. So the final is on seeds that the search never saw, and the
report on seeds that the final never saw.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import sys
import time
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from matinee.agent import Agent
from matinee.algorithms import settings
from matinee.algorithms.a2c import A3C
from matinee.algorithms.base import Algorithm
from matinee.algorithms.impala import IMPALA
from matinee.algorithms.off_policy import OffPolicy
from matinee.algorithms.settings import Count, Positive, Range
from matinee.errors import InputError, TrainingError
from matinee.interrupts import exiting_on_sigterm
from matinee.parallel.cores import check_room
from matinee.parallel.trainers import check_trainable, count_workers, worker_bytes
from matinee.runs.folder import Anchored
from matinee.runs.plan import Plan
from matinee.tools.ranges import Ranges, ranges_to_search
from matinee.tools.sampler import Sampler
from matinee.tools.seeds import agents_at_once
from matinee.tools.study import Attempt, Phase, Score, Study
from matinee.tools.trials import STAGES, Bench, Benches
from matinee.trainee import Trainee
from matinee.training.limits import MOST_STEPS

BEST = "best.toml"
FINALISTS = 3  # beside the defaults


@dataclasses.dataclass(frozen=True, kw_only=True)
class Budget(settings.Checked):
    trials: Annotated[int, Range(1, 2000)] = 40
    """Settings to try, in all. The first is the defaults."""
    steps: Annotated[int, Range(STAGES, MOST_STEPS)] = 100_000
    """Environment steps for each agent."""
    target_return: float | None = None
    """Look for the fewest steps to this return, in place of the highest return."""
    time_limit: Positive | None = None
    """Start no trial once the search has had this many seconds in all. The final and report still follow."""
    seeds: Annotated[int, Range(1, 100)] = 3
    """Fresh seeds for each finalist, and as many again for the report."""
    eval_episodes: Count = 10
    """Episodes in each score."""
    seed: Annotated[int, Range(0, 2**63)] = 0
    """Decides the settings that are drawn and every agent's seed."""
    workers: Annotated[int, Range(1, 4096)] | None = None
    """Processes, each with a trial; A3C and IMPALA give them all to one trial. Unless given, all cores."""


@dataclasses.dataclass(frozen=True)
class Tuning:
    """What `tune` found. `score` and `default_score` come from seeds and episodes that selected nothing."""

    algorithm: Algorithm  # with the chosen settings
    changes: dict[str, Any]  # from the defaults
    score: Score
    default_score: Score
    trials: list[Attempt] = dataclasses.field(repr=False)
    config: Path | None  # the settings file

    def __str__(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(s)} {s}" for s in ("complete", "pruned", "failed") if s in states)
        lines = [
            f"Trials: {counts}.",
            f"Chose {_shown(self.changes)}.",
            "Returns on seeds that chose nothing:",
        ]
        if self.changes:
            lines.append(f"  chosen    {self.score}")
        lines.append(f"  defaults  {self.default_score}")
        if self.changes and self.score.merit <= self.default_score.merit:
            lines.append("Here the chosen settings did no better than the defaults: their lead may be luck.")
        return "\n".join(lines)


def tune(
    algorithm: Algorithm,
    env: Any,
    *,
    hold: Collection[str] = (),
    ranges: Mapping[str, Sequence[Any]] | None = None,
    eval_env: Any = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **budget: Any,
) -> Tuning:
    """Search for settings that beat `algorithm`'s, which are the first to be tried.

    Settings that differ from their defaults are held, as are those named in `hold`. `ranges` replaces the
    usual ones: for each setting to search, the values to try. `budget` takes `trials`, `steps`,
    `target_return`, `time_limit`, `seeds`, `eval_episodes`, `seed` and `workers`, as `Budget` explains them.
    `out` is a folder for the study and `best.toml`, and the same call with the same `out` goes on with it.
    """
    settings.check_names(Budget, budget)
    limits, out = Budget(**budget), None if out is None else Anchored(out)
    plan = Plan(steps=limits.steps, target_return=limits.target_return)
    with Agent(algorithm, env, eval_env=eval_env) as sample:  # refuses bad input before any process starts
        given = dataclasses.replace(algorithm, n_envs=sample.algorithm.n_envs)
        searched = ranges_to_search(given, sample.spaces, [hold] if isinstance(hold, str) else hold, ranges)
        algorithm = sample.algorithm  # fitted, so that a trial's values move no other setting
        _check_time_to_learn(algorithm, searched, limits.steps)
        each, at_once = _share_out(sample.trainee, limits.workers)
        described = dataclasses.replace(sample.trainee.run_settings(plan), seed=limits.seed, workers=each)
    question = {
        name: getattr(described, name) for name in ("algorithm", "env", "eval_env", "seed", "workers")
    }
    question |= {name: getattr(limits, name) for name in ("steps", "target_return", "eval_episodes")}
    question |= {"settings": described.settings, "ranges": searched}
    sampler, options = Sampler(searched), {"eval_env": eval_env, "workers": each or 1}
    bench = Bench(algorithm, env, limits.steps, limits.target_return, limits.eval_episodes, options)

    with exiting_on_sigterm(), contextlib.closing(Study(question, out)) as study:
        contest = _Contest(study, sampler, limits, progress)
        size = min(at_once, max(limits.trials, (FINALISTS + 1) * limits.seeds))
        with contextlib.closing(Benches(bench, size, contest.note)) as benches:
            winner, score, default_score = contest.run(benches)
        chosen = dataclasses.replace(algorithm, **winner.settings).fitted_to(sample.spaces)
        if study.folder:
            dataclasses.replace(described, settings=settings.to_data(chosen)).write(study.folder.path / BEST)
    config = None if out is None else out.nearest / BEST
    return Tuning(chosen, contest.changes(winner), score, default_score, study.trials, config)


def _check_time_to_learn(algorithm: Algorithm, ranges: Ranges, steps: int) -> None:
    if not isinstance(algorithm, OffPolicy):
        return
    if steps <= (starts := min(ranges.get("learning_starts", [algorithm.learning_starts]))):
        raise InputError(
            f"No trial would learn in {steps:,} steps, as the first {starts:,} are random: "
            "raise steps, or lower learning_starts."
        )


def _share_out(sample: Trainee, workers: int | None) -> tuple[int | None, int]:
    """The workers of each agent, if it is of a kind that wants several, and how many agents train at once."""
    program, source = sample.program, sample.training_source()
    if isinstance(program.algorithm, A3C | IMPALA):
        each = count_workers(program, source, workers)
        check_trainable(program, source, each)
        return each, 1
    if workers is None:
        return None, agents_at_once(sample)
    if workers > 1:
        if sample.borrows:
            raise InputError("An instance cannot be copied to workers: pass the id, class or factory.")
        check_room(workers, worker_bytes(program))
    return None, workers


class _Contest:
    """The three phases. Whatever the study already holds is not trained again."""

    def __init__(self, study: Study, sampler: Sampler, budget: Budget, progress: bool) -> None:
        self._study, self._sampler, self._budget, self._progress = study, sampler, budget, progress
        self._defaults = {name: study.question["settings"][name] for name in study.question["ranges"]}
        self._origin = time.perf_counter() - study.seconds

    def run(self, benches: Benches) -> tuple[Attempt, Score, Score]:
        """The winning trial, and the reported scores of it and of the defaults."""
        benches.run(self._search())
        trials = self._study.trials
        if not any(trial.state == "complete" for trial in trials):
            raise TrainingError(
                f"Every trial failed, so the cause may be a held setting. {trials[0].failure}"
            )
        winner, *others = finalists = self._finalists()
        if others:
            scores = self._retrain(benches, "final", finalists)
            winner = max(finalists, key=lambda trial: scores[trial.trial].merit)  # the defaults win a tie
        scores = self._retrain(benches, "report", [trials[0], winner] if winner.trial else [winner])
        return winner, scores[winner.trial], scores[0]

    def changes(self, trial: Attempt) -> dict[str, Any]:
        return {name: value for name, value in trial.settings.items() if value != self._defaults[name]}

    def note(self, attempt: Attempt) -> None:
        """After each stage."""
        study = self._study
        if attempt.phase == "search":
            study.seconds = time.perf_counter() - self._origin
            if self._may_prune(attempt) and self._sampler.is_hopeless(attempt, study.trials):
                attempt.state = "pruned"
        study.save()
        if attempt.state != "running":
            pruned = f", pruned after {attempt.steps:,} steps" * (attempt.state == "pruned")
            outcome = attempt.failure or f"{Score.of([attempt])}{pruned}."
            self._say(
                f"{attempt.phase}, trial {attempt.trial}: {outcome} With {_shown(self.changes(attempt))}."
            )

    def _may_prune(self, trial: Attempt) -> bool:
        """Never the defaults, nor during random steps, when a score says nothing of the settings."""
        starts = (self._study.question["settings"] | trial.settings).get("learning_starts", 0)
        has_learned = self._budget.steps * len(trial.scores) // STAGES > starts
        return trial.state == "running" and trial.trial > 0 and has_learned

    def _search(self) -> Iterator[Attempt]:
        study, budget = self._study, self._budget
        self._say(
            f"Searching {', '.join(self._defaults)}. Trials so far: {len(study.trials)} of {budget.trials}."
        )
        for trial in study.trials:
            if trial.state == "running":
                self._say(f"Trial {trial.trial} was interrupted, so it starts again.")
                trial.scores = ()
                yield trial
        while (number := len(study.trials)) < budget.trials:
            if number and study.seconds >= (budget.time_limit or math.inf):
                self._say("The search's time is up.")
                return
            seed = self._seed("search", number)
            values = self._sampler.suggest(study.trials, seed) if number else self._defaults
            study.attempts.append(Attempt(phase="search", trial=number, seed=seed, settings=values))
            study.save()
            yield study.attempts[-1]

    def _finalists(self) -> list[Attempt]:
        """The defaults, then the best trials, each with other settings."""
        finalists, whole = self._study.trials[:1], [t for t in self._study.trials if t.state == "complete"]
        for trial in sorted(whole, key=lambda trial: Score.of([trial]).merit, reverse=True):
            if all(trial.settings != other.settings for other in finalists):
                finalists.append(trial)
        return finalists[: FINALISTS + 1]

    def _retrain(self, benches: Benches, phase: Phase, trials: list[Attempt]) -> dict[int, Score]:
        """Each trial's score on the same fresh seeds. A search that has grown since gets others."""
        study = self._study
        seeds = [self._seed(phase, len(study.trials), index) for index in range(self._budget.seeds)]
        known = {(one.trial, one.seed): one for one in study.attempts if one.phase == phase}
        for trial, seed in itertools.product(trials, seeds):
            if (key := (trial.trial, seed)) not in known:
                known[key] = Attempt(phase=phase, trial=trial.trial, seed=seed, settings=trial.settings)
                study.attempts.append(known[key])
        rows = {trial.trial: [known[trial.trial, seed] for seed in seeds] for trial in trials}
        if waiting := [one for row in rows.values() for one in row if one.state == "running"]:
            self._say(f"The {phase}: {len(waiting)} more agents, on fresh seeds.")
            benches.run(iter(waiting))
        return {number: Score.of(row) for number, row in rows.items()}

    def _seed(self, phase: Phase, *place: int) -> int:
        """48 bits, which any reader of JSON keeps whole."""
        key = (typing.get_args(Phase).index(phase), *place)
        return int(np.random.SeedSequence(self._budget.seed, spawn_key=key).generate_state(1, "u8")[0]) >> 16

    def _say(self, line: str) -> None:
        if self._progress:
            print(line, file=sys.stderr, flush=True)


def _shown(changes: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in changes.items()) or "the defaults"
