"""Where Ctrl-C may land during a run.

Between any two lines of our own it could lose a result, a queued cell or a widget. So a run holds it
back until it next waits, and lets it straight through only to the user's code. A second one always lands.
"""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_held: list[bool] = []


def _hold(*_: object) -> None:
    take_interrupt()
    _held.append(True)


def take_interrupt() -> None:
    """Raise the interrupt that is being held, if one is."""
    if _held and threading.current_thread() is threading.main_thread():
        _held.clear()
        raise KeyboardInterrupt


def _replaceable() -> Any:
    """The current handler, unless it is one that the user's script set."""
    if threading.current_thread() is not threading.main_thread():
        return None
    handler = signal.getsignal(signal.SIGINT)
    known = handler in (_hold, signal.default_int_handler) or asyncio._get_running_loop()
    return handler if known and callable(handler) else None


@contextmanager
def _handling(new: Any, old: Any) -> Iterator[None]:
    try:
        if old:
            signal.signal(signal.SIGINT, new)
        yield
    finally:
        if old:
            signal.signal(signal.SIGINT, old)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """For a blocking run. An async one needs none: the event loop turns Ctrl-C into a cancellation."""
    try:
        with _handling(_hold, _replaceable()):
            yield
    finally:
        take_interrupt()


@contextmanager
def interruptible() -> Iterator[None]:
    """For the user's code, which may block for any time."""
    old = _replaceable()

    def interrupt(*arguments: Any) -> None:
        if old is not _hold:
            old(*arguments)  # the event loop's, so that the whole cell is cancelled
        raise KeyboardInterrupt

    with _handling(interrupt, old):
        take_interrupt()
        yield
