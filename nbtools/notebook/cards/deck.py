"""The cards of a run, in one place, with Approve all."""

from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets as w

from ..._util.text import count
from ...calls import Approve
from ...ui.base import Question, Stop
from .card import CallCard, Card, ReviewCard
from .echo import Echo
from .parts import Parts, mark

MAX_CARDS = 10  # undecided ones on the page; more would be slow to draw, and too many to read


class Deck:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._bar_parts = parts, Parts()
        self.box = parts.box(css="nbt-deck")
        self._cards: dict[Question, tuple[Card, Any]] = {}
        self._queued: list[Question] = []
        self._echo: Echo | None = None
        self._bar_for: list[Question] = []

    def show(self, question: Question) -> None:
        if question in self._cards:
            self._cards[question][0].reopen()
            self._bar_for = []
        elif question.result is None and (self._queued or len(self._open()) >= MAX_CARDS):
            self._queued.append(question)
        else:
            self._draw(question)

    def _draw(self, question: Question) -> None:
        if self._echo is None:
            self._echo = Echo(self._parts)
            self.box.children = (self._parts.row(css="nbt-bar nbt-none"),)
        # Each card has a slot, since taking one out of a box redraws those below, and loses what is half typed.
        slot = next((slot for slot in self.box.children[1:] if not slot.children), None)
        if slot is None:
            self.box.children += (slot := self._parts.box(),)
        card = (ReviewCard if question.result else CallCard)(question, self)
        self._cards[question], slot.children = (card, slot), (card.box,)
        self.moved()

    def remove(self, question: Question) -> None:
        if question in self._queued:
            self._queued.remove(question)
        elif question in self._cards:
            card, slot = self._cards.pop(question)
            slot.children = ()
            card.parts.close()
            self.moved()

    def moved(self) -> None:
        # Either class starts a moment in which buttons ignore the mouse, so that the second
        # click of a double click cannot land on a card that has just moved under it.
        self.box._dom_classes = ("nbt-deck", "nbt-b" if "nbt-a" in self.box._dom_classes else "nbt-a")

    def _open(self) -> list[Question]:
        return [question for question in self._cards if question.answer is None]

    def refresh(self, awaited: Question | None = None) -> None:
        """Draw the next cards once the last are decided, and bring Approve all up to date."""
        if self._queued and not self._open():
            ready, self._queued = self._queued[:MAX_CARDS], self._queued[MAX_CARDS:]
            for question in ready:
                self._draw(question)
        if awaited and awaited.call.earlier and awaited in self._queued:  # a repeat, which holds up those drawn
            self._queued.remove(awaited)
            self._draw(awaited)
        routine = [question for question in self._cards if question.routine]
        if self._echo is None or (routine and set(routine) <= set(self._bar_for)) or not (routine or self._bar_for):
            return
        # A new button for new calls: a late click or key press on the old one must not approve them unseen.
        bar, old, self._bar_parts, self._bar_for = self.box.children[0], self._bar_parts, Parts(), routine
        bar.children = ()
        if len(routine) > 1:
            more = f". {len(self._queued)} more will follow" if self._queued else ""
            bar.children = (
                self._bar_parts.make(w.HTML, value=f"<b>{count(len(routine), 'call')}</b>, which run in order{more}"),
                self._bar_parts.button(
                    "Approve all", lambda: self.after_edits(lambda: self.approve(routine)), "nbt-go"
                ),
            )
        mark(bar, "nbt-none", not bar.children)
        old.close()

    def after_edits(self, action: Callable[[], object]) -> None:
        if self._echo and (self._echo.waiting or any(card.touched for card, _ in self._cards.values())):
            self._echo.then(action)
        else:
            action()

    def approve(self, questions: Iterable[Question]) -> None:
        for question in questions:
            card = self._cards[question][0] if question in self._cards else None
            if isinstance(card, CallCard) and question.routine:
                card.approve()

    def always_allow(self, tool: object) -> None:
        self.approve([question for question in self._cards if question.tool is tool])
        for question in [question for question in self._queued if question.tool is tool and question.routine]:
            self._queued.remove(question)
            question.decide(Approve())

    def stop(self) -> None:
        for question in [*self._cards, *self._queued]:
            if question.answer is None or isinstance(question.answer, Approve):
                question.answer = None
                question.decide(Stop())

    @property
    def waiting(self) -> bool:
        return bool(self._open())

    @property
    def busy(self) -> bool:
        return bool(self._echo and self._echo.waiting)

    def tick(self) -> None:
        if self._echo:
            self._echo.tick()

    def close(self) -> None:
        self._bar_parts.close()
        for card, _ in self._cards.values():
            card.parts.close()
