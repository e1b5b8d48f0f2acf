"""Runs one call of a tool, wherever that is, and keeps what it printed and raised."""

import inspect
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from .._util.interrupts import interruptible
from ..calls import Output, ToolCall
from ..errors import NbtoolsError

MAX_ITEMS = 1_000_000  # taken from an iterator that a tool returns


@dataclass
class _Running:
    call: ToolCall
    private: bool
    printed: list[str] | None  # None once the call is over, for a task that it left behind


_running: ContextVar[_Running | None] = ContextVar("nbtools_call", default=None)


def current_call() -> ToolCall:
    """Inside a tool: the call being run. A `once` tool finds its idempotency key in `operation_id`."""
    if (running := _running.get()) is None:
        raise NbtoolsError("current_call() works only inside a tool that a chat is running.")
    return running.call


def in_private_call() -> bool:
    running = _running.get()
    return running is not None and running.private and running.printed is not None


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
    private: bool = False  # it is to be reviewed
    outputs: tuple[Output, ...] = ()  # all that it printed and displayed, in order

    def fail(self, error: BaseException) -> None:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("nbtools.", "asyncio.")):
            frames = frames.tb_next
        self.error = "".join(traceback.format_exception_only(error)).strip()
        self.traceback = "".join(traceback.format_exception(type(error), error, frames))


def invoke(
    function: Callable[[], Any],
    call: ToolCall,
    private: bool = False,
    listener: Callable[[Output], None] | None = None,
    secrets: Sequence[str] = (),
) -> Outcome:
    """An async tool's `value` is still to be awaited: see `finish`.

    The `listener` gets each output as it comes, with the `secrets` hidden, unless the call is `private`.
    """
    outcome = Outcome(private=private)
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
    # A stream's own `write` is tapped, since a logging handler holds on to its stream. IPython takes
    # the tap off at the end of a cell; elsewhere it stays, and passes all that no tool wrote.
    for stream in (sys.stdout, sys.stderr):
        if stream and getattr(stream.write, "func", None) is not _write:
            stream.write = partial(_write, stream.write)  # type: ignore[method-assign]
    running, start = _Running(call, outcome.private, []), time.perf_counter()
    token = _running.set(running)
    try:
        yield
    except (Exception, SystemExit) as error:
        outcome.value = None
        outcome.fail(error)
    finally:
        _running.reset(token)
        outcome.printed += "".join(running.printed or ())
        running.printed = None
        outcome.duration_s += time.perf_counter() - start


def _write(original: Callable[[str], int], text: str) -> int:
    running = _running.get()
    if running is None or running.printed is None or not isinstance(text, str):
        return original(text)
    running.printed.append(text)
    return len(text)
