"""Whether the page that ran a cell is still there, and whether it draws the cards.

A reloaded page is a new client. It can talk to widgets, but it drops the outputs of the cell that is running. So the
page is known by the session id on its messages, and an echo asks it to send one.
"""

import time
from enum import Enum, auto

from ..cards.echo import Echo
from ..kernel.pump import Pump

ANSWER_S = 4  # A page that is there answers an echo within this time.
DRAW_S = 10  # And it draws a card within this time, even if it must first load its widget code.
RETRY_S = 1.5  # This is long enough for a card that was drawn before, or for a page that has never drawn one.

_has_widgets: dict[str, bool] = {}  # by session, for those pages of which it is known


class Missing(Enum):
    """Why a card is not on the page."""

    CLEARED = auto()
    CANNOT_DRAW = auto()
    CELL_GONE = auto()
    PAGE_LOST = auto()


class Presence:
    """What one run knows of its page."""

    def __init__(self, pump: Pump, echo: Echo) -> None:
        self._pump = pump
        self._echo = echo
        self._greeting_checked = 0.0
        self._missing_since: float | None = None
        self._was_drawn = False
        self._was_cleared = False

    def _last_heard(self) -> float:
        pump = self._pump
        if pump.session in pump.heard:
            _has_widgets[pump.session] = True
        if _has_widgets.get(pump.session):
            return pump.heard.get(pump.session, 0)
        return max(pump.heard.values(), default=0)  # A front end may send widget messages under another id.

    def replaced(self) -> bool:
        """Whether another page has connected, and ours does not answer."""
        greeted = self._pump.greeted
        if greeted <= self._last_heard():
            return False
        if self._greeting_checked <= self._last_heard():
            self._greeting_checked = time.monotonic()
            self._echo.ping()
        return time.monotonic() > self._greeting_checked + ANSWER_S

    def listening(self) -> bool:
        """Whether the page has got what was sent. This may wait for it. A page with no widgets cannot tell us."""
        self._pump.step(0)
        start = time.monotonic()
        heard = self._last_heard()
        if not (heard or _has_widgets.get(self._pump.session)):
            return not self._pump.greeted
        if heard > max(start - 1, self._pump.greeted):
            return True
        self._echo.ping()
        while self._last_heard() < start and time.monotonic() < start + ANSWER_S:
            self._pump.step(0.05)
        return self._last_heard() >= start

    def check(self, wanted: bool, drawn: bool) -> Missing | None:
        """Call this often. It gives a reason once a card that is `wanted` has been missing for too long."""
        now = time.monotonic()
        if drawn or not wanted:
            self._missing_since = None
            self._was_drawn = drawn
            self._was_cleared = False
            return None
        if self._missing_since is None:
            self._missing_since = now
            self._echo.ping()
        waited = now - self._missing_since
        if self._was_drawn and waited > RETRY_S:
            self._missing_since = None
            self._was_drawn = False
            self._was_cleared = True
            return Missing.CLEARED
        return self._why_never_drawn(self._missing_since, waited)

    def _why_never_drawn(self, since: float, waited: float) -> Missing | None:
        pump = self._pump
        self._last_heard()
        has_widgets = _has_widgets.get(pump.session)
        if waited < (RETRY_S if has_widgets is False else DRAW_S):
            return None
        if (heard := pump.heard.get(pump.session, 0)) > since:
            if time.monotonic() < heard + RETRY_S:  # A page that has just woken has yet to draw.
                return None
            return Missing.CELL_GONE if self._was_cleared else Missing.CANNOT_DRAW
        if max(pump.heard.values(), default=0) > since:
            return Missing.PAGE_LOST
        if has_widgets:  # It is asleep or closed. Whichever page comes next either draws the card or replaces this one.
            return None
        _has_widgets[pump.session] = False
        return Missing.CANNOT_DRAW
