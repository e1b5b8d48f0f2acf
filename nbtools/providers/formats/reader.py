"""From a provider's reply, whole or in events, to a `Message`: all that the three formats have in common."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._util.text import Json, digest, dumps, shorten
from ...errors import ProviderError
from ...events import ArgumentsDelta, ReasoningDelta, TextDelta
from ...messages import Message, Proposal
from ...usage.rows import Tokens
from ..base import Progress
from ..failures import broken, failure
from .think_tags import ThinkTags
from .values import check_plain, escape_controls, header_cost, join, reported_cost

MAX_REPLY = 16_000_000  # characters of text, reasoning and arguments in one reply
MAX_CALLS = 10_000
CUT_OFF = "The reply was cut off before this call was complete. If it hit the token limit, send less."
OFF_SCHEMA = "The provider found that this reply did not match its schema, so none of its calls was run."
_FINISH = {
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "length": "length",
    "content_filter": "content_filter",
    "refusal": "refusal",
    "pause_turn": "pause",
    "compaction": "pause",
}


@dataclass
class Draft:
    """A call that is still arriving."""

    index: int
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class Reader(ABC):
    """Reads one reply, whole or as a stream of events."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        progress.tokens = self.tokens
        self.headers: Mapping[str, str] = {}  # the response's, which the transport sets
        self.fingerprint: object = None  # the server's name for its own software
        self.reasoning: list[str] = []
        self.calls: list[Draft] = []
        self.usage: Json = {}
        self.finish = ""  # the provider's own reason
        self.refused = False
        self.complete = False  # the provider has said that the reply is over
        self._listener = progress.listener
        self._shown = progress.text  # the text without any <think> part
        self.tags = ThinkTags()
        self._answering = False  # the text is past the place where such a part could be
        self.whole_text: str | None = None  # for a format whose closing event is more reliable than its deltas

    @abstractmethod
    def event(self, event: Json) -> None:
        """Take in one event of a stream."""

    @abstractmethod
    def whole(self, reply: Json) -> None:
        """Take in a reply that was not streamed."""

    @abstractmethod
    def counts(self) -> Tokens:
        """The counts that `usage` holds, in our terms."""

    @abstractmethod
    def native(self, calls: Sequence[Proposal]) -> Any:
        """What `Writer.items` needs to send this reply back whole, with these calls in it."""

    def done(self) -> None:
        """The stream's closing `[DONE]`, which ends a reply only in Chat Completions."""
        return

    def tokens(self) -> Tokens:
        """What is used so far. A part that the provider does not name, of a whole that it counts, is 0."""
        counts, cost = self.counts(), reported_cost(self.usage)
        output, reasoning = counts.output, counts.reasoning
        if output is not None:
            reasoning = reasoning or 0
            # Reasoning above the output was not counted in it, though a recount of visible text may overshoot.
            if reasoning > output * (1.5 if self.reasoning else 1):
                output += reasoning
        unnamed = None if counts.input is None else 0
        read, written = (unnamed if part is None else part for part in (counts.cache_read, counts.cache_write))
        return Tokens(
            counts.input, read, written, output, reasoning, header_cost(self.headers) if cost is None else cost
        )

    def check(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error":
            raise failure(event)

    @property
    def text(self) -> str:
        """The text as it came, with any tags."""
        if self.whole_text is not None:
            return self.whole_text
        return join([*self.tags.seen, *self._shown[1:]])  # the first piece shown came out of those seen

    def add_text(self, text: str | None) -> None:
        if not text:
            return
        self._measure(text)
        if not self._answering:
            reasoning, text = self.tags.feed(text)
            if reasoning and self._listener:
                self._listener(ReasoningDelta(reasoning))
            if not text:
                return
            self._answering = True
        self._shown.append(text)
        if self._listener:
            self._listener(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self._measure(text)
            self.reasoning.append(text)
            if self._listener:
                self._listener(ReasoningDelta(text))

    def add_arguments(self, call: Draft, arguments: object) -> None:
        if arguments is not None:
            text = arguments if isinstance(arguments, str) else dumps(arguments)
            self._measure(text)
            call.fragments.append(text)
            if self._listener:
                self._listener(ArgumentsDelta(call.index, call.name, text))

    def _measure(self, text: str) -> None:
        if text.__class__ is not str:
            raise TypeError("text was expected")
        progress = self.progress
        if not (size := progress.size):
            progress.first_token = time.perf_counter()
        progress.size = size = size + len(text)
        if size > MAX_REPLY:
            raise ProviderError(f"The reply is longer than the limit of {MAX_REPLY:,} characters.")

    def open_call(self) -> Draft:
        if len(self.calls) == MAX_CALLS:
            raise ProviderError(f"The reply has more than the limit of {MAX_CALLS:,} calls.")
        self.calls.append(Draft(len(self.calls)))
        return self.calls[-1]

    def message(self, number: int) -> Message:
        """The reply, which has `number` replies before it in its conversation."""
        finish = _FINISH.get(self.finish.lower(), "refusal" if self.refused else "")
        off_schema = self.finish == "schema_enforcement_failed"
        if self.finish == "server_timeout" or (off_schema and not self.calls):
            raise broken(f"The provider gave up on the reply: {self.finish}.")
        if self.calls and finish in ("refusal", "content_filter"):
            return self._reply((), finish, native=None)  # what it asked for before it was stopped must not run
        calls: dict[str, Proposal] = {}
        for draft in self.calls:
            usable = draft.id and draft.id.isprintable() and draft.id not in calls
            id_ = draft.id if usable else _new_id(number, draft.index)
            name = join([draft.name]) or "unnamed"
            if off_schema:
                calls[id_] = Proposal(id_, name, "{}", OFF_SCHEMA)
            elif finish == "length" and draft is self.calls[-1]:
                # A server may have patched up the last call's JSON, so parsing it proves nothing.
                calls[id_] = Proposal(id_, name, "{}", CUT_OFF)
            else:
                calls[id_] = Proposal.read(id_, name, escape_controls(join(draft.fragments)))
        proposals = tuple(calls.values())
        native = self.native(proposals)
        check_plain(native)
        return self._reply(proposals, "" if calls and finish == "pause" else finish, native)

    def rejected_call(self, reason: str, generation: str, number: int) -> Message:
        """The reply that a `RejectedCall` stands for: a call that cannot run, so that the model is told why."""
        if "did not call a tool" in reason:
            self.whole_text = self.text or join([generation])
            return self._reply((), "", native=None)
        named = re.search(r'"name"\s*:\s*"([^"]{1,100})"|<function=([\w.-]{1,100})', generation)
        name = join([named[1] or named[2]]) if named else "unnamed"
        problem = f"The provider refused this call: {reason} It began: {join([shorten(generation, 500)])}"
        return self._reply((Proposal(_new_id(number, 0), name, "{}", problem),), "", native=None)

    def _reply(self, calls: tuple[Proposal, ...], finish: str, native: Any) -> Message:
        tagged, text = self.tags.split(self.text)
        return Message(
            "assistant",
            text,
            calls=calls,
            reasoning="\n\n".join(filter(None, dict.fromkeys([join(self.reasoning), tagged]))),
            finish_reason=finish or ("tool_calls" if calls else "stop"),
            native=native,
        )


def _new_id(reply: int, index: int) -> str:
    """An id for a call that came with none: nine letters and digits suit every API."""
    return digest("call", reply, index)[:9]
