"""`matinee train`. Its first page of help imports no JAX, so the work is in `training.py`."""

import argparse
from collections.abc import Sequence

from matinee.algorithms.catalogue import ALGORITHMS
from matinee.errors import InputError


def main(args: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", nargs="?")
    config = parser.parse_known_args(args)[0].config
    name = args[0] if args and not args[0].startswith("-") else None
    if name is None and config is None:
        if args and not {"-h", "--help"} & set(args):
            raise InputError("Name an algorithm first, as in: matinee train ppo CartPole-v1.")
        print(_help())
        return
    from matinee.cli.training import train

    train(name, config, args[1:] if name else args)


def _help() -> str:
    algorithms = "\n".join(f"  {name:14}{entry.summary}" for name, entry in ALGORITHMS.items())
    return (
        "usage: matinee train ALGORITHM ENV [flags]\n       matinee train --config FILE [flags]\n\n"
        f"Train an agent. ALGORITHM is one of:\n\n{algorithms}\n\n"
        "For the flags, with every setting explained: matinee train ALGORITHM --help"
    )
