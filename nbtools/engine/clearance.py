"""Takes each call of a reply through the gate: gathers the facts, gets a decision, and applies it to the call."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from .._util.text import Json, canonical, redact
from ..approval import gate
from ..approval.bound_values import BoundValues
from ..approval.reach import once_tool_reached
from ..calls import Approve, Decider, Decision, Reject, Respond, ToolCall
from ..errors import ApprovalRequired, StorageError, spell
from ..events import CallDecided, CallFinished, Notice
from ..storage.replay import RecordedCall
from .call_state import CallState
from .context import Context
from .questions import Questions
from .recording import Recording
from .repeats import Repeats
from .run import Run

HISTORY_CHANGED = "Asking again: the edit, or another kernel, has changed whether this call is a repeat."


class Clearance:
    """For the valid calls of one reply."""

    def __init__(self, context: Context, run: Run, calls: Sequence[CallState]) -> None:
        self._context, self._run, self._calls = context, run, calls
        self.questions = Questions(context, run)
        self.recording = Recording(context, run)
        self._repeats = Repeats(context, run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.questions.close()
        if isinstance(error, ApprovalRequired) and not error.calls:
            error.calls = self._waiting()

    async def allows(self, call: CallState) -> bool:
        """Whether the call may run now. If not, it has been given its result."""
        self._context.raise_if_stopped()
        if call.tool.once or self._context.replay:
            call.binding, call.operation = BoundValues(call.tool.function), None
        try:
            await self._decide(call)
        except StorageError as error:
            if not call.tool.once:  # from the user's own approver or policy
                raise
            notice = f"{call.tool.name} is a once tool, and cannot run without the journal. {error}"
            self._context.emit(Notice(notice))
            call.lack_journal()
        finally:
            call.accept_own_changes()
        if call.status == "pending":
            return True
        self.recording.write(call)
        if call.record.decision:
            self._context.emit(CallDecided(call.record))
        self._context.emit(CallFinished(call.record))
        await self.questions.after(call)
        return False

    def _facts(self, call: CallState, must_ask: str = "") -> gate.Facts:
        context, tool = self._context, call.tool
        rule = tool.rule(call.as_call()) if callable(tool.approve) else tool.approve
        recorded = self.recording.find(call)
        offers = recorded.offers if recorded and not must_ask else "nothing"
        if rule == "deny" or offers == "result":  # these need no journal
            return gate.Facts(rule, recorded=offers)
        granted = tool in context.memory.grants and context.deciders.person_approves
        return gate.Facts(
            rule,
            runs_code=tool.runs_code,
            granted=granted and not self.questions.earlier_failure(call),
            earlier=self._repeats.earlier(call) if tool.once else None,
            recorded=offers,
            must_ask=must_ask or self._reason_to_ask(call),
            already_asked=bool(call.given) or self.questions.holds(call),
        )

    def _reason_to_ask(self, call: CallState) -> str:
        """Why no standing approval holds for this call, if there is a reason."""
        run, tool = self._run, call.tool
        if run.loaded_from_file:
            return "This call was pending in a saved chat."
        if run.replayed and tool.once and not run.task.decide_afresh:
            return "This call comes from the replay file, which has no result for it."
        if tool.runs_code and (name := once_tool_reached(call.arguments.get("code", ""), self._context.tools.values())):
            return f"This code may call {name}, a once tool. Called from code, nothing stops a repeat."
        return ""

    async def apply_late_rejections_and_answers(self) -> None:
        """A late decision that runs nothing need not wait its turn, and so is not lost if the chat is saved again."""
        for call in self._calls:
            if isinstance(call.given, Reject | Respond):
                await self.allows(call)

    async def _decide(self, call: CallState) -> None:
        """Leaves the call pending only if it is to run."""
        must_ask = ""
        while True:  # goes round only for a `once` call whose history was not what its decider saw
            facts = self._facts(call, must_ask)
            recorded = self.recording.find(call)
            decision: Decision
            match gate.judge(facts):
                case gate.Deny():
                    return call.deny()
                case gate.UseRecorded():
                    assert recorded
                    return self._replay(call, recorded.entry)
                case gate.Allow(by):
                    decision = Approve(recorded.entry.arguments if recorded and by == "replay" else None)
                case gate.Ask():
                    decision, by = await self._ask(call, facts)
            asked_about = call.arguments
            self._apply(call, decision, by)
            if not (isinstance(decision, Approve) and call.status == "pending" and call.tool.once):
                return None
            if self._repeats.settle(call, decision, by, facts.earlier, edited=call.arguments is not asked_about):
                return None
            self.questions.forget(call)
            must_ask = HISTORY_CHANGED

    def _replay(self, call: CallState, entry: RecordedCall) -> None:
        call.replay(entry)
        if call.status == "replayed" and self._run.origin.row is None:
            how = spell("delete its call line there", "ask with %%ask --again")
            self._context.emit(
                Notice(f"{call.tool.name} did not run: the replay file has its result. To run it, {how}.")
            )

    async def _ask(self, call: CallState, facts: gate.Facts) -> tuple[Decision, Decider]:
        if given := call.given:
            call.given = None
            if facts.earlier and not isinstance(given, Approve):  # an earlier resume may have approved it
                self._context.emit(Notice(f"{call.tool.name} does not run this time. {facts.earlier}"))
            return given, "resume"
        is_new = self.questions.put(call, facts.earlier, self._note(call, facts))
        if is_new and self._context.deciders.person_approves:
            self._preview(call)
        return await self.questions.approval(call)

    def _note(self, call: CallState, facts: gate.Facts) -> str:
        recorded = self.recording.find(call)
        lapsed = self.questions.earlier_failure(call) if call.tool in self._context.memory.grants else ""
        return facts.must_ask or (recorded.why_not if recorded else "") or lapsed

    def _preview(self, current: CallState) -> None:
        """Show the reply's later calls too. Each is judged afresh when its turn comes."""
        for call in self._calls:
            if call.index > current.index and not (call.given or self.questions.is_shown(call)):
                with suppress(StorageError):
                    if isinstance(gate.judge(facts := self._facts(call)), gate.Ask):
                        self.questions.put(call, facts.earlier, self._note(call, facts))

    def _apply(self, call: CallState, decision: Decision, by: Decider) -> None:
        context = self._context
        if isinstance(decision, Reject):
            call.reject(redact(decision.reason, context.secrets), by)
        elif isinstance(decision, Respond):
            call.answer(decision.result, context.render(decision.result), by)
        elif decision.arguments is not None:
            self._take_edit(call, decision.arguments, by)
        if call.status == "pending":
            call.allow(by)
            recorded = self.recording.find(call)
            if call.tool.review and not (recorded and recorded.has_review(call.arguments)):
                context.deciders.require_reviewer(call.tool.name)

    def _take_edit(self, call: CallState, arguments: Json, by: Decider) -> None:
        """Edited arguments go through the schema and the policy again."""
        try:
            if canonical(arguments) == canonical(call.arguments):
                return
            call.edit(arguments, self._context.secrets)
        except (TypeError, ValueError) as error:
            why = f"Not run: a person changed the arguments, and they are invalid: {error}"
            call.refuse(redact(why, self._context.secrets), by)
            return
        if call.tool.rule(call.as_call()) == "deny":
            call.deny()

    def _waiting(self) -> list[ToolCall]:
        """Those that `auto` would allow are listed too, since after a load they need a decision like the rest."""
        waiting = []
        for call in self._calls:
            if call.status == "pending" and not call.given:
                with suppress(Exception):  # a policy or a journal that fails will do so again in this call's turn
                    if (facts := self._facts(call)).rule != "deny":
                        waiting.append(call.as_call(earlier=facts.earlier))
        return waiting
