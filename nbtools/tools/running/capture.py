"""Sends what a running tool prints and plots to its own call, and lets all other output pass.

A context variable says which call is running, so calls that overlap in threads or tasks stay apart. The patches that
read it are in place only while some call runs.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...calls import Output, ToolCall
from ..results.figures import pyplot
from . import descriptors
from .outputs import OutputLog
from .patches import Patches, StandIn
from .plots import Figures

extra_patches: list[Callable[[Patches], None]] = []
"""What else each call patches. A run under IPython adds its display system here."""

_current: ContextVar["Capture | None"] = ContextVar("nbtools_call", default=None)


class Capture:
    """One running call, and its output. A `private` call's output waits for a review, so no listener gets it."""

    def __init__(
        self, call: ToolCall, private: bool, listener: Callable[[Output], None] | None, secrets: Sequence[str]
    ) -> None:
        self.call = call
        self.private = private
        self.secrets = secrets
        self.log = OutputLog(partial(_as_part_of, None, listener) if listener and not private else None, secrets)
        self.figures = Figures(self.log)
        self.over = False
        self._process = os.getpid()

    @contextmanager
    def running(self, children: bool = False) -> Iterator[None]:
        """With `children`, what child processes write is caught too, as it always is for a private call."""
        with _patched(self), descriptors.diverted(self.log.print) if self.private or children else nullcontext():
            token = _current.set(self)
            try:
                yield
            finally:
                _current.reset(token)
                self.over = True

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process


def running_call() -> ToolCall | None:
    capture = _current.get()
    return capture.call if capture else None


def active_capture() -> Capture | None:
    """Where output goes from here. What a private call leaves running stays withheld, even once the call is over."""
    capture = _current.get()
    return capture if capture and (capture.private or not (capture.over or capture.is_forked)) else None


@contextmanager
def outside_any_call() -> Iterator[None]:
    """For a chat that a tool runs: its questions must reach the person, not the tool's printed output."""
    before = _current.get()
    _current.set(None)
    try:
        yield
    finally:
        _current.set(before)


def _as_part_of(capture: Capture | None, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    token = _current.set(capture)
    try:
        return function(*arguments, **named)
    finally:
        _current.reset(token)


def _patched(capture: Capture) -> AbstractContextManager[object]:
    patches = Patches()
    for name in ("stdout", "stderr"):
        _patch_stream(patches, name, capture.private)
    patches.wrap(threading.Thread, "start", _start_thread)
    patches.wrap(ThreadPoolExecutor, "submit", _submit)
    if plt := pyplot():
        patches.wrap(plt, "new_figure_manager", _new_figure)
        patches.wrap(plt, "show", _show_figures)
    for patch in list(extra_patches):
        patch(patches)
    return patches


def _patch_stream(patches: Patches, name: str, private: bool) -> None:
    stream = getattr(sys, name)
    stream = stream.original if isinstance(stream, _Stream) else stream
    if stream is None:
        return
    try:
        # Patching the stream itself also catches whoever holds on to it, as a logging handler does.
        patches.wrap(stream, "write", partial(_write, stream))
    except AttributeError:
        patches.replace(sys, name, _Stream)
        for handler in _handlers_holding(stream):
            patches.replace(handler, "stream", _Stream)
    else:
        if private:  # IPython resets `write` when a cell ends, and a call on a thread can outlive its cell.
            patches.replace(sys, name, _Stream)


def _handlers_holding(stream: object) -> Iterator[logging.Handler]:
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        for handler in getattr(logger, "handlers", ()):
            held = vars(handler).get("stream")
            if held is stream or (isinstance(held, _Stream) and held.original is stream):
                yield handler


class _Stream(StandIn):
    """Stands in for a whole stream, where patching its `write` is not possible or not enough."""

    def write(self, text: str) -> Any:
        return _write(self.original, self.original.write, text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)


def _write(stream: object, original: Callable[[str], Any], text: str) -> Any:
    if not isinstance(text, str):
        return original(text)
    capture = active_capture()
    if capture is None:
        return len(text) if descriptors.write_around(stream, text) else original(text)
    if capture.is_forked:  # The parent reads this descriptor, and cannot see the child's copy of the log.
        os.write(1, text.encode(errors="replace"))
    elif not capture.over:
        if capture.private:
            descriptors.catch_up()  # What a child process wrote before this comes first.
        capture.log.print(text)
    return len(text)


def _start_thread(original: Callable[..., None], thread: threading.Thread) -> None:
    """A thread that a tool starts is part of its call."""
    if (capture := active_capture()) is None:
        return original(thread)
    run = thread.run
    held = _held_for(capture)

    def run_in_call() -> None:
        vars(thread).pop("run", None)
        with held:
            _as_part_of(capture, run)

    vars(thread)["run"] = run_in_call
    try:
        return original(thread)
    except RuntimeError:  # It never started.
        held.__exit__(None, None, None)
        raise


def _submit(original: Callable[..., Any], pool: object, job: Any, /, *arguments: Any, **named: Any) -> Any:
    """A job is part of the call that submits it. The pool's threads are not, as they go on to serve others."""
    if (capture := active_capture()) is None:
        return original(pool, job, *arguments, **named)
    future = _as_part_of(None, original, pool, partial(_as_part_of, capture, job), *arguments, **named)
    held = _held_for(capture)
    future.add_done_callback(lambda _: held.__exit__(None, None, None))
    return future


def _held_for(capture: Capture) -> AbstractContextManager[object]:
    """Work that outlives a private call keeps the patches in place, so that its output stays withheld."""
    return _patched(capture) if capture.private else nullcontext()


def _new_figure(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    manager = original(*arguments, **named)
    if capture := active_capture():
        capture.figures.opened(manager.canvas.figure)
    return manager


def _show_figures(original: Callable[..., None], /, *arguments: Any, **named: Any) -> None:
    capture = active_capture()
    if capture is None or capture.figures.show():
        original(*arguments, **named)
