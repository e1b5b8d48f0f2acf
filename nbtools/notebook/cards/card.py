"""One question as a card: a call to approve, or a result to review."""

import json
import re
from collections.abc import Callable
from typing import Any, Protocol

import ipywidgets as w

from ..._util.text import Json, shorten, visible
from ...calls import Approve, Decision, Reject, Respond, changed
from ...ui import labels
from ...ui.base import Question
from ..transcript import html
from ..transcript.blocks import arguments
from .form import Form, size_note, text_area
from .parts import Parts

_ALWAYS = "Approve, and stop asking until the tool is redefined or the kernel restarts."


class Holder(Protocol):
    """What a card needs of the deck that it lies in."""

    def stop(self) -> None: ...
    def after_edits(self, action: Callable[[], object]) -> None: ...
    def always_allow(self, question: Question) -> None: ...
    def undo(self, question: Question) -> None: ...


class Card:
    """Fills a `box`, and folds up once its question has an answer.

    The script finds buttons by class: Shift+Enter presses `nbt-default`, and a card without one ignores that key.
    """

    def __init__(self, question: Question, holder: Holder, parts: Parts, box: Any) -> None:
        self.question = question
        self.parts = parts
        self.box = box
        self.touched = False
        self._holder = holder
        self._mask = parts.mask
        self._undo: Any = None
        self._shown: tuple[Decision | None, str] | None = None
        self._head = parts.make(w.HTML, "nbt-heading")
        self._stop = parts.button("Stop", holder.stop, "nbt-quiet", "End the run. It can be resumed.")
        self._reason = parts.editor(
            w.Text, self._touch, "nbt-reason", description="Reason", placeholder="Reason for the model (optional)"
        )
        self._reason.on_msg(self._enter_in_reason)

    def refresh(self) -> bool:
        """Follow the question, and say whether the card changed."""
        question = self.question
        if self._shown and self._shown[0] is question.answer and self._shown[1] == question.note:
            return False
        self._shown = (question.answer, question.note)
        self._head.value = self._folded_heading() if question.answer else self._open_heading()
        if question.answer and self._undo is None:
            self._undo = self.parts.button("Undo", lambda: self._holder.undo(question), "nbt-quiet nbt-undo")
            self.box.children += (self._undo,)
        return True

    def classes(self, awaited: bool) -> tuple[str, ...]:
        if answer := self.question.answer:
            return ("nbt-card", "nbt-folded", "nbt-approved" if isinstance(answer, Approve) else "nbt-declined")
        return ("nbt-card", "nbt-open", "nbt-awaited") if awaited else ("nbt-card", "nbt-open")

    def _title(self, words: str, given: Json | None = None) -> str:
        signature = "" if given is None else html.text(labels.signature(self._mask.hide(given)))
        call = f"<code><b>{html.text(self.question.call.name)}</b>{signature}</code>"
        return f'<div class="nbt-title" data-card="{self._head.model_id}">{call} <span>{words}</span></div>'

    def _open_heading(self) -> str:
        raise NotImplementedError

    def _folded_heading(self) -> str:
        raise NotImplementedError

    def _touch(self) -> None:
        self.touched = True

    def _when_open(self, action: Callable[[], object]) -> None:
        self._holder.after_edits(lambda: self.question.answer or action())

    def _button(self, label: str, action: Callable[[], object], css: str = "", tip: str = "") -> Any:
        return self.parts.button(label, lambda: self._when_open(action), css, tip)

    def _enter_in_reason(self, widget: Any, content: Json, buffers: object) -> None:
        if content.get("event") == "submit":
            self._touch()  # The key arrives before the text does.
            self._when_open(self._reject)

    def _reject(self) -> None:
        self.question.decide(Reject(self._mask.restore(self._reason.value).strip()))


class CallCard(Card):
    """A call that waits for a decision."""

    def __init__(self, question: Question, holder: Holder, parts: Parts, box: Any) -> None:
        super().__init__(question, holder, parts, box)
        self._form = Form(parts, question, self._edited)
        self._status = parts.make(w.HTML, "nbt-status")
        self._answer: Any = None
        self._switch = self._button("Edit as JSON", self._switch_view, "nbt-quiet nbt-right")
        box.children = (
            self._head,
            self._form.box,
            *self._ways_to_allow(),
            self._switch,
            self._button("Answer instead", self._offer_answer, "nbt-quiet", "Answer in the tool's place."),
            self._stop,
            self._button("Reject", self._reject, "nbt-no"),
            self._reason,
            self._status,  # It grows, so it is below the buttons, which must not move in the middle of a click.
        )
        self._check()

    def _ways_to_allow(self) -> list[Any]:
        earlier = self.question.call.earlier
        if earlier is None:
            approve = self._button("Approve", self._approve, "nbt-go nbt-default", "Shift+Enter")
            always = [] if self.question.tool.runs_code else [self._button("Always allow", self._always, tip=_ALWAYS)]
            return [approve, *always]
        css = "" if earlier.doubt else "nbt-go nbt-default"
        reuse = [self._button("Reuse result", lambda: self._approve(reuse=True), css)] if earlier.result else []
        return [*reuse, self._button("Run" if earlier.doubt else "Run again", lambda: self._approve(again=True))]

    def _open_heading(self) -> str:
        question = self.question
        about = html.line("nbt-dim", shorten(question.tool.description.partition("\n\n")[0], 300))
        notes = [html.line("nbt-warn", note) for note in (question.note, str(question.call.earlier or ""))]
        code = self._mask.hide(question.tool.source)
        source = "" if question.tool.runs_code else html.fold("Source", html.code(code, "python"))
        return self._title("wants to run") + about + source + "".join(notes) + self._earlier_call()

    def _earlier_call(self) -> str:
        earlier = self.question.call.earlier
        if earlier is None:
            return ""
        result = html.fold("Earlier result", html.result(earlier.result)) if earlier.result else ""
        if not earlier.doubt:
            return result
        if earlier.arguments is None:
            return html.line("nbt-dim", "The journal does not hold that call's arguments.") + result
        before = self._mask.hide(earlier.arguments)
        differences = html.changes(before, self._mask.hide(self.question.call.arguments))
        words = "From that call (−) to this one (+):" if differences else "That call had the same arguments."
        whole = html.fold("The earlier call", arguments(before))
        return html.line("nbt-dim", words) + differences + whole + result

    def _folded_heading(self) -> str:
        match self.question.answer:
            case Approve(reuse=True):
                words = "will reuse its result"
            case Approve():
                words = "always allowed" if self.question.always or self.question.by == "always" else "approved"
            case Respond():
                words = "answered by hand"
            case _:
                words = "rejected"
        return self._title(words, self.question.arguments)

    def _edited(self) -> None:
        self._touch()
        self._check()

    def _check(self) -> None:
        """Find out whether the arguments can be approved as the card shows them. If so, they are the draft."""
        question = self.question
        proposed = question.call.arguments
        shown, problems = self._form.read()
        edited = self._mask.restore(shown)
        if not problems and changed(proposed, edited):
            problems = [(self._mask.hide(name), self._mask.hide(text)) for name, text in question.problems(edited)]
        general = self._form.explain(problems)
        if problems:
            said = "".join(html.line("nbt-bad", text) for text in ["This cannot be approved yet.", *general])
        else:
            question.draft = edited if changed(proposed, edited) else None
            said = html.changes(self._mask.hide(proposed), shown)
        self._status.value = said
        self._valid = not problems

    def may_go_with_others(self) -> bool:
        """A typed reason or answer shows that the person means something else for this call, as does a bad edit."""
        typed = self._reason.value + (self._answer.value if self._answer else "")
        return self._valid and not typed.strip()

    def _approve(self, again: bool = False, reuse: bool = False, always: bool = False) -> None:
        if self._valid:
            self.question.decide(Approve(self.question.arguments, again=again, reuse=reuse), always=always)

    def _always(self) -> None:
        self._approve(always=True)
        if self.question.answer:
            self._holder.always_allow(self.question)

    def _switch_view(self) -> None:
        self._form.switch()
        self._switch.description = "Edit as form" if self._form.as_json else "Edit as JSON"
        self._check()

    def _offer_answer(self) -> None:
        if self._answer is None:
            traits = {"description": "Your answer", "placeholder": "The result to give the model", "rows": 3}
            self._answer = self.parts.editor(w.Textarea, self._touch, "nbt-answer", **traits)
            self.box.children += (self._answer, self._button("Send answer", self._send_answer, "nbt-go nbt-send"))

    def _send_answer(self) -> None:
        self.question.decide(Respond(self._mask.restore(self._answer.value)))


class ReviewCard(Card):
    """A result that waits to be sent, edited or withheld."""

    def __init__(self, question: Question, holder: Holder, parts: Parts, box: Any) -> None:
        super().__init__(question, holder, parts, box)
        assert question.result
        result = question.result
        self._escaped = visible(result.text) != result.text
        self._original = visible(result.text.replace("\\", "\\\\")) if self._escaped else result.text
        text = self._mask.hide(question.draft["result"]) if question.draft else self._original
        self._text = text_area(parts, "result", text, self._edited)
        without = ", without the images" if result.images else ""
        hints = [f"The tool gave {len(result.text):,} characters. Edit the text to send that instead{without}."]
        if self._escaped:
            hints.append("Invisible characters and backslashes are written as escapes.")
        about = html.line("nbt-dim", " ".join([*hints, size_note(self._original)])) + html.images(result.images)
        if question.printed:
            about += html.fold("What it printed", html.pre(question.printed), open=True)
        self._stop.add_class("nbt-right")
        box.children = (
            self._head,
            parts.box(self._text, parts.make(w.HTML, "nbt-hint", value=about), css="nbt-form"),
            self._button("Send", self._send, "nbt-go nbt-default", "Shift+Enter"),
            self._stop,
            self._button("Withhold", self._reject, "nbt-no"),
            self._reason,
        )

    def _open_heading(self) -> str:
        title = self._title("ran. Its result is not sent yet.", self.question.call.arguments)
        return title + html.line("nbt-warn", self.question.note)

    def _folded_heading(self) -> str:
        words = {Approve: "result released", Respond: "result edited", Reject: "result withheld"}
        return self._title(words[type(self.question.answer)], self.question.call.arguments)

    def _edited(self) -> None:
        self._touch()
        self.question.draft = {"result": self._mask.restore(self._text.value)}

    def _send(self) -> None:
        edited = self._mask.restore(self._text.value)
        if self._escaped:
            edited = re.sub(r"\\[\\rbf]|(\\u[0-9a-f]{4})+", lambda match: json.loads(f'"{match[0]}"'), edited)
        self.question.decide(Approve() if self._text.value == self._original else Respond(edited))
