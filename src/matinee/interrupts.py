"""Signals behave as in any Python program, except that none can land while the weights change hands."""

import contextlib
import functools
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

_SIGNALS = signal.valid_signals()


class Shield:
    """Within `watching()`, a signal that arrives inside `with shield:` is handled when that block ends.

    An update takes over the buffers of the old state. Were it interrupted before its result is stored,
    there would be no state at all. For the same reason, other threads read the state under `lock`.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._depth = 0
        self._pending: dict[int, Callable[..., Any]] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Stands in front of every handler, as any may raise: a timeout's, or a scheduler's."""
        with contextlib.ExitStack() as restore:
            for number in _SIGNALS if _on_main_thread() else ():
                if callable(handler := signal.getsignal(number)):
                    restore.enter_context(_handling(number, functools.partial(self._receive, handler)))
            yield

    def __enter__(self) -> None:
        self._depth += 1
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()
        self._depth -= 1
        if self._pending and not self._depth:
            pending, self._pending = self._pending, {}
            with contextlib.ExitStack() as stack:  # so that each runs, even if another raises
                for number, handler in reversed(pending.items()):
                    stack.callback(handler, number, sys._getframe(1))

    def _receive(self, handler: Callable[..., Any], number: int, frame: Any) -> None:
        if self._depth:
            self._pending[number] = handler
        else:
            handler(number, frame)


def came_from_a_signal(error: BaseException) -> bool:
    """Whether a handler raised it, while a shield was watching."""
    return any(
        frame.f_code is Shield._receive.__code__ for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def exiting_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """By default SIGTERM ends Python on the spot, which would leave no checkpoint."""
    if _on_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        return _handling(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    return contextlib.nullcontext()


@contextlib.contextmanager
def _handling(number: int, handler: Callable[..., Any]) -> Iterator[None]:
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        if signal.getsignal(number) is handler:  # or the user's code has set one of its own meanwhile
            signal.signal(number, earlier)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
