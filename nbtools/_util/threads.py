"""Threads for requests. `ThreadPoolExecutor` would make Python wait, at its exit, for a reply that nobody wants."""

import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")
IDLE_S = 2  # a thread is kept this long, since starting one costs as much as a request to a local server

_Inbox = SimpleQueue[Callable[["_Inbox"], None]]
_idle: list[_Inbox] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def spawn(work: Callable[[], T]) -> Future[T]:
    """Start blocking work on a daemon thread, with the caller's context variables."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def job(inbox: _Inbox) -> None:
        try:
            value = context.run(work)
        except BaseException as error:
            _idle.append(inbox)
            future.set_exception(error)
        else:
            _idle.append(inbox)  # first, so that the caller's next request finds this thread
            future.set_result(value)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="nbtools", daemon=True).start()
    inbox.put(job)
    return future


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=IDLE_S)(inbox)
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # someone has just taken this thread, and its job is on the way
                continue
            return
