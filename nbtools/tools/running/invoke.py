"""Runs one call of a tool, wherever that is, and keeps what it returned, showed and raised."""

import inspect
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ..._util.interrupts import interruptible
from ...calls import Output, ToolCall
from ...errors import NbtoolsError
from ...messages import Media
from ..results.cursors import read_stream
from .capture import Capture, running_call
from .capture import outside_any_call as outside_any_call
from .outputs import printed_text

MAX_ITEMS = 1_000_000  # This many are taken from an iterator that a tool returns.


def current_call() -> ToolCall:
    """Inside a tool: the call being run. A `once` tool finds its idempotency key in `operation_id`."""
    if (call := running_call()) is None:
        raise NbtoolsError("current_call() works only inside a tool that a chat is running.")
    return call


@dataclass
class Outcome:
    """All that came of running a tool once."""

    value: Any = None
    error: str = ""  # for the model
    traceback: str = ""  # for the person
    error_media: tuple[Media, ...] = field(default=(), repr=False, kw_only=True)
    printed: str = ""
    duration_s: float = 0
    private: bool = False  # it is to be reviewed
    children: bool = field(default=False, kw_only=True)  # what its child processes print is caught too
    outputs: tuple[Output, ...] = ()  # all that it printed and displayed, in order
    listener: Callable[[Output], None] | None = field(default=None, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)

    def fail(self, error: BaseException) -> None:
        """Record an exception, without the frames of ours that lead to the tool. Pictures may come with it."""
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("nbtools.", "asyncio.")):
            frames = frames.tb_next
        self.error = "".join(traceback.format_exception_only(error)).strip()
        self.error_media = getattr(error, "nbtools_media", ())
        self.traceback = "".join(traceback.format_exception(type(error), error, frames))


def invoke(
    function: Callable[[], Any],
    call: ToolCall,
    private: bool = False,
    listener: Callable[[Output], None] | None = None,
    secrets: Sequence[str] = (),
    children: bool = False,
) -> Outcome:
    """Run the function. An async tool's `value` is still to be awaited: see `finish`.

    The `listener` gets each output as it comes, with the `secrets` hidden, unless the call is `private`.
    """
    outcome = Outcome(private=private, listener=listener, secrets=secrets, children=children)
    with _recording(call, outcome), interruptible():
        outcome.value = _read_out(function())
    return outcome


async def finish(outcome: Outcome, call: ToolCall) -> Outcome:
    """Await an async tool's value, as part of the same call."""
    if inspect.isawaitable(outcome.value):
        with _recording(call, outcome):
            outcome.value = _read_out(await outcome.value)
    return outcome


def _read_out(value: Any) -> Any:
    """A cursor or a generator can be read only once, and its work belongs to the call."""
    value = read_stream(value)
    if not isinstance(value, Iterator) or inspect.isawaitable(value):
        return value
    items = list(islice(value, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ValueError(f"The tool gave more than the limit of {MAX_ITEMS:,} items.")
    return items


@contextmanager
def _recording(call: ToolCall, outcome: Outcome) -> Iterator[None]:
    capture = Capture(call, outcome.private, outcome.listener, outcome.secrets)
    start = time.perf_counter()
    try:
        with capture.running(outcome.children):
            try:
                yield
            except (Exception, SystemExit) as error:
                outcome.value = None
                outcome.fail(error)
            finally:
                capture.figures.finish(outcome.value)
    finally:
        outcome.outputs += capture.log.close()
        outcome.printed = printed_text(outcome.outputs)
        outcome.duration_s += time.perf_counter() - start
