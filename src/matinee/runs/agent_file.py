"""An agent as one file. Reading it runs and imports nothing that the file names."""

from pathlib import Path
from typing import Any, NamedTuple

from matinee.algorithms import settings
from matinee.algorithms.base import Algorithm
from matinee.algorithms.catalogue import algorithm_class, algorithm_name
from matinee.envs.names import find_env
from matinee.envs.recipe import Environment
from matinee.envs.wrappers import Statistics
from matinee.errors import FileError, InputError, whole_number
from matinee.runs import migrations, tensor_file
from matinee.runs.folder import check_one_run
from matinee.runs.naming import Mismatch, from_named, taken_from, to_named, within
from matinee.spaces import Spaces
from matinee.training.program import Program, Weights

VERSION = 2
NAME = "agent.safetensors"  # in a run folder
WRAPPERS = "wrappers"  # the prefix of their statistics


class SavedAgent(NamedTuple):
    algorithm: Algorithm
    spaces: Spaces
    weights: Weights
    steps: int
    seed: int
    env: dict[str, Any]  # see `Source.to_json`
    random_until: int  # the steps of random actions that it began with; -1 if it began as another agent
    statistics: Statistics  # of Gymnasium's normalising wrappers

    def header(self) -> dict[str, Any]:
        return {
            "algorithm": algorithm_name(self.algorithm),
            "settings": settings.to_data(self.algorithm),
            "spaces": self.spaces.to_json(),
            "steps": self.steps,
            "seed": self.seed,
            "env": self.env,
            "random_until": self.random_until,
        }

    def wrapper_arrays(self) -> tensor_file.Arrays:
        return within(WRAPPERS, self.statistics)

    def write(self, path: Path) -> None:
        tensor_file.write(
            path, "agent", VERSION, self.header(), to_named(self.weights) | self.wrapper_arrays()
        )

    @staticmethod
    def read(path: Path, algorithm: Algorithm | None = None) -> SavedAgent:
        """From an agent file, or a run folder's latest."""
        if path.is_dir():
            check_one_run(path)
            path /= NAME
        header, arrays = tensor_file.read(path, "agent", VERSION)
        try:
            migrations.upgrade(header, arrays)
            random_until = whole_number("random_until", header["random_until"], -1)
            spaces = Spaces.from_json(header["spaces"])
            saved = algorithm or algorithm_of(header["algorithm"], header["settings"])
            steps = whole_number("steps", header["steps"], 0)
            seed = whole_number("seed", header["seed"], 0, 2**63)
            env = {
                key: header["env"][key]
                for key in ("name", "kwargs", "wrappers", "frame_stack", "by_id", "wrapped_in")
            }
        except InputError as error:
            raise FileError(f"Cannot load {str(path)!r}. {error}") from error
        except (ValueError, TypeError, LookupError, AssertionError, AttributeError, OverflowError) as error:
            raise FileError(f"{str(path)!r} has a malformed header ({error!r}).") from error
        saved, statistics = saved.fitted_to(spaces), taken_from(WRAPPERS, arrays)
        try:
            weights = from_named(Program.of(saved, spaces).weight_shapes, arrays)
            if extra := arrays.keys() - to_named(weights).keys() - within(WRAPPERS, statistics).keys():
                raise Mismatch(f"it also has {min(extra)}")
        except Mismatch as error:
            whose = "the algorithm given" if algorithm else "its own settings"
            raise FileError(f"{str(path)!r} does not fit {whose}: {error}.") from None
        return SavedAgent(saved, spaces, weights, steps, seed, env, random_until, statistics)


def recipe_of(env: dict[str, Any], role: str = "environment") -> Environment:
    """The environment that a file describes, if making it runs no code that the file names."""
    if env["wrappers"] or (recipe := Environment.from_json(env)) is None:
        if env["by_id"] and not env["wrappers"] and ":" not in env["name"]:
            find_env(env["name"])  # suggests the nearest id
        wrapped = f" wrapped in {', '.join(env['wrappers'])}" if env["wrappers"] else ""
        raise InputError(
            f"The {role} was {env['name']!r}{wrapped}, and Matinee runs no code that a file names: "
            f"give the {role} again."
        )
    return recipe


def algorithm_of(name: str, values: dict[str, Any]) -> Algorithm:
    code = [key for key, value in values.items() if repr(settings.CODE) in repr(value)]
    if name.startswith("custom:") or code:
        what = f"its own {code[0]}" if code else f"the algorithm {name.removeprefix('custom:')}"
        raise InputError(
            f"It was trained with {what}, which is code: pass that again from Python, with algorithm=..."
        )
    return algorithm_class(name).from_settings(values)
