"""`matinee train`. Its first page of help imports no JAX, so the work is in `training.py`."""

import argparse
from collections.abc import Sequence

from matinee.algorithms.catalogue import ALGORITHMS
from matinee.errors import InputError

AUTO = "auto"


def main(args: Sequence[str]) -> None:
    if not (named := algorithm_first("train", args)):
        print(
            "usage: matinee train ALGORITHM ENV [flags]\n       matinee train --config FILE [flags]\n\n"
            f"Train an agent. ALGORITHM is one of:\n\n{list_algorithms()}\n"
            f"  {AUTO:14}chooses PPO or SAC, and the workers, by the spaces and the cost of a step\n\n"
            "For the flags, with every setting explained: matinee train ALGORITHM --help"
        )
        return
    from matinee.cli.training import train

    train(*named)


def algorithm_first(command: str, args: Sequence[str]) -> tuple[str | None, str | None, Sequence[str]] | None:
    """The algorithm's name, the settings file and the words after the name, or None if help is wanted."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", nargs="?")
    config = parser.parse_known_args(args)[0].config
    name = args[0] if args and not args[0].startswith("-") else None
    if name is None and config is None:
        if args and not {"-h", "--help"} & set(args):
            raise InputError(f"Name an algorithm first, as in: matinee {command} ppo CartPole-v1.")
        return None
    return name, config, args[1:] if name else args


def list_algorithms() -> str:
    return "\n".join(f"  {name:14}{entry.summary}" for name, entry in ALGORITHMS.items())
