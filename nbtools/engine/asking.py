"""Who decides: an approver or reviewer, the person, or NBTOOLS_UNATTENDED."""

import inspect
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._util.interrupts import interruptible
from .._util.text import shorten
from ..calls import Approve, Decider, Decision, Operation, Reject
from ..errors import ApprovalRequired, SettingError, Stopped, StorageError
from ..messages import Result
from ..ui.base import Question, Stop
from .context import Context, Step
from .run import Run

STOPPED = "You stopped the run. To carry on, use %chat resume, or chat.resume()."


class Asker:
    """Gets the decisions for the calls of one reply."""

    def __init__(self, context: Context, run: Run, steps: Sequence[Step]) -> None:
        self.context, self.run, self.steps, self.ui = context, run, steps, context.ui
        self._setback, self._posed = "", False

    def setback(self, step: Step) -> str:
        """For the person: which earlier call of this reply was refused or failed. Always allow then lapses."""
        if self._setback or self.ui.cannot_ask:
            return self._setback
        invalid = (record.name for record in self.run.latest[: step.index] if record.status == "invalid")
        return next((f"Asking again: {shorten(name, 100)}, before this call, did not succeed." for name in invalid), "")

    async def approval(self, step: Step, earlier: Operation | None, note: str) -> tuple[Decision, Decider]:
        if approver := self.context.settings.approver:
            decision = await self._from(approver, call := step.call(earlier=earlier))
            # An approver that changed the call in place, and approved, has allowed what it then held.
            if isinstance(decision, Approve) and decision.arguments is None:
                decision = Approve(call.arguments, decision.again)
            return decision, "approver"
        if self.ui.cannot_ask:
            return self._unattended(step, earlier), "unattended"
        if step.question is None or step.question.call != step.call(earlier=earlier):
            self._pose(step, earlier, note)
            self._pose_later(step)
        assert step.question
        return await self._answer(step, step.question), "person"

    async def review(self, step: Step, result: Result, printed: str) -> Decision:
        if reviewer := self.context.settings.reviewer:
            return await self._from(reviewer, step.call(), result)
        self.need_reviewer(step)
        question = Question(step.call(), step.tool, self.run.label, result, printed)
        self.ui.show(question)
        try:
            return await self._answer(step, question)
        finally:
            self.ui.withdraw(question)

    def need_reviewer(self, step: Step) -> None:
        if self.ui.cannot_ask and not self.context.settings.reviewer:
            raise ApprovalRequired(
                f"The result of {step.tool.name} needs a review, and {self.ui.cannot_ask}. "
                "Give the chat a reviewer, then resume."
            )

    async def after(self, step: Step) -> None:
        """Take the clicks made while a call ran. If it was refused or failed, approvals given unknowingly lapse."""
        if question := step.question:
            self.ui.withdraw(question)
        later = (other for other in self.steps if other.index > step.index and other.record.status == "pending")
        asked = [other.question for other in later if other.question] if self._posed else []
        if asked:
            self.ui.poll(0)
            await self.context.runner.until(lambda: not self.ui.busy)
        if self.ui.stopped or any(isinstance(one.answer, Stop) for one in asked):
            raise Stopped(STOPPED)
        if self.ui.cannot_ask or not (step.failed or step.record.status in ("rejected", "denied", "invalid", "error")):
            return
        known = question.answered_at if question and isinstance(question.answer, Reject) else math.inf
        outcome = "was rejected" if step.record.status == "rejected" else "did not succeed"
        self._setback = f"Asking again: {step.tool.name}, before this call, {outcome}."
        for one in asked:
            if isinstance(one.answer, Approve) and one.answered_at < known:
                one.answer, one.note = None, self._setback
                self.ui.show(one)

    def close(self) -> None:
        for step in self.steps:
            if step.question:
                self.ui.withdraw(step.question)

    def _pose(self, step: Step, earlier: Operation | None, note: str) -> None:
        if step.question:
            self.ui.withdraw(step.question)
        lapsed = self.setback(step) if step.tool.always_allowed else ""
        note = " ".join(filter(None, (self.run.label, note or lapsed)))
        self._posed = True
        step.question = Question(step.call(earlier=earlier), step.tool, note)
        self.ui.show(step.question)

    def _pose_later(self, current: Step) -> None:
        """Show the reply's other calls too. This is a preview: each is judged afresh when its turn comes."""
        for step in self.steps:
            if step.index <= current.index or step.question or step.recorded:
                continue
            rule = step.tool.rule(step.call())
            if rule == "ask" and (not step.tool.always_allowed or self.setback(step)):
                with suppress(StorageError):
                    self._pose(step, self.context.journal.earlier(step.tool, step.call()), "")

    async def _answer(self, step: Step, question: Question) -> Decision:
        start = time.perf_counter()
        question.wake = self.context.runner.wake
        self.context.journal.flush()
        try:
            self.ui.wait_for(question)
            await self.context.runner.until(lambda: question.answer or self.ui.cannot_ask or self.ui.stopped)
        finally:
            step.record.wait_s = (step.record.wait_s or 0) + time.perf_counter() - start
        if self.ui.stopped:
            raise Stopped(STOPPED)
        if question.answer is None:
            raise ApprovalRequired(f"{step.tool.name} needs a decision, and {self.ui.cannot_ask}.")
        if isinstance(question.answer, Stop):
            raise Stopped(STOPPED)
        return question.answer

    async def _from(self, decider: Any, *arguments: object) -> Decision:
        with interruptible():
            decision = decider(*arguments)
        if inspect.isawaitable(decision):
            decision = await self.context.runner.resolve(decision)
        if not isinstance(decision, Decision):
            raise SettingError(
                f"An approver or reviewer must return Approve(), Reject() or Respond(...), not {decision!r}."
            )
        return decision

    def _unattended(self, step: Step, earlier: Operation | None) -> Decision:
        choice = os.environ.get("NBTOOLS_UNATTENDED", "").strip().lower() if self.ui.unattended else ""
        if choice in ("approve", "reject"):
            return Approve() if choice == "approve" else Reject("nobody was there to approve it")
        ways = "Give the chat an approver" + ("" if earlier else ', or the tool approve="auto"')
        if self.ui.unattended:
            ways += ", or set NBTOOLS_UNATTENDED to approve or reject" + (f" (it is {choice!r})" if choice else "")
        raise ApprovalRequired(
            f"{step.tool.name} needs approval, and {self.ui.cannot_ask}. {f'{earlier} ' if earlier else ''}{ways}."
        )
