"""What `train` and `tune` share: the settings beneath the flags, and a folder to write to."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_class
from matinee.cli.train import AUTO
from matinee.envs.recipe import Environment
from matinee.errors import InputError
from matinee.runs.agent_file import algorithm_of
from matinee.runs.folder import Anchored, remove_if_unused
from matinee.runs.settings_file import RunSettings
from matinee.runs.tensor_file import writing

RUNS = "runs"  # holds the folders that the user did not name


def read_config(name: str | None, config: str | None) -> tuple[str, RunSettings | None]:
    """The algorithm's name, which the file may give, and the file's contents."""
    if not config:
        if name is None:
            raise InputError("--config needs the name of a settings file.")
        return name, None
    saved = RunSettings.read(Path(config))
    if name == AUTO or (name and algorithm_class(name) is not algorithm_class(saved.algorithm)):
        raise InputError(f"{config!r} holds settings of {saved.algorithm}, not of {name}.")
    algorithm_of(saved.algorithm, saved.settings)  # refuses settings that were code
    return saved.algorithm, saved


def settings_under_flags(
    kind: type[Algorithm], saved: RunSettings | None, preset: str | None
) -> dict[str, Any]:
    """The preset's on top of the file's."""
    values = saved.settings if saved else {}
    if preset:
        kind.preset(preset)  # refuses an unknown name
        return values | kind.presets[preset]
    return values


@contextlib.contextmanager
def run_folder(out: Anchored, label: str, env: Environment, *, chosen: bool) -> Iterator[Anchored]:
    """`out` if it was `chosen`, or a new numbered folder in it, which is taken back if the run is refused."""
    if chosen:
        yield out
        return
    for number in itertools.count(1):
        new = out / re.sub(r"[^\w.-]+", "-", f"{label}-{env.name.rpartition(':')[2]}-{number}")
        with writing(Path(out)):
            Path(out).mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                Path(new).mkdir()
                break
    try:
        yield new
    finally:
        remove_if_unused(Path(new))
        remove_if_unused(Path(out))
