"""The run as plain text, and its questions at a prompt."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import indent

from .._util.interrupts import interruptible
from .._util.text import Json, count, dumps, parse, pretty, shorten, visible
from ..calls import Approve, Reject, Respond
from ..events import CallFinished, Event, Notice, Replied, Retrying, RunStarted, TextDelta, UsageCounted
from ..tools.results import CUT
from ..usage.rows import Total, Usage
from .base import UI, Question, Stop
from .labels import ENDINGS, call_line, heading, typed_answer

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # these could rewrite what the terminal shows


class Terminal(UI):
    wants_deltas = True

    def __init__(self, person: bool, transcript: bool) -> None:
        self.cannot_ask, self.unattended = "" if person else self.cannot_ask, not person
        self._transcript = self.wants_deltas = transcript
        self._questions: list[Question] = []
        self._usage: list[Usage] = []
        self._streamed = False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._usage:
            self._say(f"[{Total.of(self._usage)}]")

    def _say(self, text: str, end: str = "\n") -> None:
        if end and self._streamed:
            text, self._streamed = f"\n{text}", False
        text = _CONTROL.sub(lambda match: visible(match[0]), text.replace("\r\n", "\n"))
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)

    def handle(self, event: Event) -> None:
        match event:
            case Notice(text):
                self._say(f"[{text}]")
            case _ if not self._transcript:
                super().handle(event)
            case RunStarted():
                self._usage += event.usage
                self._say(f"[{heading(event)}]")
            case TextDelta(text):
                self._say(text, end="")
                self._streamed = True
            case Replied(message):
                lines = [message.text] * (not self._streamed) + [typed_answer(message)]
                if ending := ENDINGS.get(message.finish_reason):
                    lines.append(f"[{ending}]")
                if text := "\n".join(filter(None, lines)):
                    self._say(text)
                elif self._streamed:
                    self._streamed = False
                    print()
            case Retrying(reason, wait):
                withdrawn = " The text above is withdrawn." * self._streamed
                self._say(f"[{reason} Trying again in {wait:.1f} s.{withdrawn}]")
            case CallFinished(record):
                sent = record.sent.text if record.sent else ""
                details = (record.printed, record.traceback or shorten(sent, 500), "(cut)" * (CUT in sent))
                self._say(f"> {call_line(record)}")
                self._say(indent("\n".join(part.rstrip() for part in details if part), "    "))
            case UsageCounted(usage):
                self._usage.append(usage)

    def show(self, question: Question) -> None:
        if question not in self._questions:
            self._questions.append(question)

    def withdraw(self, question: Question) -> None:
        self._questions = [held for held in self._questions if held is not question]

    def wait_for(self, question: Question) -> None:
        if question.answer:
            return
        others = [q for q in self._questions if q.routine and q is not question] if question.routine else []
        arguments = question.call.arguments
        with self.showing(question):
            for other in others:
                self._say(f"Then {describe(other)}")
            try:
                while question.answer is None:
                    if question.result:
                        self._review(question)
                    else:
                        arguments = self._approve(question, arguments, others)
            except EOFError:
                question.decide(Stop())

    @contextmanager
    def showing(self, question: Question) -> Iterator[None]:
        self._say(describe(question))
        yield

    def _approve(self, question: Question, arguments: Json, others: list[Question]) -> Json:
        earlier = question.call.earlier
        menu = {"y": "approve", "a": "always allow"} if not earlier else {"again": "run again"}
        menu = {"y": "reuse result"} | menu if earlier and earlier.result else menu
        menu |= {"all": "approve all"} if others else {}
        menu |= {"e": "edit", "n": "reject", "r": "answer in its place", "v": "view source", "s": "stop"}
        match choice := self._choose(menu):
            case "y" | "a" | "again" | "all":
                question.decide(Approve(arguments, again=choice == "again"), always=choice == "a")
                for other in others:
                    if choice == "all" or (choice == "a" and other.tool is question.tool):
                        other.decide(Approve())
            case "e":
                return self._edit(question, arguments)
            case "n":
                question.decide(Reject(_input("Reason (optional): ").strip()))
            case "r":
                question.decide(Respond(_input("Your answer: ")))
            case "v":
                self._say(visible(question.tool.source))
            case "s":
                question.decide(Stop())
        return arguments

    def _edit(self, question: Question, arguments: Json) -> Json:
        text = _input('name=value, or all the arguments as {"JSON": ...}: ').strip()
        name, _, value = (part.strip() for part in text.partition("="))
        try:
            if "=" not in text and not text.startswith("{"):
                raise ValueError("Write the argument's name, then =, then its value.")
            edited = parse(text) if text.startswith("{") else arguments | {name: _typed(question, name, value)}
            problems = question.problems(edited)
        except ValueError as error:
            problems = [("", str(error))]
        for name, problem in problems:
            self._say(f"Not changed. {name} {problem}")
        if problems:
            return arguments
        self._say(visible(f"Before: {dumps(question.call.arguments)}\nAfter:  {dumps(edited)}"))
        return dict(edited)

    def _review(self, question: Question) -> None:
        match self._choose({"y": "send", "e": "send other text", "n": "withhold", "s": "stop"}):
            case "y":
                question.decide(Approve())
            case "e":
                question.decide(Respond(_input("Text to send: ")))
            case "n":
                question.decide(Reject(_input("Reason (optional): ").strip()))
            case "s":
                question.decide(Stop())

    def _choose(self, menu: dict[str, str]) -> str:
        """A key or its whole label. Anything else, an empty line too, decides nothing."""
        typed = _input(", ".join(f"[{key}] {label}" for key, label in menu.items()) + ": ").strip().lower()
        typed = {"yes": "y", "no": "n"}.get(typed, typed)
        if not (choice := next((key for key, label in menu.items() if typed in (key, label)), "")):
            self._say(f"Type one of: {', '.join(menu)}.")
        return choice


def _input(prompt: str) -> str:
    with interruptible():
        return input(prompt)


def describe(question: Question) -> str:
    call, result = question.call, question.result
    if result:
        images = f"\n(and {count(len(result.images), 'image')})" if result.images else ""
        lines = [f"Review what {call.name} gave, before it is sent:", question.printed, result.text + images]
    else:
        lines = [f"{call.name} wants to run with {pretty(call.arguments)}", str(call.earlier or "")]
    return visible("\n".join(filter(None, [question.note, *lines])))


def _typed(question: Question, name: str, text: str) -> object:
    """Text for an argument that takes text, and JSON for any other."""
    schema = question.tool.definition["parameters"]["properties"].get(name, {})
    if schema.get("type") == "string" and not text.startswith('"'):
        return text
    try:
        return parse(text)
    except ValueError:
        return text
