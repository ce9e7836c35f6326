"""A run's settings as TOML, for people to read and edit. Reading it runs nothing that it names."""

import dataclasses
import functools
import importlib.metadata
import platform
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import tomli_w

from matinee.algorithms import settings
from matinee.algorithms.catalogue import algorithm_class
from matinee.algorithms.settings import Count, Range
from matinee.errors import FileError, InputError, unknown, whole_number
from matinee.runs.migrations import keep_raw_frames
from matinee.runs.plan import Plan
from matinee.runs.tensor_file import write_atomically

VERSION = 2
NAME = "settings.toml"

_MOST_BYTES = 2**20
# TOML has no null, so the text "None" stands for it. That text itself, and any like it, gains a backslash.
_NONE = re.compile(r"\\*None")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _EnvTable(settings.Checked):
    name: str
    kwargs: dict = dataclasses.field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    frame_stack: Count | None = None
    by_id: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(settings.Checked):
    algorithm: str
    seed: Annotated[int, Range(0, 2**63)] = 0
    workers: Count | None = None
    start_from: str | None = None
    plan: Plan = dataclasses.field(default_factory=Plan)
    env: dict | None = None  # see `Environment.to_json`
    eval_env: dict | None = None
    settings: dict = dataclasses.field(default_factory=dict)
    versions: dict = dataclasses.field(default_factory=dict)

    def what_is_code(self) -> list[str]:
        """Which of `env`, `eval_env` and `algorithm` must be given again."""
        envs = [name for name in ("env", "eval_env") if (env := getattr(self, name)) and not env["by_id"]]
        is_code = self.algorithm.startswith("custom:") or settings.CODE in repr(self.settings)
        return envs + ["algorithm"] * is_code

    def write(self, path: Path) -> None:
        data = dataclasses.asdict(self)
        for key in ("env", "eval_env"):
            data[key] = data[key] and {name: data[key][name] for name in settings.hints(_EnvTable)}
        data |= data.pop("plan")
        given = {"version": VERSION} | {key: value for key, value in data.items() if value is not None}
        write_atomically(path, tomli_w.dumps(_each(_escape, given)).encode(errors="replace"))

    @staticmethod
    def read(path: Path) -> RunSettings:
        """From a settings file, or a run folder."""
        path = path / NAME if path.is_dir() else path
        try:
            with path.open("rb") as file:
                text = file.read(_MOST_BYTES + 1)
            if len(text) > _MOST_BYTES:
                raise InputError("It is over 1 MB, so it is no settings file.")
            return _from_data(tomllib.loads(text.decode("utf-8-sig")))
        except OSError as error:
            raise FileError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
        except UnicodeDecodeError:
            raise FileError(
                f"{str(path)!r} is not UTF-8 text: if it holds settings, save it as UTF-8."
            ) from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise FileError(f"{str(path)!r} is not valid TOML: {error}.") from None
        except InputError as error:
            raise FileError(f"Cannot use {str(path)!r}. {error}") from None


@functools.cache
def versions() -> dict[str, str]:
    """Of what decides a run's numbers."""
    packages = ("matinee", "jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in packages
    }


def _from_data(data: dict[str, Any]) -> RunSettings:
    version = whole_number("version", data.pop("version", VERSION), 1)
    if version > VERSION:
        raise InputError(
            f"It has format version {version!r}, but this Matinee reads {VERSION}: upgrade Matinee."
        )
    data = _each(_unescape if version > 1 else lambda value: None if value == "None" else value, data)
    if isinstance(name := data.get("algorithm"), str) and not name.startswith("custom:"):
        kind = algorithm_class(name)
        if misplaced := data.keys() & settings.hints(kind).keys():
            raise InputError(f"{min(misplaced)} belongs under [settings].")
        if isinstance(data.get("settings"), dict):
            if misplaced := data["settings"].keys() & {"seed", "workers", "env", *settings.hints(Plan)}:
                raise InputError(f"{min(misplaced)} belongs at the top, above every [table].")
            settings.check_names(kind, data["settings"])
    plan = {key: data.pop(key) for key in settings.hints(Plan) if key in data}
    _check_keys(
        data, [*settings.hints(RunSettings).keys() - {"plan"}, *settings.hints(Plan), "version"], "algorithm"
    )
    for key in ("env", "eval_env"):
        table = {"name": data[key]} if isinstance(data.get(key), str) else data.get(key)
        if isinstance(table, dict):
            _check_keys(table, list(settings.hints(_EnvTable)), "name", f" in [{key}]")
            data[key] = dataclasses.asdict(_EnvTable(**table))
            if version == 1:
                keep_raw_frames(data[key])
    return RunSettings(**data, plan=Plan(**plan))


def _check_keys(table: dict[str, Any], known: list[str], needed: str, where: str = "") -> None:
    for key in table:
        if key not in known:
            raise unknown(f"key{where}", key, sorted(known))
    if needed not in table:
        raise InputError(f"The key {needed!r} is missing{where}.")


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _each(change, item) for key, item in value.items()}
    return [_each(change, item) for item in value] if isinstance(value, list | tuple) else change(value)


def _escape(value: Any) -> Any:
    return (
        "None"
        if value is None
        else f"\\{value}"
        if isinstance(value, str) and _NONE.fullmatch(value)
        else value
    )


def _unescape(value: Any) -> Any:
    return (
        None if value == "None" else value[1:] if isinstance(value, str) and _NONE.fullmatch(value) else value
    )
