"""Standard output holds a command's result and nothing else."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def result_only(as_json: bool) -> Iterator[Callable[[dict[str, Any], str], None]]:
    """Gives a function that prints a result, as data or text. With JSON, all else goes to stderr."""
    stdout: Any = sys.stdout
    if as_json and sys.stdout is sys.__stdout__:
        # For good, as simulators and workers write to the descriptor itself, some as the process ends.
        stdout.flush()
        stdout = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def show(data: dict[str, Any], text: str) -> None:
        print(to_json(data) if as_json else text, file=stdout, flush=True)

    with contextlib.redirect_stdout(sys.stderr if as_json else stdout):
        yield show


def to_json(data: Any) -> str:
    """Strict JSON: NaN and infinity become null."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(strict, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(strict(data))
