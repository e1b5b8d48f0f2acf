"""From a `Request` to the bytes that are sent: all that the three formats have in common."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ..._util.text import Json, digest, encode
from ...errors import SettingError
from ...messages import Message
from ..base import Effort, Request, Setup
from ..choices import fitted_choice
from ..endpoint import Endpoint
from ..rules import Rules
from .definitions import Definitions
from .history import History
from .limits import Limit

# What stands between two messages that may not follow each other.
ACKNOWLEDGEMENT = Message("assistant", "Noted.")
CONTINUATION = Message("user", "Continue.")
# What to send as an effort in OpenAI's formats, in order of preference. Not every model can stop thinking.
EFFORTS = {"off": ("none", "minimal", "low"), "low": ("low",), "medium": ("medium",), "high": ("high",)}


@dataclass(frozen=True)
class Written:
    """A request's body, with what is needed to learn from its refusal or to accept its reply."""

    body: bytes
    rules: Rules
    request: Request
    history: History
    thinking_option: str
    own_limit: int | None  # the limit on the reply, if it is ours and not the user's


class Writer(ABC):
    """Writes one run's requests. All that stays the same comes first, so that providers can cache it."""

    history_field: ClassVar[bytes] = b"messages"

    def __init__(self, endpoint: Endpoint, rules: Rules, setup: Setup) -> None:
        if setup.params.keys() & {"messages", "input", "tool_choice"}:
            raise SettingError("params cannot hold messages, input or tool_choice. Use ask() and chat.tool_choice.")
        self.endpoint = endpoint
        self.rules = rules
        self.setup = setup
        self.definitions = Definitions(setup.tools, rules)
        options = self.thinking_options(setup.reasoning_effort)
        self._thinking_option = next((name for name in options if name not in rules.refused_thinking), "")
        fields = {"model": endpoint.model, "stream": setup.stream, **self.head()}
        fields |= options.get(self._thinking_option, {})
        for name, value in setup.params.items():
            fields[name] = _combined(name, fields.get(name), value)
        self._limit = self.limit(fields)
        sent = {name: value for name, value in fields.items() if value is not None and name not in self._limit.names}
        self._head = encode(sent).removesuffix(b"}")  # left open for the conversation
        # A message's wire form depends on these alone, so it can be kept on the message from one run to the next.
        self._style = (
            f"{endpoint.origin} {rules.needs_reasoning_content, rules.needs_signatures, rules.user_after_tool}"
        )
        bound_to = [self.definitions.sent, setup.system, setup.params.get("tools"), setup.params.get("system")]
        self._empty = self._latest = History((hashlib.sha256(encode(bound_to)), 0))

    @abstractmethod
    def head(self) -> Json:
        """The fields that are the same in each request of the run, but for thinking and the limit."""

    @abstractmethod
    def thinking_options(self, effort: Effort | None) -> dict[str, Json]:
        """The ways to ask for this effort, by name, the best first. If all are refused, nothing is asked."""

    @abstractmethod
    def limit(self, fields: Json) -> Limit:
        """How the format limits a reply. `fields` has the user's params in it."""

    @abstractmethod
    def choice(self, choice: str) -> str | Json:
        """One of `CHOICES`, or a tool's name, in the format's own terms."""

    @abstractmethod
    def items(self, message: Message) -> list[Json]:
        """One message in the format's own terms. An empty reply has no items."""

    @abstractmethod
    def without_thinking(self, native: Any) -> Any:
        """A reply as `Reader.native` made it, less its thinking."""

    def framed(self, history: list[bytes]) -> list[bytes]:
        """The conversation's items, with whatever the format adds to them."""
        return history

    def write(self, request: Request) -> Written:
        tail, own_limit = self._limit.fields(request)
        messages = request.messages
        if self.setup.tools:
            choice, instruction = fitted_choice(request, self.rules, tail.get("thinking"))
            tail = {"tool_choice": self.choice(choice) if isinstance(choice, str) else choice, **tail}
            if instruction:
                messages = [*messages, Message("user", instruction)]
        history = self._history(messages)
        closing = b"," + encode(tail)[1:] if tail else b"}"
        body = b'%s,"%s":[%s]%s' % (self._head, self.history_field, b",".join(self.framed(history.parts)), closing)
        return Written(body, self.rules, request, history, self._thinking_option, own_limit)

    def accept(self, reply: Message, written: Written) -> Message:
        """The reply with real names in its calls, and with an `origin` that says who may see its thinking again."""
        origin = self.endpoint.origin
        if reply.native and self.without_thinking(reply.native) != reply.native:
            origin = self._bound_origin(written.history)
        return replace(reply, calls=self.definitions.restore(reply.calls), origin=origin)

    def _history(self, messages: Sequence[Message]) -> History:
        latest = self._latest  # The rows of a `map` share a writer, and each replaces this.
        history = (latest if latest.leads_to(messages) else self._empty).copy()
        for position in range(len(history.messages), len(messages)):
            self._add(history, messages, position)
        self._fill(history, "assistant")
        if history.last_sent and history.last_sent.role != "assistant":  # How a reply goes depends on what follows it.
            self._latest = history
        return history

    def _add(self, history: History, messages: Sequence[Message], position: int) -> None:
        """Claude refuses thinking unless the tools, the system prompt and the messages before it are as they were.

        A reply's origin holds a hash of all that, so stale thinking is left out whatever changed.
        """
        message = messages[position]
        history.messages.append(message)
        if message.role == "assistant":
            history.replies += 1
        if message.finish_reason == "pause" and not self._is_resumed(messages, position):
            message = replace(message, native=None, finish_reason="stop")  # it may end in half of a search
        if not (part := self._encoded(message, position, self.rules.takes_thinking_back)):
            return
        self._fill(history, message.role)
        if self.rules.binds_thinking and message.native and message.origin != self._bound_origin(history):
            part = self._encoded(message, position, thinking=False)
        history.parts.append(part)
        history.last_sent = message

    def _fill(self, history: History, role: str) -> None:
        """Add what must come before a message in this role, if anything must."""
        if history.last_sent and (filler := self._between(history.last_sent, role)):
            history.parts.append(self._encoded(filler, 0, thinking=False))

    def _between(self, previous: Message, role: str) -> Message | None:
        if previous.role == "assistant":
            return CONTINUATION if role == "assistant" and previous.finish_reason != "pause" else None
        allowed = self.rules.user_after_tool if previous.role == "tool" else self.rules.user_after_user
        return ACKNOWLEDGEMENT if role == "user" and not allowed else None

    def _is_resumed(self, messages: Sequence[Message], position: int) -> bool:
        """Whether the provider that paused this reply has finished it since, or is about to be asked to."""
        if not self.rules.resumes_paused_reply:
            return False
        for message in messages[position:]:
            if message.role != "assistant" or not (message.native and self._is_own(message)):
                return False
            if message.finish_reason != "pause":
                return True
        return True

    def _is_own(self, message: Message) -> bool:
        return message.origin.startswith(self.endpoint.origin)

    def _encoded(self, message: Message, position: int, thinking: bool) -> bytes:
        key = (self._style, position, thinking)
        if (part := message.encoded.get(key)) is None:
            part = message.encoded[key] = encode(self.items(self._as_sent(message, position, thinking)))[1:-1]
        return part

    def _as_sent(self, message: Message, position: int, thinking: bool) -> Message:
        """Signatures and call ids mean something only to the provider that made them, so others get none."""
        if (message.calls or message.native) and not self._is_own(message):
            reply = position - 1 if message.role == "tool" else position
            # Nine letters and digits suit every API.
            calls = (replace(call, id=digest(reply, index)[:9]) for index, call in enumerate(message.calls))
            return replace(message, calls=tuple(calls), native=None)
        if message.native and not thinking:
            return replace(message, native=self.without_thinking(message.native))
        return message

    def _bound_origin(self, history: History) -> str:
        return f"{self.endpoint.origin}/{history.digest()}"


def _combined(name: str, ours: Any, theirs: Any) -> Any:
    """A list in `params` adds to ours, and so does an object that holds an effort. Anything else replaces ours."""
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours + theirs
    if name in ("reasoning", "output_config") and isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | theirs
    return theirs
