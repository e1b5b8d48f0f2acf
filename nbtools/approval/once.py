"""Is a call to a `once` tool a repeat? It is the same, it is clearly different, or nobody can tell."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

from .._util.text import Json, canonical, digest
from ..calls import Approve, Operation, ToolCall
from ..storage.journal import Intent, Journal, Lead, Match
from ..tools.tool import Tool
from .bound_values import BoundValues
from .written_keys import respelled_keys, written_key

# Each kind of likeness to an earlier call that proves nothing, with the strongest first.
_OTHER_TOOL = "it had the same arguments, but its tool was another object, closure or instance, or has changed."
DOUBTS = {
    "call, other data": _OTHER_TOOL,
    "data": _OTHER_TOOL,
    "values": _OTHER_TOOL,
    "unbound": "it had the same arguments, and the journal does not say what its tool was bound to.",
    "written": "it was written in the same way, but its defaults came out differently.",
    "edited": "the model proposed this very call then, and it ran with an edit.",
    "prompt": "it came from the same prompt in this notebook, and was worded differently.",
    "run": "it came from another copy of this conversation, such as an earlier resume, and was worded differently.",
}


@dataclass(frozen=True)
class Provenance:
    """Where a call came from."""

    proposed: Json  # its arguments before any edit
    run: str  # names its run, in any process
    replies: Sequence[str]  # names each reply of that run so far; the last one made this call
    index: int  # among the calls of that reply
    prompt: str  # a hash of the prompt and the notebook; empty outside a notebook


class OnceCall:
    """One call, and what the journal knows that is most like it."""

    def __init__(self, journal: Journal, tool: Tool, binding: BoundValues, call: ToolCall, origin: Provenance) -> None:
        self._journal, self._tool, self._binding, self._call = journal, tool, binding, call
        self._origin = origin
        self._values = self._values_of(call)
        self._key = digest(self._values, binding.identity_hash)
        place = (origin.run, len(origin.replies), origin.index)
        self._name = digest(tool.name, binding.constants, place, origin.proposed)  # the same in each copy of its run
        self._marks = self._likenesses()
        self._leads = self._ways_to_earlier_calls()
        self._matches = journal.find(self._leads)
        self._likeness = self._matches[0].kind if self._matches else ""
        self.earlier = self._closest()

    def _values_of(self, call: ToolCall) -> str:
        tool, binding = self._tool, self._binding
        own = written_key(tool, call) if callable(tool.once) else binding.values(tool.schema.check(call.arguments))
        return digest(tool.name, binding.constants, own)

    def _likenesses(self) -> dict[str, str]:
        """For each kind of likeness, a hash that another call with that likeness shares."""
        name, constants = self._tool.name, self._binding.constants
        values, origin = self._values, self._origin
        shared = {
            "call": digest(self._name, self._binding.own_data_hash),
            "call, other data": self._name,
            "data": digest(values, self._binding.own_data_hash),
            "values": values,
            "edited": values,
        }
        if not callable(self._tool.once):  # a key function has already said what counts as the same
            shared["written"] = digest(constants, written_key(self._tool, self._call))
            shared["run"] = digest(name, constants, origin.run)
            if origin.prompt:
                shared["prompt"] = digest(name, constants, origin.prompt)
        return {kind: digest(kind, value) for kind, value in shared.items()}

    def _ways_to_earlier_calls(self) -> list[Lead]:
        """The surest come first."""
        leads = [Lead("same", self._key, is_key=True)]
        leads += [Lead("unbound" if self._binding.is_bound else "same", old, is_key=True) for old in self._old_keys()]
        own = frozenset(self._origin.replies)  # the model knows of their calls, so other words mean another call
        for kind, mark in self._marks.items():
            leads.append(Lead(kind, mark, but_for=own if kind in ("prompt", "run") else frozenset()))
        return sorted(leads, key=lambda lead: ["call", "same", *DOUBTS].index(lead.kind))

    def _old_keys(self) -> list[str]:
        """Those under which version 1 of the journal has this call."""
        tool, call = self._tool, self._call
        if not (known := self._journal.version_1_keys(tool.name)):
            return []
        return [written_key(tool, call), *(() if callable(tool.once) else respelled_keys(tool, call, known))]

    def _closest(self) -> Operation | None:
        if not self._matches:
            return None
        best = max(self._matches, key=self._nearness)
        edited = best.kind == "call" and canonical(best.operation.arguments) != canonical(self._call.arguments)
        doubt = DOUBTS.get("edited" if edited else best.kind, "")
        return replace(best.operation, source_changed=best.source != self._tool.fingerprint, doubt=doubt)

    def _nearness(self, match: Match) -> tuple[bool, float, Any]:
        mine, theirs = (canonical(arguments)[:1000] for arguments in (self._call.arguments, match.operation.arguments))
        return match.key == self._key, SequenceMatcher(None, mine, theirs).ratio(), match.operation.started

    def has_used(self, approval: Approve) -> bool:
        """Whether a late approval is spent on this very call, as when a saved chat is resumed for the second time."""
        if self._likeness == "call" and self.earlier and self.earlier.result:
            return True
        return approval.again and bool(self._journal.find([Lead("again", digest("again", self._name))]))

    def begin(self, secrets: list[str], late_again: bool) -> Operation | None:
        """Put the intent on disk. None if another kernel has acted since the journal was read."""
        # A second try at an unknown outcome keeps its idempotency key, so that the service can tell. A call that may
        # be another's must not have it, or the service would skip that call.
        earlier = self.earlier if self.earlier and (not self.earlier.doubt or self._likeness == "data") else None
        id_ = earlier.id if earlier and not earlier.result else str(uuid.uuid4())
        attempt = earlier.attempt + 1 if earlier else 1
        return self._journal.begin(self._intent(late_again), id_, attempt, self._leads, self._matches, secrets)

    def _intent(self, late_again: bool) -> Intent:
        tool, call, origin = self._tool, self._call, self._origin
        marks = [mark for kind, mark in self._marks.items() if kind != "edited"]
        if canonical(origin.proposed) != canonical(call.arguments):  # the model may propose it again as it was
            marks.append(digest("edited", self._values_of(replace(call, arguments=origin.proposed))))
        if late_again:
            marks.append(digest("again", self._name))
        return Intent(self._key, tool.name, tool.fingerprint, call.arguments, marks, origin.replies[-1])
