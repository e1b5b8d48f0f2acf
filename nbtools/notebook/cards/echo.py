"""A round trip to the browser, which keeps a click from overtaking the edits that were made before it."""

import time
from collections import deque
from collections.abc import Callable

import ipywidgets as w

from .parts import Parts

ECHO_S = 5


class Echo:
    """Sends a number that the browser sends back, by a link between two traits of a hidden widget.

    While one edit of a field is unanswered, as it is when a tool keeps the kernel busy, the browser holds back the
    next, and a click overtakes it. The number comes back after those edits.
    """

    def __init__(self, parts: Parts) -> None:
        self.widget = parts.make(w.HTML, "nbt-none", placeholder="0", description="0")
        parts.adopt(w.jsdlink((self.widget, "placeholder"), (self.widget, "description")))
        self.widget.observe(lambda _: self.tick(), "description")
        self._waiting: deque[tuple[int, float, Callable[[], object]]] = deque()
        self.ping()

    def ping(self) -> int:
        number = int(self.widget.placeholder) + 1
        self.widget.placeholder = str(number)
        return number

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def then(self, action: Callable[[], object]) -> None:
        """Run the action once the browser has sent all its edits."""
        if self.widget.description == "0":  # This front end has no links.
            action()
        else:
            self._waiting.append((self.ping(), time.monotonic() + ECHO_S, action))

    def tick(self) -> None:
        while self._waiting:
            number, deadline, action = self._waiting[0]
            if int(self.widget.description) < number and time.monotonic() < deadline:
                return
            self._waiting.popleft()
            action()
