"""Progress on standard error: a live bar in a terminal or notebook, otherwise a plain line now and then."""

import collections
import datetime
import math
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from matinee.runs.history import History

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.2


class Progress:
    def __init__(self, steps: int, budget: int, history: History) -> None:
        self._budget, self._history, self._steps = budget, history, steps
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=20)
        self._console = console = Console(stderr=True, markup=False, highlight=False)
        self._bar: Bar | None = None
        if console.is_interactive or console.is_jupyter:
            # Redrawn from `show`: a thread of its own would compete with the environments for the GIL.
            columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
            self._bar = Bar(*columns, console=console, auto_refresh=False, redirect_stdout=False)
            self._task = self._bar.add_task("compiling", total=budget, completed=steps)
        self._interval = _SECONDS_BETWEEN_FRAMES if self._bar else _SECONDS_BETWEEN_LINES
        self._shown_at, self._shown_steps = time.perf_counter(), steps

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._steps != self._shown_steps:
            self._draw(time.perf_counter())
        if self._bar:
            self._bar.stop()

    def show(self, steps: int) -> None:
        self._steps, now = steps, time.perf_counter()
        if not self._samples or now - self._samples[-1][0] >= _SECONDS_BETWEEN_FRAMES:
            self._samples.append((now, steps))
        if now - self._shown_at >= self._interval:
            self._draw(now)

    def _draw(self, now: float) -> None:
        fields = [f"{self._steps:,}/{self._budget:,} steps"]
        then, before = self._samples[0]
        if self._steps > before:
            speed = (self._steps - before) / (now - then)
            left = datetime.timedelta(seconds=round(max(self._budget - self._steps, 0) / speed))
            fields += [f"{speed:,.0f}/s", f"{left} left"]
        if not math.isnan(recent := self._history.recent_return()):
            fields.append(f"return {recent:.4g}")
        if self._bar:
            self._bar.update(self._task, completed=self._steps, description="  ".join(fields), refresh=True)
        else:
            self._console.print("  ".join(fields), soft_wrap=True)
        self._shown_at, self._shown_steps = now, self._steps
