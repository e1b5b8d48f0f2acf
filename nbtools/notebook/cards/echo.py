"""Keeps a click from overtaking the edits that were made before it."""

import time
from collections.abc import Callable

import ipywidgets as w

from .parts import Parts

ECHO_S = 5


class Echo:
    """Runs an action once the browser has sent all its edits.

    While one edit of a field is unanswered, as it is when a tool keeps the kernel busy, the browser holds back
    the next, and a click overtakes it. A value sent through a link inside the browser comes back after those edits.
    """

    def __init__(self, parts: Parts) -> None:
        self._ping, self._pong = parts.make(w.IntText), parts.make(w.IntText)
        parts.widgets.insert(0, w.jsdlink((self._ping, "value"), (self._pong, "value")))
        self._pong.observe(lambda _: self.tick(), "value")
        self._ping.value = 1
        self.waiting: list[tuple[int, float, Callable[[], object]]] = []

    def then(self, action: Callable[[], object]) -> None:
        if not self._pong.value:  # a front end with no links
            action()
        else:
            self.waiting.append((self._ping.value + 1, time.monotonic() + ECHO_S, action))
            self._ping.value += 1

    def tick(self) -> None:
        while self.waiting and (self._pong.value >= self.waiting[0][0] or time.monotonic() > self.waiting[0][1]):
            self.waiting.pop(0)[2]()
