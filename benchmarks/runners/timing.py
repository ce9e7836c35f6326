"""The clock that every runner shares. A runner gets one JSON argument and prints lines of JSON."""

import json
import math
import platform
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from types import SimpleNamespace

STEADY_SECONDS = 2.0
CALL_SECONDS = 0.4  # long enough to hide what a library spends on entering its training loop


def read_job() -> SimpleNamespace:
    """The workload, with the chosen variant's options in `variant`."""
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    job.iteration = job.n_envs * job.settings.get("train_freq", job.settings.get("n_steps", 1))
    job.first_update = job.settings.get("learning_starts", 0) + job.iteration
    return job


def timed(advance: Callable[[int], int], steps: int) -> tuple[int, float]:
    start = time.perf_counter()
    return advance(steps), time.perf_counter() - start


def steady_rate(advance: Callable[[int], int], iteration: int, least_seconds: float) -> float:
    """Steps a second of `advance(steps)`, which blocks and returns the number of steps that it took.

    Calls grow until they are long enough. The first call of the final size may compile, so it is left out.
    """
    iterations = 1
    calls: list[tuple[int, float]] = []
    while len(calls) < 3 or sum(seconds for _, seconds in calls[1:]) < least_seconds:
        steps, seconds = timed(advance, iterations * iteration)
        calls.append((steps, seconds))
        if seconds < CALL_SECONDS / 2:
            iterations = math.ceil(iterations * min(CALL_SECONDS / seconds, 30))
            calls.clear()
    return sum(steps for steps, _ in calls[1:]) / sum(seconds for _, seconds in calls[1:])


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


def versions(packages: list[str]) -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


def report(ready_at: float, rate: float, packages: list[str]) -> None:
    say(ready_at=ready_at, steps_per_second=rate, versions=versions(packages))


def time_training(
    advance: Callable[[int], int], job: SimpleNamespace, packages: list[str], seconds: float = STEADY_SECONDS
) -> None:
    advance(job.first_update)
    ready_at = time.time()
    report(ready_at, steady_rate(advance, job.iteration, seconds), packages)


def time_calls(call: Callable[[], object], packages: list[str]) -> None:
    def advance(calls: int) -> int:
        for _ in range(calls):
            call()
        return calls

    time_training(advance, SimpleNamespace(first_update=1, iteration=1), packages)


def require(settings: dict[str, object], **fixed: object) -> None:
    """Refuse the settings that a runner has not used, unless they ask for what the peer does anyway."""
    fixed = {"normalize_observations": False, "normalize_rewards": False, **fixed}
    if unmet := {name: value for name, value in settings.items() if (name, value) not in fixed.items()}:
        raise ValueError(f"This runner cannot honour {unmet}, so the work would not be equal.")
