"""The cards of a run, in one widget, with Approve all."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w

from ..._util.text import count
from ...ui.base import Question, approve_together
from ..transcript import html
from .card import CallCard, Card, ReviewCard
from .echo import Echo
from .parts import Parts

MAX_CARDS = 10  # undecided ones on the page; more would be slow to draw, and too many to read


class Deck:
    """Keeps a card for each of the `questions` that is on the page. Their list is the view's, which changes it.

    Taking a widget out of a box redraws all those after it, which loses what is half typed in them. So a card that
    goes leaves its empty box behind, until there is nothing after it.
    """

    def __init__(self, questions: Sequence[Question], stop: Callable[[], None], secrets: Sequence[str]) -> None:
        self.questions = questions
        self.stop = stop
        self._secrets = secrets
        self.box: Any = None
        self._parts = Parts()
        self.echo = Echo(self._parts)
        self._cards: dict[Question, Card] = {}
        self._boxes: dict[Any, Question] = {}  # in the page's order, each with the last question that it held
        self._state: object = []  # what the widgets were last brought up to
        self._bar: Any = None
        self._bar_parts = Parts(self._parts)
        self._bar_for: tuple[list[Question], int] = ([], 0)

    @property
    def in_use(self) -> bool:
        return any(question in self._cards for question in self.questions)

    @property
    def waiting(self) -> bool:
        return any(question.answer is None for question in self._cards)

    @property
    def drawn(self) -> bool:
        return bool(self.box and self.box._view_count)

    def refresh(self, awaited: Sequence[Question]) -> None:
        """Bring the widgets up to date with the questions."""
        state = [(one, one.answer and one.answered_at, one.note) for one in [*self.questions, *awaited]]
        if state == self._state:
            return
        self._state = state
        gone = [question for question in self._cards if question not in self.questions]
        for question in gone:
            card = self._cards.pop(question)
            card.box.children = ()
            card.box._dom_classes = ()
            card.parts.close()
        for question in self._due(awaited):
            self._draw(question)
        changes = [card.refresh() for card in self._cards.values()]
        first = next((question for question in awaited if question.answer is None), None)
        for question, card in self._cards.items():
            card.box._dom_classes = card.classes(awaited=question is first)
        if gone or any(changes):
            self._arrange()
        else:
            self._offer_approve_all()  # More calls may have queued up behind the cards.

    def _due(self, awaited: Sequence[Question]) -> list[Question]:
        """The next cards come when the last are decided, but for one that holds up those on the page."""
        undrawn = [question for question in self.questions if question not in self._cards]
        open_cards = sum(question.answer is None for question in self._cards)
        room = 0 if open_cards and self._bar_for[1] else MAX_CARDS - open_cards
        unanswered = [question for question in undrawn if question.answer is None]
        due = unanswered[: max(0, room)]
        due += [question for question in awaited if question in unanswered and not question.routine]
        if due:  # An answer from before a resume is drawn too, so that it can be undone.
            due += [question for question in undrawn if question.answer][:MAX_CARDS]
        return [question for question in undrawn if question in due]

    def _draw(self, question: Question) -> None:
        if self.box is None:
            self.echo.widget.value = html.style("cards/card.css")
            self.box = self._parts.make(w.VBox, "nbt nbt-deck", _view_count=0)
        # A call's review, or a second question about it, takes the place that its first card had.
        empty = (box for box, last in self._boxes.items() if last.call.id == question.call.id and not box.children)
        box = next(empty, None) or self._parts.box()
        self._boxes[box] = question
        kind = ReviewCard if question.result else CallCard
        self._cards[question] = kind(question, self, Parts(self._parts, self._secrets), box)

    def _arrange(self) -> None:
        self._offer_approve_all()
        boxes = list(self._boxes)
        dropped = []
        while boxes and not boxes[-1].children:
            dropped.append(boxes.pop())
        if len(boxes) - len(self._cards) > 3 * MAX_CARDS:  # In a long `map`, the last box is never empty.
            dropped += [box for box in boxes if not box.children]
        for box in dropped:
            del self._boxes[box]
        # The bar is last, so that it can come without redrawing a card. The style sheet shows it first.
        self.box.children = (self.echo.widget, *self._boxes, *filter(None, [self._bar]))
        for box in dropped:
            self._parts.discard(box)
        # Either class starts a moment in which buttons ignore the mouse, so that the second
        # click of a double click cannot land on a card that has just moved under it.
        self.box._dom_classes = ("nbt", "nbt-deck", "nbt-b" if "nbt-a" in self.box._dom_classes else "nbt-a")

    def _offer_approve_all(self) -> None:
        routine = [question for question in self.questions if question in self._cards and question.routine]
        later = sum(question.answer is None and question not in self._cards for question in self.questions)
        offered, _ = self._bar_for
        self._bar_for = (routine, later)
        if len(routine) < 2:
            if self._bar:
                self._bar.children = ()
            self._bar_parts.close()
            return
        more = f". {later} more will follow" if later else ""
        words = f"<b>{count(len(routine), 'call')}</b>, which run in order{more}"
        if len(offered) > 1 and set(routine) <= set(offered):
            self._bar.children[0].value = words
            return
        # A new button for new calls: a late click or key press on the old one must not approve them unseen.
        old = self._bar_parts
        parts = self._bar_parts = Parts(self._parts)
        button = parts.button("Approve all", lambda: self.after_edits(lambda: self._approve(routine)), "nbt-go")
        self._bar = self._bar or self._parts.make(w.HBox, "nbt-bar")
        self._bar.children = (parts.make(w.HTML, value=words), button)
        old.close()

    def after_edits(self, action: Callable[[], object]) -> None:
        if self.echo.busy or any(card.touched for card in self._cards.values()):
            self.echo.then(action)
        else:
            action()

    def _willing(self, questions: Sequence[Question]) -> list[Question]:
        held = {q for q, card in self._cards.items() if isinstance(card, CallCard) and not card.may_go_with_others()}
        return [question for question in questions if question in self.questions and question not in held]

    def _approve(self, questions: Sequence[Question]) -> None:
        approve_together(self._willing(questions))

    def always_allow(self, question: Question) -> None:
        approve_together(self._willing(self.questions), always_allowed=question.tool)

    def undo(self, question: Question) -> None:
        if question not in self.questions:  # It has been acted on.
            return
        for other in self.questions:
            if other is question or (question.always and other.by == "always" and other.tool is question.tool):
                other.answer = None
        question.always = False

    def close(self) -> None:
        for card in self._cards.values():
            card.parts.close()
        self._bar_parts.close()
        self._parts.close()
