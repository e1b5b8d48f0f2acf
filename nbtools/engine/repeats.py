"""What an approved call to a `once` tool comes to: a new operation in the journal, or an earlier one's result."""

import re

from .._util.text import digest
from ..approval.gate import judge_repeat
from ..approval.once import OnceCall, Provenance
from ..calls import Approve, Decider, Operation
from ..errors import ApprovalRequired
from ..events import Notice
from .call_state import CallState
from .context import Context
from .host import find_host
from .run import Run


class Repeats:
    """The journal, as one run's `once` calls need it."""

    def __init__(self, context: Context, run: Run) -> None:
        self._context, self._run = context, run

    def earlier(self, call: CallState) -> Operation | None:
        return self._look_up(call).earlier

    def settle(self, call: CallState, approval: Approve, by: Decider, seen: Operation | None, edited: bool) -> bool:
        """Write the intent down, or reuse the earlier result. False if the decider must be asked again."""
        once = self._look_up(call)
        name, earlier = call.tool.name, once.earlier
        if edited and by in ("approver", "resume") and not approval.again:
            seen = earlier  # asked again, a program might edit its own edit, and so make a repeat look new
        used_before = by == "resume" and once.has_used(approval)
        verdict = judge_repeat(approval, seen, earlier, used_before)
        if verdict == "run":
            call.operation = once.begin(self._context.secrets, late_again=by == "resume" and approval.again)
            if earlier and call.operation:
                self._context.emit(Notice(f"{name} was told to run again. {earlier}"))
            return call.operation is not None
        if earlier is None or verdict == "ask again":
            return False
        if verdict == "undecided":
            call.question = None  # or its answer would be taken again on a resume
            raise ApprovalRequired(
                f"{name}: {earlier} Check what took effect, then resume, and {_choices(earlier, used_before)}"
            )
        call.reuse(earlier)
        return True

    def _look_up(self, call: CallState) -> OnceCall:
        run, origin = self._run, self._run.origin
        # A %%ask cell is one prompt whatever its variables hold, and a mended comma does not make it another.
        typed = origin.source.partition("%%ask")[2].partition("\n")[2] if run.task.on_page else ""
        words = re.findall(r"\w+", (typed or run.prompt).casefold())
        notebook = origin.notebook or find_host().origin().notebook  # a saved chat does not say
        prompt = digest(notebook, words, origin.row) if notebook else ""
        replies = [f"{run.id} {message.digest}" for message in run.settled if message.role == "assistant"]
        provenance = Provenance(call.suggested, run.id, replies, call.index, prompt)
        return OnceCall(self._context.journal, call.tool, call.bound_values, call.as_call(), provenance)


def _choices(earlier: Operation, used_before: bool) -> str:
    if used_before:
        return "decide on a card or with an approver: this decision has already started the call once."
    reuse = ", Reuse result (Approve(reuse=True))" if earlier.result else ""
    return f"choose Run again (Approve(again=True)){reuse} or Reject."
