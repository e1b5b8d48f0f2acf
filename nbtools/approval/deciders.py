"""Who answers a question: an approver or a reviewer, the person, or NBTOOLS_UNATTENDED."""

import inspect
import os
from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import Any, Protocol, TypeVar

from .._util.interrupts import interruptible
from ..calls import Approve, Decider, Decision, Reject
from ..errors import ApprovalRequired, SettingError, Stopped, resume_command
from ..settings import Settings
from ..ui.base import UI, Question

T = TypeVar("T")


class Waiter(Protocol):
    """How a run waits. The engine's drivers provide it."""

    def wake(self) -> None: ...

    async def until(self, ready: Callable[[], object]) -> None: ...

    async def resolve(self, awaitable: Awaitable[T]) -> T: ...


class Deciders:
    """Puts each question to the first who can answer it."""

    def __init__(self, settings: Settings, ui: UI, waiter: Waiter) -> None:
        self._approver, self._reviewer = settings.approver, settings.reviewer
        self._ui, self._waiter = ui, waiter

    @property
    def person_approves(self) -> bool:
        return not (self._approver or self._ui.cannot_ask)

    @property
    def person_reviews(self) -> bool:
        return not (self._reviewer or self._ui.cannot_ask)

    async def approval(self, question: Question) -> tuple[Decision, Decider]:
        """A question for the person must already be shown."""
        if question.answer or self.person_approves:
            return await self._from_person(question), question.by
        if not self._approver:
            return self._unattended(question), "unattended"
        call = deepcopy(question.call)
        decision = await self._from_function(self._approver, call)
        if isinstance(decision, Approve) and decision.arguments is None:
            # An approver that changed the call in place, and approved, has allowed what it then held.
            decision = Approve(call.arguments, decision.again, decision.reuse)
        return decision, "approver"

    async def review(self, question: Question) -> Decision:
        if self._reviewer:
            return await self._from_function(self._reviewer, question.call, question.result)
        self.require_reviewer(question.tool.name)
        return await self._from_person(question)

    def require_reviewer(self, name: str) -> None:
        if self._ui.cannot_ask and not self._reviewer:
            raise ApprovalRequired(
                f"The result of {name} needs a review, and {self._ui.cannot_ask}. "
                "Give the chat a reviewer, then resume."
            )

    def raise_if_stopped(self) -> None:
        if self._ui.stopped:
            raise Stopped(f"You stopped the run. To carry on, use {resume_command()}.")

    async def _from_person(self, question: Question) -> Decision:
        ui = self._ui
        question.wake = self._waiter.wake
        if question.answer is None and not ui.stopped:
            ui.wait_for(question)
            await self._waiter.until(lambda: question.answer or ui.stopped or ui.cannot_ask)
        self.raise_if_stopped()
        if question.answer is None:
            raise ApprovalRequired(f"{question.tool.name} needs a decision, and {ui.cannot_ask}.")
        return question.answer

    async def _from_function(self, decider: Callable[..., Any], *arguments: object) -> Decision:
        with interruptible():
            decision = decider(*arguments)
        if inspect.isawaitable(decision):
            decision = await self._waiter.resolve(decision)
        if not isinstance(decision, Decision):
            raise SettingError(
                f"An approver or reviewer must return Approve(), Reject() or Respond(...), not {decision!r}."
            )
        return decision

    def _unattended(self, question: Question) -> Decision:
        tool, earlier = question.tool, question.call.earlier
        applies = self._ui.unattended and not tool.runs_code
        choice = os.environ.get("NBTOOLS_UNATTENDED", "").strip().lower() if applies else ""
        if choice in ("approve", "reject"):
            return Approve() if choice == "approve" else Reject("nobody was there to approve it")
        ways = ["Give the chat an approver"]
        if not (earlier or tool.runs_code or question.note):
            ways.append('give the tool approve="auto"')
        if applies:
            ways.append("set NBTOOLS_UNATTENDED to approve or reject" + (f" (it is {choice!r})" if choice else ""))
        sentences = [f"{tool.name} needs approval, and {self._ui.cannot_ask}.", question.note, str(earlier or "")]
        raise ApprovalRequired(" ".join([*filter(None, sentences), f"{', or '.join(ways)}."]))
