"""The seam between a run and whoever is watching it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TextIO

from .._util.text import Json
from ..calls import Approve, CallRecord, Decision, Output, ToolCall, changed
from ..events import CallFinished, Event, Notice
from ..messages import Result
from ..tools.tool import Tool

if TYPE_CHECKING:
    from ..tools.schemas.schema import Problem


@dataclass(eq=False)
class Question:
    """A call to decide on or, with a `result`, a result to review."""

    call: ToolCall
    tool: Tool
    note: str = ""
    result: Result | None = None
    printed: str = ""  # for a review: what the tool printed, or its traceback
    answer: Decision | None = None
    answered_at: float = 0
    always: bool = False  # the answer also allows every later call to this tool in this chat
    by: Literal["person", "always"] = "person"  # "always" if it was answered unseen, by Always allow on another call
    draft: Json | None = None  # the arguments as the person has edited them so far
    wake: Callable[[], None] = lambda: None

    def decide(self, answer: Decision, always: bool = False, by: Literal["person", "always"] = "person") -> None:
        """The first answer stands, unless it is undone by setting `answer` to None."""
        if self.answer is None:
            self.answer = answer
            self.answered_at = time.monotonic()
            self.always = always
            self.by = by
            self.wake()

    @property
    def routine(self) -> bool:
        """Whether Approve all may answer it. A repeat, or a review, needs its own answer."""
        return self.answer is None and self.result is None and self.call.earlier is None

    @property
    def arguments(self) -> Json:
        """What would run if it were approved now."""
        return self.call.arguments if self.draft is None else self.draft

    def problems(self, arguments: Any) -> list[Problem]:
        """Why these edited arguments cannot be approved."""
        from ..tools.schemas.schema import InvalidArguments

        try:
            self.tool.schema.check(arguments)
            denied = self.tool.rule(ToolCall(self.call.id, self.call.name, deepcopy(arguments))) == "deny"
        except InvalidArguments as error:
            return error.problems
        except Exception as error:
            return [("", f"The tool's policy raised {error!r}.")]
        return [("", "The tool's policy denies these arguments.")] if denied else []


def approve_together(questions: Iterable[Question], always_allowed: Tool | None = None) -> None:
    """Approve all, or the rest of Always allow: each call with its edits, but none that needs its own answer."""
    for question in questions:
        if not question.routine:
            continue
        if always_allowed is None:
            question.decide(Approve(question.arguments))
        elif question.tool is always_allowed:
            edited = changed(question.call.arguments, question.arguments)
            question.decide(Approve(question.arguments), by="person" if edited else "always")


class UI:
    """Nobody is watching, as in a script with no terminal. Subclasses show the run, and can ask."""

    wants_deltas = False
    secrets: Sequence[str] = ()
    cannot_ask = "nobody is there to ask"  # empty when a person can be asked
    unattended = True  # whether NBTOOLS_UNATTENDED applies
    stopped = False  # the person pressed Stop. The answers that they have given stay on their questions
    unseen = False  # the page lost this run, so running its cell again with the same prompt draws it and carries on

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass

    @property
    def progress_file(self) -> TextIO:
        return sys.stderr

    def handle(self, event: Event) -> None:
        if isinstance(event, CallFinished):
            sys.stdout.write(event.call.printed)
            sys.stderr.write(event.call.traceback)
        elif isinstance(event, Notice):
            print(f"nbtools: {event.text}", file=sys.stderr)

    def output(self, call: CallRecord, output: Output) -> None:
        """A running tool printed or displayed something. This comes on the tool's thread."""

    def marker(self) -> Callable[[bool], None]:
        """A function that marks this run's transcript as in or out of the conversation. It outlives the run."""
        return lambda included: None

    @property
    def busy(self) -> bool:
        """Whether a click has arrived and is not yet acted on."""
        return False

    @cached_property
    def questions(self) -> list[Question]:
        """Those that are before the person, in order."""
        return []

    def show(self, question: Question) -> None:
        """Put a question before the person, or put it again. This does not wait."""
        if question not in self.questions:
            self.questions.append(question)

    def wait_for(self, question: Question) -> None:
        """The run now waits for this answer. A UI that must block to get it does so here."""

    def withdraw(self, question: Question) -> None:
        if question in self.questions:
            self.questions.remove(question)

    def poll(self, timeout: float) -> bool:
        """Take any clicks. While a question is open this may wait for one, and then returns True."""
        return False
