"""One question as a card: a call to approve, or a result to review."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from ..._util.text import canonical, shorten, visible
from ...calls import Approve, Decision, Reject, Respond
from ...ui.base import Question
from ..transcript import html
from .form import Form, rows_for
from .parts import Parts, mark

if TYPE_CHECKING:
    from .deck import Deck


class Card:
    box: Any

    def __init__(self, question: Question, deck: Deck) -> None:
        self.question, self.deck, self.parts = question, deck, Parts()
        self.touched = False
        self.head = self.parts.make(w.HTML, value=self.heading())
        self.stop = self.parts.button("Stop", deck.stop, "nbt-quiet", "End the run. It can be resumed.")
        self.reason = self.parts.editor(w.Text, self.touch, "nbt-grow", placeholder="Reason for the model (optional)")

    def heading(self) -> str:
        question = self.question
        verb = "ran. Its result has not been sent yet." if question.result else "wants to run"
        about = "" if question.result else shorten(question.tool.description.partition("\n\n")[0], 300)
        title = html.tag("div", "nbt-title", f"<b>{html.text(question.call.name)}</b> <span>{verb}</span>")
        warnings = [html.line("nbt-warn", note) for note in (question.note, str(question.call.earlier or ""))]
        return title + html.line("nbt-dim", about) + "".join(warnings)

    def touch(self) -> None:
        self.touched = True

    def button(self, label: str, action: Callable[[], object], css: str = "", tip: str = "") -> Any:
        def if_open() -> None:
            if self.question.answer is None:
                action()

        return self.parts.button(label, lambda: self.deck.after_edits(if_open), css, tip)

    def decide(self, decision: Decision, always: bool = False) -> None:
        self.question.decide(decision, always)
        self.deck.moved()
        self.box.add_class("nbt-approved" if isinstance(decision, Approve) else "nbt-declined")  # folds it up

    def reject(self) -> None:
        self.decide(Reject(self.reason.value.strip()))

    def reopen(self) -> None:
        self.head.value = self.heading()
        self.box.remove_class("nbt-approved")


class CallCard(Card):
    def __init__(self, question: Question, deck: Deck) -> None:
        super().__init__(question, deck)
        parts, earlier = self.parts, question.call.earlier
        self.form = Form(parts, question, self.changed)
        self.status = parts.make(w.HTML)
        self.answer = parts.editor(
            w.Textarea, self.touch, "nbt-grow", placeholder="The result to give the model", rows=3
        )
        send = self.button("Send answer", lambda: self.decide(Respond(self.answer.value)), "nbt-go")
        self.answering = parts.row(self.answer, send, css="nbt-none")
        if earlier is None:
            always = "Approve, and stop asking until the tool is redefined or the kernel restarts."
            first = [
                self.button("Approve", self.approve, "nbt-go"),
                self.button("Always allow", self.always, tip=always),
            ]
        else:
            reuse = [self.button("Reuse result", self.approve, "nbt-go")] if earlier.result else []
            first = [*reuse, self.button("Run again", lambda: self.approve(again=True))]
        self.switch = self.button("Edit as JSON", self.switch_view, "nbt-quiet nbt-right")
        instead = self.button("Answer instead", self.show_answer, "nbt-quiet", "Answer in the tool's place.")
        folds = html.fold("Source", html.pre(question.tool.source))
        if earlier and earlier.result:
            folds = html.fold("Earlier result", html.result(earlier.result)) + folds
        self.box = parts.box(
            self.head,
            self.form.box,
            parts.row(*first, self.switch, instead, self.stop),
            parts.row(self.button("Reject", self.reject, "nbt-no"), self.reason),
            self.answering,
            self.status,  # below the buttons, which must not move between the press and the release of a click
            parts.make(w.HTML, value=folds),
            css="nbt-card",
        )

    def changed(self) -> None:
        self.touch()
        self.checked()

    def checked(self) -> dict[str, Any] | None:
        """The arguments as the card shows them, or None if they cannot be approved."""
        proposed = self.question.call.arguments
        arguments, problems = self.form.read()
        if not problems and canonical(arguments) != canonical(proposed):
            problems = self.question.problems(arguments)
        general = self.form.explain(problems)
        refusal = "".join(html.line("nbt-bad", text) for text in ["This cannot be approved yet.", *general])
        self.status.value = refusal if problems else html.changes(proposed, arguments)
        return None if problems else arguments

    def approve(self, again: bool = False, always: bool = False) -> None:
        if (arguments := self.checked()) is not None:
            self.decide(Approve(arguments, again), always)

    def always(self) -> None:
        self.approve(always=True)
        if self.question.answer:
            self.deck.always_allow(self.question.tool)

    def switch_view(self) -> None:
        self.form.switch()
        self.switch.description = "Edit as form" if self.form.as_json else "Edit as JSON"
        self.checked()

    def show_answer(self) -> None:
        mark(self.answering, "nbt-none", False)


class ReviewCard(Card):
    def __init__(self, question: Question, deck: Deck) -> None:
        super().__init__(question, deck)
        assert question.result
        parts, result = self.parts, question.result
        self.escaped = visible(result.text) != result.text
        self.shown = visible(result.text.replace("\\", "\\\\")) if self.escaped else result.text
        traits = {"description": "result", "value": self.shown, "rows": rows_for(self.shown)}
        self.text = parts.editor(w.Textarea, self.touch, "nbt-input", **traits)
        hint = f"The tool gave {len(result.text):,} characters. Edit the text to send that instead"
        hint += ", without the images." if result.images else "."
        hint += " Invisible characters and backslashes are written as escapes." if self.escaped else ""
        printed = html.fold("What it printed", html.pre(question.printed), open=True) if question.printed else ""
        self.stop.add_class("nbt-right")
        self.box = parts.box(
            self.head,
            self.text,
            parts.make(w.HTML, value=html.line("nbt-dim", hint) + html.images(result.images) + printed),
            parts.row(self.button("Send", self.send, "nbt-go"), self.stop),
            parts.row(self.button("Withhold", self.reject, "nbt-no"), self.reason),
            css="nbt-card",
        )

    def send(self) -> None:
        edited = self.text.value
        if self.escaped:
            edited = re.sub(r"\\[\\rbf]|(\\u[0-9a-f]{4})+", lambda match: json.loads(f'"{match[0]}"'), edited)
        self.decide(Approve() if self.text.value == self.shown else Respond(edited))
