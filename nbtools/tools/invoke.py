"""Runs one call of a tool, wherever that is, and keeps what it printed and raised."""

import inspect
import io
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from ..calls import ToolCall
from ..errors import NbtoolsError
from ..interrupts import interruptible

MAX_ITEMS = 1_000_000  # taken from an iterator that a tool returns

_running: ContextVar[tuple[ToolCall, io.StringIO] | None] = ContextVar("nbtools_call", default=None)


def current_call() -> ToolCall:
    """Inside a tool: the call being run. A `once` tool finds its idempotency key in `operation_id`."""
    if (running := _running.get()) is None:
        raise NbtoolsError("current_call() works only inside a tool that a chat is running.")
    return running[0]


@contextmanager
def outside_any_call() -> Iterator[None]:
    """For a chat that a tool runs: its questions must reach the person, not the tool's printed output."""
    before = _running.get()
    _running.set(None)
    try:
        yield
    finally:
        _running.set(before)


@dataclass
class Outcome:
    value: Any = None
    error: str = ""  # for the model
    traceback: str = ""  # for the person
    printed: str = ""
    duration_s: float = 0

    def fail(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("nbtools.", "asyncio.")):
            frames = frames.tb_next
        self.error = "".join(traceback.format_exception_only(error)).strip()
        self.traceback = "".join(traceback.format_exception(type(error), error, frames))


def invoke(function: Callable[[], Any], call: ToolCall) -> Outcome:
    """An async tool's `value` is still to be awaited: see `finish`."""
    outcome = Outcome()
    with _watching(call, outcome), interruptible():
        outcome.value = function()
        if isinstance(outcome.value, Iterator):  # a cursor or a generator: its work belongs to the call
            outcome.value = list(islice(outcome.value, MAX_ITEMS + 1))
            if len(outcome.value) > MAX_ITEMS:
                raise ValueError(f"The tool gave more than the limit of {MAX_ITEMS:,} items.")
    return outcome


async def finish(outcome: Outcome, call: ToolCall) -> Outcome:
    if inspect.isawaitable(outcome.value):
        with _watching(call, outcome):
            outcome.value = await outcome.value
    return outcome


@contextmanager
def _watching(call: ToolCall, outcome: Outcome) -> Iterator[None]:
    printed, start = io.StringIO(), time.perf_counter()
    token = _running.set((call, printed))
    try:
        with _tapped():
            yield
    except (Exception, SystemExit) as error:
        outcome.value = None
        outcome.fail(error)
    finally:
        _running.reset(token)
        outcome.printed += printed.getvalue()
        outcome.duration_s += time.perf_counter() - start


_lock = threading.Lock()
_taps: list[ExitStack] = []  # one for each running tool; the first, which is popped last, undoes the tapping


@contextmanager
def _tapped() -> Iterator[None]:
    """A running tool's writes go to its call, and all others pass.

    The streams' own `write` is replaced, and not `sys.stdout`, since a logging handler holds on to its stream.
    """
    with _lock:
        _taps.append(undo := ExitStack())
        for stream in filter(None, (sys.stdout, sys.stderr)) if len(_taps) == 1 else ():
            undo.callback(setattr, stream, "write", stream.write)
            stream.write = partial(_write, stream.write)  # type: ignore[method-assign]
    try:
        yield
    finally:
        with _lock:
            _taps.pop().close()


def _write(original: Callable[[str], int], text: str) -> int:
    running = _running.get()
    return running[1].write(text) if running else original(text)
