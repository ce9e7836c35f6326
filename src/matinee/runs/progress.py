"""Progress on standard error: a live bar in a terminal or notebook, otherwise a plain line now and then."""

import collections
import datetime
import html
import math
import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from matinee.runs.history import History

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.2


class Progress:
    def __init__(self, steps: int, budget: int, history: History, label: str = "") -> None:
        """With a `label`, it is one of several runs that share the screen, so it prints lines."""
        self._label = label
        self._budget, self._history, self._steps = budget, history, steps
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=20)
        self._console = console = Console(stderr=True, markup=False, highlight=False)
        self._bar: _TerminalBar | _NotebookBar | None = None
        if console.is_jupyter and not label:
            self._bar = _NotebookBar()
        elif console.is_interactive and not label:
            self._bar = _TerminalBar(console)
        self._interval = _SECONDS_BETWEEN_FRAMES if self._bar else _SECONDS_BETWEEN_LINES
        self._shown_at, self._shown_steps = time.perf_counter(), steps

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.draw(self._steps, self._budget, "compiling")
        return self

    def __exit__(self, *_: object) -> None:
        if self._steps != self._shown_steps:
            self._draw(time.perf_counter())
        if self._bar:
            self._bar.close()

    def show(self, steps: int) -> None:
        self._steps, now = steps, time.perf_counter()
        if not self._samples or now - self._samples[-1][0] >= _SECONDS_BETWEEN_FRAMES:
            self._samples.append((now, steps))
        if now - self._shown_at >= self._interval:
            self._draw(now)

    def _draw(self, now: float) -> None:
        self._budget = max(self._budget, self._steps)  # the last iteration may go past it
        fields = [f"{self._steps:,}/{self._budget:,} steps"]
        then, before = self._samples[0]
        if self._steps > before:
            speed = (self._steps - before) / (now - then)
            left = datetime.timedelta(seconds=round((self._budget - self._steps) / speed))
            fields += [f"{speed:,.0f}/s", f"{left} left"]
        if not math.isnan(recent := self._history.recent_return()):
            fields.append(f"return {recent:.4g}")
        if self._bar:
            self._bar.draw(self._steps, self._budget, "  ".join(fields))
        else:
            self._console.print("  ".join([self._label, *fields]).lstrip(), soft_wrap=True)
        self._shown_at, self._shown_steps = now, self._steps


class _TerminalBar:
    def __init__(self, console: Console) -> None:
        # Redrawn from `show`: a thread of its own would compete with the environments for the GIL.
        columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
        self._bar = Bar(*columns, console=console, auto_refresh=False, redirect_stdout=False)
        self._task = self._bar.add_task("")

    def draw(self, steps: int, budget: int, text: str) -> None:
        self._bar.start()
        self._bar.update(self._task, completed=steps, total=budget, description=text, refresh=True)

    def close(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """One output that is updated in place. Rich's own live display would need ipywidgets."""

    def __init__(self) -> None:
        self._output: Any = None

    def draw(self, steps: int, budget: int, text: str) -> None:
        from IPython.display import display

        bar = f'<progress value="{steps}" max="{budget}"></progress> <samp>{html.escape(text)}</samp>'
        data = {"text/html": bar, "text/plain": text}
        if self._output is None:
            self._output = display(data, raw=True, display_id=True)
        else:
            self._output.update(data, raw=True)

    def close(self) -> None:
        pass
