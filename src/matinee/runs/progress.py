"""Progress on standard error: a live bar in a terminal or notebook, otherwise a plain line now and then."""

import collections
import datetime
import html
import math
import time
from collections.abc import Callable
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from matinee.runs.history import History

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_FRAMES = 0.2


class Display:
    """With a `label`, it is one of several runs that share the screen, so it prints lines."""

    def __init__(self, label: str = "") -> None:
        self._label = label
        self._console = console = Console(stderr=True, markup=False, highlight=False)
        self._bar: _TerminalBar | _NotebookBar | None = None
        if console.is_jupyter and not label:
            self._bar = _NotebookBar()
        elif console.is_interactive and not label:
            self._bar = _TerminalBar(console)
        self._interval = _SECONDS_BETWEEN_FRAMES if self._bar else _SECONDS_BETWEEN_LINES
        self._due = time.perf_counter() + self._interval
        self._is_drawn = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar and self._is_drawn:
            self._bar.close()

    def evaluating(self, done: int, episodes: int, steps: int) -> None:
        if time.perf_counter() >= self._due:
            self._draw(done, episodes, f"evaluating: episode {done + 1:,}/{episodes:,}, {steps:,} steps")

    def _draw(self, done: int, total: int, text: str) -> None:
        if self._bar:
            self._bar.draw(done, total, text)
        else:
            self._console.print(f"{self._label}  {text}".lstrip(), soft_wrap=True)
        self._due, self._is_drawn = time.perf_counter() + self._interval, True


def watching(display: Display | None, deadline: float) -> Callable[[int, int, int], bool]:
    """What shows an evaluation's progress, and stops it at the `deadline`."""

    def watch(done: int, episodes: int, steps: int) -> bool:
        if display:
            display.evaluating(done, episodes, steps)
        return time.perf_counter() < deadline

    return watch


class Progress(Display):
    """Of training, which makes no update within its first `warm_up` steps."""

    def __init__(self, steps: int, budget: int, warm_up: int, history: History, label: str = "") -> None:
        super().__init__(label)
        self._budget, self._warm_up, self._history = budget, warm_up, history
        self._steps = self._shown_steps = steps
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=20)

    def __enter__(self) -> Self:
        if self._bar:
            self._draw(self._steps, self._budget, "compiling")
        return self

    def __exit__(self, *_: object) -> None:
        if self._steps != self._shown_steps:
            self._draw_steps(time.perf_counter())
        super().__exit__()

    def show(self, steps: int) -> None:
        self._steps, now = steps, time.perf_counter()
        if not self._samples or now - self._samples[-1][0] >= _SECONDS_BETWEEN_FRAMES:
            self._samples.append((now, steps))
        if now >= self._due:
            self._draw_steps(now)

    def _draw_steps(self, now: float) -> None:
        self._budget = max(self._budget, self._steps)  # the last iteration may go past it
        fields = [f"{self._steps:,}/{self._budget:,} steps"]
        then, before = self._samples[0]
        if self._steps > before:
            speed = (self._steps - before) / (now - then)
            left = datetime.timedelta(seconds=round((self._budget - self._steps) / speed))
            fields += [f"{speed:,.0f}/s", f"{left} left"]
        if self._steps <= self._warm_up > 0:
            fields.append(f"warming up until step {self._warm_up:,}")
        elif not math.isnan(recent := self._history.recent_return()):
            fields.append(f"return {recent:.4g}")
        self._draw(self._steps, self._budget, "  ".join(fields))
        self._shown_steps = self._steps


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
