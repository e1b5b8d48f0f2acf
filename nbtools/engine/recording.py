"""What a replay file may decide about a call, and what is written to it."""

from typing import Any

from .._util.text import canonical
from ..calls import Approve, Status
from ..storage.replay import RecordedCall
from .context import Context, Step
from .run import Run


class Recording:
    def __init__(self, context: Context, run: Run) -> None:
        self.context, self.run = context, run

    def find(self, step: Step) -> RecordedCall | None:
        replay = self.context.replay
        recorded = replay.calls.get((self.run.request, step.index)) if replay and self.run.replayed else None
        same = recorded and canonical([recorded.tool, recorded.proposed]) == canonical([step.tool.name, step.arguments])
        return recorded if same else None

    def answer(self, step: Step) -> Status | None:
        """The status of a call that takes its recorded result. Nothing runs, so this needs no trust."""
        recorded, record = step.recorded, step.record
        if recorded is None or not (step.tool.once or recorded.decision in ("rejected", "responded")):
            return None
        record.decided_by, record.arguments = "replay", recorded.arguments
        if recorded.decision == "rejected" or recorded.decision == "responded":
            record.decision = recorded.decision
            return "rejected" if recorded.decision == "rejected" else "answered"
        record.decision = "approved" if canonical(recorded.arguments) == canonical(step.arguments) else "edited"
        return "replayed"

    def approval(self, step: Step) -> Approve | None:
        recorded = step.recorded
        holds = recorded and recorded.decision == "approved" and self._trusted(step, recorded, recorded.seal)
        return Approve(recorded.arguments) if recorded and holds else None

    def why_not(self, step: Step) -> str:
        """For the person who is asked about a call that the file says was approved."""
        if not step.recorded or step.recorded.decision != "approved":
            return ""
        if step.recorded.source != step.tool.fingerprint:
            return "The tool's source has changed since this call was recorded."
        return "The replay file's approval of this call was not given on this machine."

    def review(self, step: Step) -> RecordedCall | None:
        """The recorded review of this very call, if it holds here."""
        recorded = step.recorded
        if not recorded or recorded.review == "none" or canonical(recorded.arguments) != canonical(step.arguments):
            return None
        holds = recorded.review != "approved" or self._trusted(step, recorded, recorded.review_seal)
        return recorded if holds else None

    def _trusted(self, step: Step, recorded: RecordedCall, seal: str) -> bool:
        same_source = recorded.source == step.tool.fingerprint
        return same_source and (self.context.settings.trust_replay or self.context.journal.trusts(seal))

    def write(self, step: Step, reviewed: bool = False) -> None:
        """Record a settled call. The journal vouches only for what was decided, or `reviewed`, on this machine."""
        context, record = self.context, step.record
        if not (context.replay and self.run.request and record.sent) or record.decision in (None, "denied"):
            return
        if record.status == "invalid" or (record.decided_by == "replay" and record.duration_s is None):
            return
        if record.decided_by == "unattended" and record.decision == "rejected":
            return  # nobody judged it, so a person is to be asked next time
        decision: Any = record.decision
        if decision in ("approved", "edited"):
            decision = "allowed" if record.decided_by == "policy" or record.status == "reused" else "approved"
        entry = RecordedCall(
            type="call",
            request=self.run.request,
            index=step.index,
            tool=record.name,
            source=step.tool.fingerprint,
            proposed=record.proposed or {},
            arguments=record.arguments,
            decision=decision,
            review=step.review,
            result=record.sent,
        )
        if decision == "approved" and record.decided_by != "replay":
            context.journal.trust(entry.seal)
        if reviewed:
            context.journal.trust(entry.review_seal)
        if not context.settings.strict_replay:
            context.replay.record(entry, context.secrets)
