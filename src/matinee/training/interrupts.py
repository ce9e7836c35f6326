"""Ctrl-C behaves as in any Python program, except that it cannot land while the weights change hands."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Shield:
    """Within `watching()`, a signal that arrives inside `with shield:` is handled when that block ends.

    An update takes over the buffers of the old state. Were it interrupted before its result is stored,
    there would be no state at all.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._pending: Callable[[], Any] | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    if callable(handler := signal.getsignal(number)):
                        signal.signal(number, functools.partial(self._receive, handler))
                        restore.callback(signal.signal, number, handler)
            yield

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._pending and not self._depth:
            pending, self._pending = self._pending, None
            pending()

    def _receive(self, handler: Callable[..., Any], number: int, frame: Any) -> None:
        if self._depth:
            self._pending = functools.partial(handler, number, None)
        else:
            handler(number, frame)
