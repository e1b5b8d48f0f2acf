"""The gate: a call runs only if its policy, or someone, allowed those very arguments."""

from collections.abc import Sequence

from .._util.text import canonical, dumps, parse
from ..calls import Approve, Decider, Decision, Operation, Reject, Respond, Status
from ..errors import ApprovalRequired, StorageError
from ..events import CallDecided, Notice
from ..messages import Result
from ..tools.results import render
from .asking import Asker
from .context import Context, Step
from .recording import Recording
from .run import Run


class Gate:
    def __init__(self, context: Context, run: Run, steps: Sequence[Step]) -> None:
        self.context, self.run = context, run
        self.asker, self.recording = Asker(context, run, steps), Recording(context, run)

    async def allows(self, step: Step) -> bool:
        """Whether the call may run now. If not, it has been given its result."""
        try:
            return await self._allows(step)
        except StorageError as error:
            if not step.tool.once:  # from the user's own approver or policy
                raise
            self.context.emit(Notice(f"{step.tool.name} is a once tool, and cannot run without the journal. {error}"))
            text = "Not run: this tool needs a journal to guard against repeats, and none can be written."
            step.record.decision = step.record.decided_by = None
            self.context.settle(step.record, "error", Result(text, is_error=True))
            return False

    async def _allows(self, step: Step) -> bool:
        tool, record = step.tool, step.record
        if (rule := tool.rule(step.call())) == "deny":
            return self._deny(step)
        if status := self.recording.answer(step):
            assert step.recorded
            return self._conclude(step, status, step.recorded.result)
        must_ask = self._doubt(step)
        while True:  # goes round only for a `once` call whose history was not what its decider saw
            earlier = self.context.journal.earlier(tool, step.call()) if tool.once else None
            decision, record.decided_by = await self._decide(step, rule == "auto", earlier, must_ask)
            if not isinstance(decision, Approve):
                return self._decline(step, decision)
            asked_about = step.arguments
            if not self._take_edit(step, decision):
                return False
            if record.decided_by == "approver" and step.arguments is not asked_about and not decision.again:
                # Asked again, it might edit its own edit, and so make a new operation out of a repeat.
                earlier = self.context.journal.earlier(tool, step.call())
            record.decision, record.arguments = "edited" if step.edited else "approved", step.arguments
            if tool.review and not self.recording.review(step):
                self.asker.need_reviewer(step)
            if (verdict := self._once(step, decision, earlier) if tool.once else True) is not None:
                return verdict
            must_ask = "Asking again: the edit, or another kernel, has changed whether this call is a repeat."

    async def _decide(
        self, step: Step, auto: bool, earlier: Operation | None, must_ask: str
    ) -> tuple[Decision, Decider]:
        if not (earlier or must_ask or step.question):
            if approval := self.recording.approval(step):
                return approval, "replay"
            if auto:
                return Approve(), "policy"
            if step.tool.always_allowed and not (self.context.settings.approver or self.asker.setback(step)):
                return Approve(), "always"
        return await self.asker.approval(step, earlier, must_ask or self.recording.why_not(step))

    def _doubt(self, step: Step) -> str:
        """Why no policy may approve this call, if none may."""
        if self.run.second_hand:
            return "This call was pending in a saved chat."
        if self.run.replayed and step.tool.once:
            return "This call comes from the replay file, which has no result for it."
        return ""

    def _take_edit(self, step: Step, decision: Approve) -> bool:
        """Edited arguments go through the schema and the policy again."""
        try:
            if decision.arguments is None or canonical(decision.arguments) == canonical(step.arguments):
                return True
            step.values = step.tool.schema.check(decision.arguments)
        except (TypeError, ValueError) as error:
            text = f"Not run: a person changed the arguments, and they are invalid: {error}"
            self.context.settle(step.record, "invalid", Result(text, is_error=True))
            return False
        step.arguments = parse(dumps(decision.arguments))
        return step.tool.rule(step.call()) != "deny" or self._deny(step)

    def _once(self, step: Step, decision: Approve, seen: Operation | None) -> bool | None:
        """Whether to run. None if the decision was made without knowing what the journal now says."""
        journal = self.context.journal
        earlier = journal.earlier(step.tool, step.call())
        if earlier != seen and (earlier or not decision.again):  # Reuse must not run an edited call
            return None
        if earlier is None or decision.again:
            step.operation = journal.begin(step.tool, step.call(), earlier)
            if earlier and step.operation:
                self.context.emit(Notice(f"{step.tool.name} was told to run again. {earlier}"))
            return True if step.operation else None
        if earlier.result is None:
            raise ApprovalRequired(
                f"{step.tool.name}: {earlier} Check whether it took effect, then resume, and either "
                "choose Run again (Approve(again=True)) or reject it."
            )
        note = (
            f"not run again. This is the earlier result of the same call, from {earlier.started:%Y-%m-%d %H:%M:%S} UTC"
        )
        return self._conclude(step, "reused", step.noted(earlier.result, note))

    def _decline(self, step: Step, decision: Reject | Respond) -> bool:
        if isinstance(decision, Reject):
            reason = f" Reason: {decision.reason}" if decision.reason else ""
            step.record.decision = "rejected"
            text = f"Rejected: a person declined this call, so the tool did not run.{reason}"
            self._conclude(step, "rejected", Result(text, is_error=True))
        else:
            step.record.decision = "responded"
            answer = render(decision.result, self.context.settings.max_result_chars)
            self._conclude(step, "answered", step.noted(answer, "the tool did not run. A person answered in its place"))
            step.record.result = decision.result
        return False

    def _deny(self, step: Step) -> bool:
        step.record.decision, step.record.decided_by = "denied", "policy"
        text = "Denied: the tool's policy does not allow this call, so the tool did not run."
        return self._conclude(step, "denied", step.noted(Result(text, is_error=True)))

    def _conclude(self, step: Step, status: Status, sent: Result) -> bool:
        self.context.emit(CallDecided(step.record))
        self.context.settle(step.record, status, sent)
        return False
