"""The command line. Each command is a module with a `main(args)`, imported only when it is run."""

import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from matinee.cli.cache import use_cache
from matinee.errors import MatineeError, unknown

COMMANDS = {
    "train": ("ALGORITHM ENV", "train an agent"),
    "tune": ("ALGORITHM ENV", "search for better settings"),
    "eval": ("AGENT [ENV]", "score an agent on fresh episodes"),
    "resume": ("DIR", "go on with a run that was stopped"),
    "plot": ("DIR...", "draw learning curves"),
    "record": ("AGENT FILE", "film an agent, as a GIF or MP4"),
    "export": ("AGENT FILE", "write an agent's policy as ONNX"),
    "check": ("ENV", "find what would break or slow training"),
}


def main(argv: Sequence[str] | None = None) -> None:
    command, *args = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every encoding has the help's λ or a score's ±
    try:
        if command in ("-h", "--help"):
            print(_help())
        elif command == "--version":
            print(f"matinee {importlib.import_module('importlib.metadata').version('matinee')}")
        elif command in COMMANDS:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: print(f"matinee: {message}", file=sys.stderr)  # type: ignore[misc,assignment]
                if command != "plot" and args and not {"-h", "--help"} & set(args):
                    use_cache()
                importlib.import_module(f"matinee.cli.{command}").main(args)
        else:
            raise unknown("command", command, COMMANDS)
    except MatineeError as error:
        sys.exit(f"matinee: {_sentence(str(error))}")
    except BrokenPipeError:  # as in `matinee train ppo --help | head`
        if not {"-h", "--help"} & set(args):
            raise  # it may be the environment's own
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails again
    except SystemExit as stop:
        if not stop.code and not {"-h", "--help"} & set(args):  # only the user's code exits so
            raise SystemExit(
                "matinee: The environment called sys.exit, so the command did not finish."
            ) from stop
        raise
    except KeyboardInterrupt:
        sys.exit(130)


def _sentence(message: str) -> str:
    """Some errors are fragments, written to be quoted by whoever knows where the value came from."""
    return message if message.endswith((".", "?")) else f"{message[:1].upper()}{message[1:]}."


def _help() -> str:
    commands = "\n".join(f"  {f'{name} {args}':22}{summary}" for name, (args, summary) in COMMANDS.items())
    return (
        f"usage: matinee COMMAND ...\n\nFast actor-critic reinforcement learning.\n\n{commands}\n\n"
        "Each command has a --help of its own. --version prints the version."
    )
