"""Is a call to a `once` tool a repeat? It is the same, it is clearly different, or nobody can tell."""

import uuid
from dataclasses import dataclass, replace
from datetime import date
from difflib import SequenceMatcher
from pathlib import PurePath
from typing import Any

from .._util.text import Json, canonical, digest
from ..calls import Operation, ToolCall
from ..errors import SettingError
from ..storage.journal import Intent, Journal, Match
from ..tools.tool import Tool
from .bound_values import BoundValues

# Each kind of likeness to an earlier call that proves nothing, with the strongest first.
_OTHER_TOOL = "it had the same arguments, but its tool was another object, closure or instance, or has changed."
DOUBTS = {
    "data": _OTHER_TOOL,
    "values": _OTHER_TOOL,
    "unbound": "it had the same arguments, and the journal does not say what its tool was bound to.",
    "written": "it was written in the same way, but its defaults came out differently.",
    "edited": "the model proposed this very call then, and it ran with an edit.",
    "prompt": "it came from the same prompt in this notebook, and was worded differently.",
}


@dataclass(frozen=True)
class Provenance:
    """Where a call came from."""

    proposed: Json  # its arguments before any edit
    run: str  # names its run, in any process
    place: tuple[int, int]  # its iteration, and its index in that reply
    prompt: str  # a hash of the prompt and the notebook; empty outside a notebook


class OnceCall:
    """One call, and what the journal knows that is like it."""

    def __init__(self, journal: Journal, tool: Tool, binding: BoundValues, call: ToolCall, origin: Provenance) -> None:
        self._journal, self._tool, self._binding, self._call = journal, tool, binding, call
        values = self._values(call)
        self._written_key = _written_key(tool, call)
        likeness = {
            "call": digest(tool.name, binding.constants, origin.run, origin.place, origin.proposed),
            "data": digest(values, binding.own_data_hash),
            "values": values,
        }
        if not callable(tool.once):  # a key function has already said what counts as the same
            likeness["written"] = digest(binding.constants, self._written_key)
            if origin.prompt:
                likeness["prompt"] = digest(tool.name, binding.constants, origin.prompt)
        self._kinds = {digest(*pair): pair[0] for pair in [*likeness.items(), ("edited", values)]}
        if canonical(origin.proposed) != canonical(call.arguments):
            likeness["edited"] = self._values(replace(call, arguments=origin.proposed))
        key, marks = digest(values, binding.identity_hash), [digest(*pair) for pair in likeness.items()]
        self._intent = Intent(key, tool.name, tool.fingerprint, call.arguments, marks, origin.run)
        self._sought = ([key, self._written_key], list(self._kinds))
        self._matches = journal.matches(*self._sought)
        self._likeness, self.earlier = self._closest()

    def _values(self, call: ToolCall) -> str:
        tool, binding = self._tool, self._binding
        own = _written_key(tool, call) if callable(tool.once) else binding.values(tool.schema.check(call.arguments))
        return digest(tool.name, binding.constants, own)

    def _kind(self, match: Match) -> str:
        if match.mark is None:
            return "unbound" if match.key == self._written_key and self._binding.is_bound else "same"
        return self._kinds[match.mark]

    def _closest(self) -> tuple[str, Operation | None]:
        for kind in ("call", "same", *DOUBTS):
            found = [match for match in self._matches if self._kind(match) == kind]
            if kind == "prompt":  # within one run, other words mean another call
                found = [match for match in found if match.run != self._intent.run]
            if found:
                best = max(found, key=self._nearness)
                operation = best.operation
                edited = kind == "call" and canonical(operation.arguments) != canonical(self._call.arguments)
                doubt = DOUBTS.get("edited" if edited else kind, "")
                return kind, replace(operation, source_changed=best.source != self._tool.fingerprint, doubt=doubt)
        return "", None

    def _nearness(self, match: Match) -> tuple[bool, float, Any]:
        mine, theirs = (canonical(arguments)[:1000] for arguments in (self._call.arguments, match.operation.arguments))
        return match.key == self._intent.key, SequenceMatcher(None, mine, theirs).ratio(), match.operation.started

    @property
    def has_run(self) -> bool:
        """Whether this very call has run to its end, as when a saved chat is resumed for the second time."""
        return self._likeness == "call" and bool(self.earlier and self.earlier.result)

    def begin(self, secrets: list[str]) -> Operation | None:
        """Put the intent on disk. None if another kernel has acted since the journal was read."""
        # A second try at an unknown outcome keeps its idempotency key, so that the service can tell. A call that may
        # be another's must not have it, or the service would skip that call.
        earlier = self.earlier if self.earlier and (not self.earlier.doubt or self._likeness == "data") else None
        id_ = earlier.id if earlier and not earlier.result else str(uuid.uuid4())
        attempt = earlier.attempt + 1 if earlier else 1
        return self._journal.begin(self._intent, id_, attempt, self._sought, self._matches, secrets)


def _written_key(tool: Tool, call: ToolCall) -> str:
    """The call as it was written. Version 1 of the journal filed operations under this, so it must never change."""
    if callable(tool.once):
        if (key := tool.once(call)) is None:
            raise SettingError(f"The once function of {tool.name} returned None. It must return the call's key.")
        return digest(tool.name, "key", _stable(key))
    schemas = tool.definition["parameters"].get("properties", {}).items()
    defaults = {name: digest(_stable(s["default"])) for name, s in schemas if isinstance(s, dict) and "default" in s}
    given = _stable(call.arguments)
    return digest(tool.name, {name: value for name, value in given.items() if digest(value) != defaults.get(name)})


def _stable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _stable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=digest)
    if isinstance(value, date | uuid.UUID | PurePath):
        return str(value)
    if not isinstance(value, str | int | float | None):
        raise SettingError(f"A once key is made of text, numbers, dates and containers, not {type(value).__name__}.")
    return int(value) if isinstance(value, float) and value.is_integer() else value
