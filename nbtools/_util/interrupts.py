"""Where Ctrl-C may land during a run.

Python raises KeyboardInterrupt between any two lines. Between two of ours, it could lose the result of a tool that has
just acted, or a cell that the kernel has queued. So a run notes the signal, and raises it at the next place where its
state is whole. The user's own code may block for ever, so there it goes straight through. A second one always does.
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


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _replaceable() -> Any:
    """The current handler, unless it is one that the user's script set."""
    if threading.current_thread() is not threading.main_thread():
        return None
    handler = signal.getsignal(signal.SIGINT)
    known = handler in (_hold, signal.default_int_handler) or running_loop()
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
