"""The cards of a run, in one place, with Approve all."""

import time
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from ..calls import Approve
from ..front import Question, Stop
from ..text import count
from .card import CallCard, Card, ReviewCard
from .parts import Parts, mark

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


class Deck:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.box = parts.box(css="nbt-deck")
        self._cards: dict[Question, tuple[Card, Any]] = {}
        self._echo: Echo | None = None

    def show(self, question: Question) -> None:
        if self._echo is None:
            self._echo = Echo(self._parts)
            self._count = self._parts.make(w.HTML)
            every = self._parts.button("Approve all", lambda: self.after_edits(self.approve_all), "nbt-go")
            self.box.children = (self._parts.row(self._count, every, css="nbt-bar nbt-none"),)
        if question in self._cards:
            self._cards[question][0].reopen()
        else:
            # Each card has a slot, since taking one out of a box redraws those below, and loses what is half typed.
            slot = next((slot for slot in self.box.children[1:] if not slot.children), None)
            if slot is None:
                self.box.children += (slot := self._parts.box(),)
            card = (ReviewCard if question.result else CallCard)(question, self)
            self._cards[question], slot.children = (card, slot), (card.box,)
        self.moved()

    def remove(self, question: Question) -> None:
        if question in self._cards:  # not if it could not be drawn
            card, slot = self._cards.pop(question)
            slot.children = ()
            card.parts.close()
            self.moved()

    def moved(self) -> None:
        calls = sum(question.result is None for question in self._cards)
        mark(self.box.children[0], "nbt-none", calls < 2)
        self._count.value = f"<b>{count(calls, 'call')}</b>, which run in order" if calls > 1 else ""
        # Either class starts a moment in which buttons ignore the mouse, so that the second
        # click of a double click cannot land on a card that has just moved under it.
        self.box._dom_classes = ("nbt-deck", "nbt-b" if "nbt-a" in self.box._dom_classes else "nbt-a")

    def after_edits(self, action: Callable[[], object]) -> None:
        if self._echo and (self._echo.waiting or any(card.touched for card, _ in self._cards.values())):
            self._echo.then(action)
        else:
            action()

    def approve_all(self, tool: object = None) -> None:
        for question, (card, _) in list(self._cards.items()):
            if isinstance(card, CallCard) and question.routine and tool in (None, question.tool):
                card.approve()

    def stop(self) -> None:
        for question in self._cards:
            if question.answer is None or isinstance(question.answer, Approve):
                question.answer = None
                question.decide(Stop())

    @property
    def waiting(self) -> bool:
        return any(question.answer is None for question in self._cards)

    @property
    def busy(self) -> bool:
        return bool(self._echo and self._echo.waiting)

    def tick(self) -> None:
        if self._echo:
            self._echo.tick()

    def close(self) -> None:
        for question in list(self._cards):
            self.remove(question)
