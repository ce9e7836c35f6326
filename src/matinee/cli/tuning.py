"""A study, from flags on top of a preset on top of a settings file."""

import collections
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import matinee
from matinee.algorithms.catalogue import algorithm_class
from matinee.algorithms.settings import SWITCH
from matinee.cli import flags, shell
from matinee.cli.environment import TrainingEnvFlags, unsaved_flags
from matinee.cli.output import result_only
from matinee.cli.start import RUNS, read_config, run_folder, settings_under_flags
from matinee.runs.folder import Anchored
from matinee.tools import study
from matinee.tools.tune import Budget, Tuning

_ABOUT = (
    "Search for the settings with the highest return, starting with the defaults. The best few and the "
    "defaults then meet on fresh seeds, and the winner is written to best.toml. Settings that you give are "
    "held, and not searched."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    out: str | None = None
    """The study's folder. If it holds this study, that goes on. Unless given, a new one under runs/."""
    preset: str | None = None
    """Named settings of the algorithm, to hold."""
    config: str | None = None
    """A settings file: its settings are held, and its environment is used."""
    json: Annotated[bool, SWITCH] = False
    """Print the result as one JSON object. All else goes to standard error."""


def tune(name: str | None, config: str | None, args: Sequence[str]) -> None:
    name, saved = read_config(name, config)
    kind = algorithm_class(name)
    groups = {"environment": TrainingEnvFlags, "search": Budget, "study": Options, "held": kind}
    env_flags, budget, given, changes = flags.parse(f"matinee tune {name}", _ABOUT, groups, args)
    options, envs = Options(**given), TrainingEnvFlags(**env_flags)
    held = settings_under_flags(kind, saved, options.preset) | changes
    algorithm, place = kind.from_settings(held), Anchored(RUNS if options.out is None else options.out)

    with result_only(options.json) as show:
        env = envs.environment(saved.env if saved else None)
        eval_env = envs.eval_environment(env, saved)
        with run_folder(place, f"tune-{name}", env, chosen=options.out is not None) as out:
            try:
                found = matinee.tune(
                    algorithm, env, hold=held, eval_env=eval_env, out=out, progress=True, **budget
                )
            except KeyboardInterrupt:
                if Path(out, study.NAME).exists():
                    words = ["--out", str(out)] if options.out is None else []
                    command = shell.join(["matinee", "tune", name, *args, *words])
                    print(f"Stopped. To go on: {command}", file=sys.stderr)
                raise
        command = shell.join(
            ["matinee", "train", name, *unsaved_flags(env, eval_env), "--config", str(found.config)]
        )
        show(_as_data(found, out), f"{found}\nTo train with them: {command}")


def _as_data(found: Tuning, out: Anchored) -> dict[str, Any]:
    return {
        "changes": found.changes,
        "eval_return": found.score.mean,
        "default_return": found.default_score.mean,
        "chosen": dataclasses.asdict(found.score),
        "defaults": dataclasses.asdict(found.default_score),
        "trials": dict(collections.Counter(trial.state for trial in found.trials)),
        "config": str(found.config),
        "out": str(out),
    }
