"""Is a call to a `once` tool a repeat? It is the same, it is clearly different, or nobody can tell."""

import uuid
from dataclasses import replace
from datetime import date
from difflib import SequenceMatcher
from pathlib import PurePath
from typing import Any

from .._util.text import Json, canonical, digest
from ..calls import Operation, ToolCall
from ..errors import SettingError
from ..storage.journal import Intent, Journal, Match
from ..tools.tool import Tool
from .identity import Binding

# Each kind of likeness to an earlier call that proves nothing, with the strongest first.
DOUBTS = {
    "values": "it had the same arguments, but its tool was another object, closure or instance, or has changed.",
    "unbound": "it had the same arguments, and the journal does not say what its tool was bound to.",
    "written": "it was written in the same way, but its defaults came out differently.",
    "edited": "the model proposed this very call then, and it ran with an edit.",
    "prompt": "it came from the same prompt in this notebook, in other words.",
}


class OnceCall:
    """One call's place in the journal.

    `run` names its run and `place` the call within it, in any process. `prompt` stands for the prompt and the
    notebook that it came from, and is empty outside a notebook.
    """

    def __init__(
        self, journal: Journal, tool: Tool, call: ToolCall, proposed: Json, run: str, place: str, prompt: str
    ) -> None:
        self._journal, self._tool, self._call = journal, tool, call
        self._binding = binding = Binding(tool.function)
        values = self._values(call)
        self._old_key = _old_key(tool, call)
        likeness = {"call": digest(run, place, values), "values": values}
        if not callable(tool.once):  # a key function has already said what counts as the same
            likeness["written"] = digest(binding.constants, self._old_key)
            if prompt:
                likeness["prompt"] = digest(tool.name, binding.constants, prompt)
        self._sought = {digest(*pair): pair[0] for pair in [*likeness.items(), ("edited", values)]}
        if canonical(proposed) != canonical(call.arguments):
            likeness["edited"] = self._values(replace(call, arguments=proposed))
        marks = [digest(*pair) for pair in likeness.items()]
        self._intent = Intent(digest(values, binding.objects), tool.name, tool.fingerprint, call.arguments, marks, run)
        self._matches = journal.matches([self._intent.key, self._old_key], list(self._sought))
        self.likeness, self.earlier = self._closest()

    def _values(self, call: ToolCall) -> str:
        tool, binding = self._tool, self._binding
        own = _old_key(tool, call) if callable(tool.once) else binding.values(tool.schema.check(call.arguments))
        return digest(tool.name, binding.constants, own)

    def _kind(self, match: Match) -> str:
        if match.mark is None:
            bound = self._binding.constants or self._binding.objects
            return "unbound" if match.key == self._old_key and bound else "same"
        return self._sought[match.mark]

    def _closest(self) -> tuple[str, Operation | None]:
        for kind in ("call", "same", *DOUBTS):
            found = [match for match in self._matches if self._kind(match) == kind]
            if kind == "prompt":  # within one run, other words mean another call
                found = [match for match in found if match.run != self._intent.run]
            if found:
                best = max(found, key=self._nearness)
                changed = best.source != self._tool.fingerprint
                return kind, replace(best.operation, source_changed=changed, doubt=DOUBTS.get(kind, ""))
        return "", None

    def _nearness(self, match: Match) -> tuple[bool, float, Any]:
        mine, theirs = (canonical(arguments)[:1000] for arguments in (self._call.arguments, match.operation.arguments))
        return match.key == self._intent.key, SequenceMatcher(None, mine, theirs).ratio(), match.operation.started

    @property
    def already_done(self) -> bool:
        """Whether this very call has run to its end, as when a saved chat is resumed for the second time."""
        return self.likeness == "call" and bool(self.earlier and self.earlier.result)

    def begin(self, secrets: list[str]) -> Operation | None:
        """Put the intent on disk. None if another kernel has acted since the journal was read."""
        earlier = self.earlier if self.likeness not in ("edited", "prompt") else None
        # A second try at an unknown outcome keeps its idempotency key, so that the service can tell.
        id_ = earlier.id if earlier and not earlier.result else str(uuid.uuid4())
        sought = ([self._intent.key, self._old_key], list(self._sought))
        attempt = earlier.attempt + 1 if earlier else 1
        return self._journal.begin(self._intent, id_, attempt, sought, self._matches, secrets)


def _old_key(tool: Tool, call: ToolCall) -> str:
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
