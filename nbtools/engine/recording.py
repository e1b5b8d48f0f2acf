"""A reply's calls in the replay file: finding what became of them, and writing that down."""

from typing import Any

from .._util.text import canonical
from ..approval.bound_values import BoundValues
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
        context, run = self._context, self._run
        if not (context.replay and run.replayed) or run.task.decide_afresh:
            return None
        entry = context.replay.calls.get((run.replay_key, call.index))
        if entry is None or canonical([entry.tool, entry.proposed]) != canonical(
            [call.tool.name, call.record.proposed]
        ):
            return None
        if entry.binding and entry.binding != _bound_hash(call):  # it was for another customer, say
            return None
        return Recorded(entry, call.tool, context.journal, context.settings.trust_replay)

    def write(self, call: CallState, released_here: bool = False) -> None:
        """Record a call that has ended. The journal vouches only for what was decided on this machine."""
        context, record = self._context, call.record
        if not (context.replay and self._run.replay_key and record.sent and _is_worth_recording(call)):
            return
        decision: Any = record.decision
        if decision in ("approved", "edited"):
            nobody_saw_it = record.decided_by == "policy" or call.status == "reused"
            decision = "allowed" if nobody_saw_it else "approved"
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
            binding=_bound_hash(call),
        )
        if decision == "approved" and record.decided_by != "replay":
            context.journal.trust(entry.approval_hash)
        if released_here:
            context.journal.trust(entry.release_hash)
        if not context.settings.strict_replay:
            context.replay.record(entry, context.secrets)


def _bound_hash(call: CallState) -> str:
    """An ordinary tool runs again, and its objects may hold newer data. A `once` tool's result must be its own."""
    binding = call.binding or BoundValues(call.tool.function)
    return binding.data_hash if call.tool.once and binding.is_bound else binding.constants_hash


def _is_worth_recording(call: CallState) -> bool:
    record = call.record
    if record.decision in (None, "denied") or call.status == "invalid":
        return False
    if record.decided_by == "replay" and record.duration_s is None:  # it came from the file, and nothing ran
        return False
    if record.decision == "rejected":
        return record.decided_by != "unattended"  # nobody judged it, so a person is to be asked next time
    return not (call.tool.once and call.failed)  # its outcome is unknown, and that needs a person too
