"""What a wire format is: a `Writer` from conversation to request body, and a `Reader` from events to message.

Neither knows about HTTP.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._util.text import Json, digest, dumps, encode
from ...errors import ProviderError, SettingError
from ...events import ArgumentsDelta, ReasoningDelta, TextDelta
from ...messages import Message, Proposal
from ...usage.rows import Tokens
from ..base import Progress
from ..endpoint import Endpoint
from ..failures import failure
from .values import check_plain, join, reported_cost

MAX_REPLY = 16_000_000  # characters of text, reasoning and arguments in one reply
MAX_CALLS = 10_000
CHOICES = ("auto", "none", "required")
CUT_OFF = "The reply was cut off before this call was complete. If it hit the token limit, send less."
# Fields that we send unasked and can do without, and the words of an endpoint that refuses one.
_OPTIONAL = {"stream_options": "stream_options", "include": "encrypted content is not supported"}
_FINISH = {
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "length": "length",
    "content_filter": "content_filter",
    "refusal": "refusal",
}


@dataclass
class Writer(ABC):
    """Writes one run's requests. All that stays the same comes first, so that providers can cache it."""

    endpoint: Endpoint
    tools: Sequence[Json]  # each with name, description and parameters
    system: str | None
    stream: bool
    max_tokens: int | None
    params: Mapping[str, Any]
    cache: bool

    def __post_init__(self) -> None:
        if self.params.keys() & {"messages", "input", "tool_choice"}:
            raise SettingError("params cannot hold messages, input or tool_choice. Use ask() and chat.tool_choice.")
        self._fields = {"model": self.endpoint.model, "stream": self.stream, **self.head()}
        self.amend(self.params)

    def amend(self, fields: Mapping[str, Any]) -> None:
        """Set fields of every later request. None removes one; a list (`tools`, `include`) adds to ours."""
        for name, value in fields.items():
            held = self._fields.get(name)
            self._fields[name] = held + value if isinstance(held, list) and isinstance(value, list) else value
        sent = {name: value for name, value in self._fields.items() if value is not None}
        self._head = encode(sent).removesuffix(b"}")  # left open for the conversation

    def optional(self) -> dict[str, str]:
        """The entries of `_OPTIONAL` that the next request will carry."""
        return {name: words for name, words in _OPTIONAL.items() if self._fields.get(name)}

    @abstractmethod
    def head(self) -> Json:
        """The fields that are the same in each request of the run."""

    @abstractmethod
    def items(self, message: Message, previous: Message | None) -> list[Json]:
        """One message in the format's own terms."""

    @abstractmethod
    def choice(self, choice: str) -> str | Json:
        """One of `CHOICES`, or a tool's name, in the format's own terms."""

    @abstractmethod
    def history(self, messages: Sequence[Message]) -> tuple[bytes, list[bytes]]:
        """The name of the field that holds the conversation, and its encoded items."""

    def body(self, messages: Sequence[Message], choice: str | Json) -> bytes:
        name, items = self.history(messages)
        chosen = self.choice(choice) if isinstance(choice, str) else choice
        tail = b',"tool_choice":' + encode(chosen) if self.tools else b""
        return b'%s,"%s":[%s]%s}' % (self._head, name, b",".join(filter(None, items)), tail)

    def encoded(self, messages: Sequence[Message]) -> list[bytes]:
        """Each message's items, as JSON without the brackets of a list."""
        parts, origin = [], self.endpoint.origin
        for position, message in enumerate(messages):
            if (part := message.encoded.get((origin, position))) is None:
                part = message.encoded[origin, position] = encode(self.items_at(messages, position))[1:-1]
            parts.append(part)
        return parts

    def items_at(self, messages: Sequence[Message], position: int) -> list[Json]:
        """Signatures and call ids mean something only to the provider that made them, so others get none."""
        message = messages[position]
        if message.origin != self.endpoint.origin:
            reply = position - 1 if message.role == "tool" else position
            calls = (replace(call, id=new_id(reply, index)) for index, call in enumerate(message.calls))
            message = replace(message, calls=tuple(calls), native=None)
        return self.items(message, messages[position - 1] if position else None)


def new_id(position: int, index: int) -> str:
    """An id for a call that has none, or another provider's: nine letters and digits suit every API."""
    return digest(position, index)[:9]


def sendable(name: str) -> str:
    """A model may invent a name that its own provider then refuses in the history."""
    return re.sub("[^A-Za-z0-9_-]", "_", name[:64])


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
        self.text = progress.text
        self.reasoning: list[str] = []
        self.calls: list[Draft] = []
        self.usage: Json = {}
        self.finish = ""  # the provider's own reason
        self.refused = False
        self.complete = False  # the provider has said that the reply is over
        self._listener = progress.listener

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self, reply: Json) -> None: ...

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
        used = replace(self.counts(), reported_cost=reported_cost(self.usage))
        if used.input is not None:
            used = replace(used, cache_read=used.cache_read or 0, cache_write=used.cache_write or 0)
        return used if used.output is None else replace(used, reasoning=used.reasoning or 0)

    def check(self, event: Json) -> None:
        if event.get("error") or event.get("type") == "error":
            raise failure(event)

    def add_text(self, text: str | None) -> None:
        if text:
            self._add(self.text, text)
            if self._listener:
                self._listener(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self._add(self.reasoning, text)
            if self._listener:
                self._listener(ReasoningDelta(text))

    def open_call(self) -> Draft:
        if len(self.calls) == MAX_CALLS:
            raise ProviderError(f"The reply has more than the limit of {MAX_CALLS:,} calls.")
        self.calls.append(Draft(len(self.calls)))
        return self.calls[-1]

    def add_arguments(self, call: Draft, arguments: object) -> None:
        if arguments is not None:
            text = arguments if isinstance(arguments, str) else dumps(arguments)
            self._add(call.fragments, text)
            if self._listener:
                self._listener(ArgumentsDelta(call.index, call.name, text))

    def _add(self, parts: list[str], text: str) -> None:
        if text.__class__ is not str:
            raise TypeError("text was expected")
        if not self.progress.size:
            self.progress.first_token = time.perf_counter()
        self.progress.size += len(text)
        if self.progress.size > MAX_REPLY:
            raise ProviderError(f"The reply is longer than the limit of {MAX_REPLY:,} characters.")
        parts.append(text)

    def message(self, position: int) -> Message:
        """The reply, which will stand at `position` in its conversation."""
        finish = _FINISH.get(self.finish.lower(), "refusal" if self.refused else "")
        calls: dict[str, Proposal] = {}
        for draft in self.calls:
            usable = draft.id and draft.id.isprintable() and draft.id not in calls
            id_ = draft.id if usable else new_id(position, draft.index)
            # A server may have patched up the last call's JSON, so parsing it proves nothing.
            cut = bool(finish) and draft is self.calls[-1]
            name = join([draft.name]) or "unnamed"
            calls[id_] = Proposal(id_, name, "{}", CUT_OFF) if cut else Proposal.read(id_, name, join(draft.fragments))
        proposals = tuple(calls.values())
        native = self.native(proposals)
        check_plain(native)
        return Message(
            "assistant",
            join(self.text),
            calls=proposals,
            reasoning=join(self.reasoning),
            finish_reason=finish or ("tool_calls" if calls else "stop"),
            native=native,
        )
