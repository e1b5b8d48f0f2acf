"""One call's way from the model's proposal to its result. Nothing else assigns a status."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

from .._util.text import Json, canonical, dumps, parse, redact, shorten
from ..approval.bound_values import BoundValues
from ..calls import CallRecord, Decider, Decision, Operation, Status, ToolCall, changed
from ..messages import Result
from ..storage.codec import is_plain_json
from ..storage.replay import RecordedCall, Review
from ..tools.results.cutting import CUT
from ..tools.running.invoke import Outcome
from ..tools.tool import Tool
from ..ui.base import Question

NOT_STARTED = Result("Not run: the run stopped before this call started.", is_error=True)
INTERRUPTED = Result("Interrupted: the tool was stopped while it ran, and may have partly acted.", is_error=True)
UNREVIEWED = Result("Withheld: the tool ran, but its result was not released.")

_NOT_RUN: set[Status] = {"invalid", "denied", "rejected", "answered", "reused", "replayed", "skipped", "error"}
_NEXT: dict[Status, set[Status]] = {
    "pending": {"running", *_NOT_RUN},
    "running": {"ok", "error", "withheld", "interrupted", "pending"},
    "withheld": {"ok", "error", "withheld", "replaced"},  # by its review
}


class CallState:
    """Owns a call's arguments, decision, status and result. `record` is a snapshot, which each transition replaces."""

    tool: Tool  # this and the next three are set by `check`
    suggested: Json  # the model's arguments, with any slips mended
    arguments: Json  # those that will run, after any edit
    values: Json  # the same, as the Python values that the function gets

    def __init__(self, record: CallRecord, index: int = 0, problem: str = "") -> None:
        self._record = record
        self.index = index  # among the calls of its reply
        self.problem = problem  # why the model's arguments could not be read
        self.question: Question | None = None  # kept through a stop, with the person's edits and answer
        self.source = ""  # the fingerprint of its tool when that question was put
        self.given: Decision | None = None  # by `resume(decisions=...)`
        self.operation: Operation | None = None  # the journal's entry, while a `once` tool runs
        self.unreviewed: tuple[Outcome, Result] | None = None  # in memory alone, until its review ends
        self.review: Review = "none"
        self.binding: BoundValues | None = None  # what its function was bound to when its turn came, if that matters
        self._raised = False
        self._secrets: Sequence[str] = ()

    @classmethod
    def restored(cls, record: CallRecord) -> Self:
        """From a saved chat, where a call that was running can only have been cut short."""
        return cls(replace(record, status="interrupted") if record.status == "running" else record)

    @property
    def record(self) -> CallRecord:
        return self._record

    @property
    def status(self) -> Status:
        return self._record.status

    @property
    def result(self) -> Result:
        """What the model would be told now. There is always an answer, so a conversation is valid at any moment."""
        if self.status == "running":
            return self.noted(INTERRUPTED)
        return self._record.sent or NOT_STARTED

    @property
    def failed(self) -> bool:
        return self._raised or self.status in ("rejected", "denied", "invalid", "error", "interrupted")

    @property
    def edited(self) -> bool:
        return self.arguments is not self.suggested and canonical(self.arguments) != canonical(self.suggested)

    @property
    def bound_values(self) -> BoundValues:
        """As they were when its turn came, or as they are now if it has not."""
        return self.binding or BoundValues(self.tool.function)

    def as_call(self, **more: Any) -> ToolCall:
        """A copy for the user's code, which cannot change what runs by changing it."""
        return ToolCall(self._record.id, self._record.name, deepcopy(self.arguments), **more)

    def noted(self, result: Result, *notes: str) -> Result:
        """The result, led by what the model must know to read it rightly."""
        if self.edited:
            notes = (redact(self._edit_in_words(), self._secrets), *notes)
        lead = "".join(f"[Note: {note}]\n" for note in notes)
        return replace(result, text=lead + result.text) if lead else result

    def _edit_in_words(self) -> str:
        if len(whole := dumps(self.arguments)) <= 1000:
            return f"a person changed the arguments to {whole}"
        names = changed(self.suggested, self.arguments)  # the rest would be paid for again and again
        edits = (f"{n} to {dumps(self.arguments[n])}" if n in self.arguments else f"{n} to be left out" for n in names)
        return f"a person changed the arguments, and only these: {', '.join(edits)}"

    def _move(self, status: Status, **changes: Any) -> None:
        assert status in _NEXT.get(self.status, ()), f"a call cannot go from {self.status} to {status}"
        self._record = replace(self._record, status=status, **changes)

    def _end(self, status: Status, sent: Result, **changes: Any) -> None:
        changes.setdefault("result", sent.text)
        self._move(status, sent=sent, **changes)

    # While it is pending.

    def check(self, tool: Tool, text: str) -> None:
        """Take the model's arguments, or raise a ValueError that says what is wrong with them."""
        arguments = tool.schema.mend(parse(text))
        self.values = tool.schema.check(arguments)
        self.tool, self.binding = tool, None
        self.suggested = self.arguments = arguments

    def edit(self, arguments: Json, secrets: Sequence[str]) -> None:
        """Take someone's arguments in place of the model's, or raise a ValueError or a TypeError."""
        self.values = self.tool.schema.check(arguments)
        self.arguments = parse(dumps(arguments))
        self._secrets = secrets

    def allow(self, by: Decider) -> None:
        decision: Any = "edited" if self.edited else "approved"
        self._record = replace(self._record, decision=decision, decided_by=by, arguments=deepcopy(self.arguments))

    def accept_own_changes(self) -> None:
        """What changed in its function's objects while it was decided or ran is this call's own doing."""
        if self.binding:
            self.binding.accept_changes()

    def waited(self, seconds: float) -> None:
        self._record = replace(self._record, wait_s=(self._record.wait_s or 0) + seconds)

    # To an end, without running.

    def refuse(self, why: str, by: Decider | None = None) -> None:
        self._end("invalid", Result(why, is_error=True), decided_by=by)

    def deny(self) -> None:
        text = "Denied: the tool's policy does not allow this call, so the tool did not run."
        self._end("denied", self.noted(Result(text, is_error=True)), decision="denied", decided_by="policy")

    def reject(self, reason: str, by: Decider) -> None:
        who = "this call was declined" if by == "unattended" else "a person declined this call"
        text = f"Rejected: {who}, so the tool did not run.{_because(reason)}"
        self._end("rejected", Result(text, is_error=True), decision="rejected", decided_by=by)

    def answer(self, value: Any, rendered: Result, by: Decider) -> None:
        sent = self.noted(rendered, "the tool did not run. A person answered in its place")
        self._end("answered", sent, result=value, decision="responded", decided_by=by)

    def reuse(self, earlier: Operation) -> None:
        assert earlier.result
        which = "the same call"
        if earlier.doubt:
            which = f"a call with {shorten(dumps(earlier.arguments), 1000)}" if earlier.arguments else "a call like it"
        note = f"not run again. This is the earlier result of {which}, from {earlier.started:%Y-%m-%d %H:%M:%S} UTC"
        self._end("reused", self.noted(earlier.result, note))

    def replay(self, entry: RecordedCall) -> None:
        status: Status
        if entry.decision == "rejected":
            status, decision = "rejected", "rejected"
        elif entry.decision == "responded":
            status, decision = "answered", "responded"
        else:
            unchanged = canonical(entry.arguments) == canonical(self.suggested)
            status, decision = "replayed", "approved" if unchanged else "edited"
        self._end(status, entry.result, decision=decision, decided_by="replay", arguments=entry.arguments)

    def lack_journal(self) -> None:
        text = "Not run: this tool needs a journal to guard against repeats, and none can be written."
        self._end("error", Result(text, is_error=True), decision=None, decided_by=None)

    def accept_as_answer(self) -> None:
        self._end("answered", Result("Accepted."))

    def skip(self) -> None:
        """The conversation moves on: a call that has not started never will, and a review that waits is dropped."""
        self.question = self.unreviewed = None
        if self.status == "pending":
            self._move("skipped", sent=NOT_STARTED)

    # Running.

    def start(self) -> None:
        self._move("running")

    def put_back(self) -> None:
        """It was queued, and the run stopped before it began."""
        self._move("pending")

    def interrupt(self) -> None:
        self.accept_own_changes()
        self._move("interrupted", sent=self.result)

    def finish(self, outcome: Outcome, result: Result) -> None:
        self._raised = bool(outcome.error)
        self._move(
            "error" if result.is_error else "ok",
            sent=self.noted(result),
            result=result.text if outcome.error else outcome.value,
            duration_s=outcome.duration_s,
            printed=outcome.printed,
            traceback=outcome.traceback,
            outputs=tuple(outcome.outputs),
        )

    # Under review. Nothing of the outcome enters the record unless it is released.

    def hold(self, outcome: Outcome, result: Result) -> None:
        self._raised = bool(outcome.error)
        self.unreviewed = (outcome, result)
        self.question = None
        self._move("withheld", sent=self.noted(UNREVIEWED), duration_s=outcome.duration_s, reviewed=True)

    def release(self) -> None:
        assert self.unreviewed
        self.finish(*self.unreviewed)
        self._close_review("approved")

    def withhold(self, sent: Result) -> None:
        self._end("withheld", sent)
        self._close_review("withheld")

    def substitute(self, value: Any, sent: Result) -> None:
        self._end("replaced", sent, result=value)
        self._close_review("replaced")

    def _close_review(self, review: Review) -> None:
        self.review = review
        self.unreviewed = None

    # Afterwards.

    def fork(self, run: int) -> Self:
        """A copy for another run, with any result that waits for review, but with no decision made ahead."""
        other = copy(self)
        other._record = replace(self._record, run=run)
        other.question = other.given = None
        if other.status == "running":
            other.interrupt()
        return other

    def let_go(self) -> None:
        """Once no conversation holds the call, keep only what is small, so that its row pins no large value."""
        record = self._record
        for name in ("tool", "suggested", "arguments", "values"):
            vars(self).pop(name, None)
        self.question = self.unreviewed = self.binding = None
        if sent := record.sent:
            small = CUT not in sent.text and is_plain_json(record.result)
            self._record = replace(
                record,
                result=record.result if small else sent.text,
                sent=replace(sent, images=()),
                printed=shorten(record.printed, 2000),
                outputs=(),
            )


def _because(reason: str) -> str:
    return f" Reason: {reason}" if reason else ""


def withheld(reason: str) -> Result:
    return Result(f"Withheld: the tool ran, but a person did not release its result.{_because(reason)}")
