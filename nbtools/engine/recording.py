"""A reply's calls in the replay file: finding what became of them, and writing that down."""

from dataclasses import replace
from typing import Any

from .._util.text import canonical
from ..approval.recorded import Recorded
from ..storage.replay import RecordedCall
from .call_state import CallState
from .context import Context
from .run import Run


class Recording:
    """With no replay file, it finds and writes nothing."""

    def __init__(self, context: Context, run: Run) -> None:
        self._context, self._run = context, run

    def find(self, call: CallState) -> Recorded | None:
        return self._in_file(call) if self._run.replayed and not self._run.task.decide_afresh else None

    def _in_file(self, call: CallState) -> Recorded | None:
        """The latest line for what the call's tool is bound to, or else the latest for the call."""
        context = self._context
        lines = context.replay.calls.get((self._run.replay_key, call.index), []) if context.replay else []
        proposal = canonical([call.tool.name, call.record.proposed]) if lines else ""
        if not (lines := [line for line in lines if canonical([line.tool, line.proposed]) == proposal]):
            return None
        binding, instance = _bound_hashes(call)
        # A line that does not say what it was for, as 0.1.0 wrote them, is for anything.
        alike = [line for line in lines if line.binding in ("", binding)]
        own = [line for line in alike if line.instance in ("", instance)]
        trust = context.settings.trust_replay
        if trust:  # on another machine, an object holds other paths and ports
            own = own or alike
        return Recorded((own or lines)[-1], call.tool, context.journal, trust, fits=bool(own))

    def write(self, call: CallState, released_here: bool = False) -> None:
        """Record a call that has ended. The journal vouches only for what was decided on this machine."""
        context, record = self._context, call.record
        if not (context.replay and self._run.replay_key and record.sent and _is_worth_recording(call)):
            return
        decision: Any = record.decision
        if decision in ("approved", "edited"):
            nobody_saw_it = record.decided_by == "policy" or call.status == "reused"
            decision = "allowed" if nobody_saw_it else "approved"
        binding, instance = _bound_hashes(call)
        entry = RecordedCall(
            type="call",
            request=self._run.replay_key,
            index=call.index,
            tool=record.name,
            source=call.tool.fingerprint,
            proposed=record.proposed or {},
            arguments=record.arguments,
            decision=decision,
            review=call.review,
            result=record.sent,
            binding=binding,
            instance="" if decision == "allowed" and call.review == "none" else instance,
        )
        recorded = self._in_file(call)
        if recorded and _went_by(recorded, call):
            # The journal vouches for the line as it was, which may be from 0.1.0 or from another machine.
            entry = replace(entry, binding=recorded.entry.binding, instance=recorded.entry.instance)
        if decision == "approved" and record.decided_by != "replay":
            context.journal.trust(entry.approval_hash)
        if released_here:
            context.journal.trust(entry.release_hash)
        if not context.settings.strict_replay and not (recorded and recorded.entry == entry):
            context.replay.record(entry, context.secrets)


def _bound_hashes(call: CallState) -> tuple[str, str]:
    """A line's `binding` and `instance`. The `python` tool's object is only the notebook."""
    bound = call.bound_values
    if not bound.is_bound or call.tool.runs_code:
        return "", ""
    return (bound.data_hash, "") if call.tool.once else (bound.constants_hash, bound.data_hash)


def _went_by(recorded: Recorded, call: CallState) -> bool:
    """Whether the call ran on the line's approval, or on its policy with the line's review."""
    by = call.record.decided_by
    return recorded.fits and (by == "replay" or (by == "policy" and recorded.has_review(call.arguments)))


def _is_worth_recording(call: CallState) -> bool:
    record = call.record
    if record.decision in (None, "denied") or call.status == "invalid":
        return False
    if record.decided_by == "replay" and record.duration_s is None:  # it came from the file, and nothing ran
        return False
    if record.decision == "rejected":
        return record.decided_by != "unattended"  # nobody judged it, so a person is to be asked next time
    return not (call.tool.once and call.failed)  # its outcome is unknown, and that needs a person too
