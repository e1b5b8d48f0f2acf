"""The questions about one reply's calls: which are before the person, and when an answer lapses."""

import math
import time
from collections.abc import Awaitable
from typing import TypeVar

from .._util.text import shorten, visible
from ..calls import Approve, Decider, Decision, Operation, Reject
from ..ui.base import Question
from .call_state import CallState
from .context import Context
from .run import Run

T = TypeVar("T")


class Questions:
    """A question stays with its call, so that the person's edits and answer outlive a stop."""

    def __init__(self, context: Context, run: Run) -> None:
        self._context, self._ui, self._run = context, context.ui, run
        self._shown: dict[CallState, Question] = {}
        self._failure = next((call for call in run.latest_calls if call.failed), None)
        row = run.origin.row
        self._label = "" if row is None else f"Row {visible(shorten(row, 80))}."

    def earlier_failure(self, call: CallState) -> str:
        """For the person: which call before this one was refused or failed. Always allow then lapses."""
        if self._failure is None or self._failure.index >= call.index:
            return ""
        outcome = "was rejected" if self._failure.status == "rejected" else "did not succeed"
        return f"Asking again: {shorten(self._failure.record.name, 100)}, before this call, {outcome}."

    def is_shown(self, call: CallState) -> bool:
        return call in self._shown

    def holds(self, call: CallState) -> bool:
        """Whether the person has this call before them, or has answered or edited it."""
        question = call.question
        return call in self._shown or bool(question and (question.answer or question.draft))

    def put(self, call: CallState, earlier: Operation | None, note: str) -> bool:
        """Make the call's question, and show it if it is the person's. False if it was shown already."""
        held, asked = call.question, call.as_call(earlier=earlier)
        if not (held and held.call == asked and held.tool is call.tool and call.source == call.tool.fingerprint):
            self.forget(call)
            call.question = Question(asked, call.tool, " ".join(filter(None, (self._label, note))))
            call.question.draft = held.draft if held else None
            call.source = call.tool.fingerprint
        is_new = call not in self._shown
        if self._context.deciders.person_approves:
            self._show(call)
        return is_new

    def forget(self, call: CallState) -> None:
        self._withdraw(call)
        call.question = None

    async def approval(self, call: CallState) -> tuple[Decision, Decider]:
        assert call.question
        answer = await self._timed(call, self._context.deciders.approval(call.question))
        if call.question.always:
            self._context.memory.grants.add(call.tool)
        return answer

    async def review(self, call: CallState) -> Decision:
        assert call.unreviewed
        outcome, result = call.unreviewed
        self._withdraw(call)
        printed = outcome.printed + outcome.traceback
        call.question = call.question or Question(call.as_call(), call.tool, self._label, result, printed)
        if self._context.deciders.person_reviews:
            self._show(call)
        try:
            return await self._timed(call, self._context.deciders.review(call.question))
        finally:
            self._withdraw(call)

    async def _timed(self, call: CallState, answer: Awaitable[T]) -> T:
        if call not in self._shown:
            return await answer
        start = time.perf_counter()
        self._context.journal.flush()  # the wait may be long, and end in a restart
        try:
            return await answer
        finally:
            call.waited(time.perf_counter() - start)

    def started(self, call: CallState) -> None:
        """It is too late to take its approval back."""
        self._withdraw(call)

    async def after(self, call: CallState) -> None:
        """Take the clicks made while a call ran. If it was refused or failed, later approvals may lapse."""
        self._withdraw(call)
        if self._shown:
            self._ui.poll(0)
            await self._context.driver.until(lambda: not self._ui.busy)
        if call.failed:
            self._lapse(call)
        call.question = None
        self._context.deciders.raise_if_stopped()

    def _lapse(self, failed: CallState) -> None:
        """Later calls may depend on this one, so an approval holds only if its giver knew of the failure."""
        if self._failure is None or failed.index < self._failure.index:
            self._failure = failed
        own = failed.question
        known_at = own.answered_at if own and isinstance(own.answer, Reject) else math.inf
        for call in self._run.latest_calls[failed.index + 1 :] if self._shown else ():
            question = call.question if call.status == "pending" else None
            if question and isinstance(question.answer, Approve) and question.answered_at < known_at:
                question.answer, question.always, question.by = None, False, "person"
                question.note = self.earlier_failure(call)
                if call in self._shown:
                    self._ui.show(question)

    def close(self) -> None:
        for call in self._run.latest_calls if self._shown else ():
            if call.status == "interrupted":
                self._lapse(call)
        for call in list(self._shown):
            self._withdraw(call)

    def _show(self, call: CallState) -> None:
        assert call.question
        if call not in self._shown:
            self._shown[call] = call.question
            self._ui.show(call.question)

    def _withdraw(self, call: CallState) -> None:
        if question := self._shown.pop(call, None):
            self._ui.withdraw(question)
