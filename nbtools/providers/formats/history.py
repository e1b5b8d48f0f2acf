"""A conversation as it is sent, which grows from one request to the next."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...messages import Message


@dataclass
class History:
    """Messages that have been written. The next request goes on from a copy, so it costs only its new messages."""

    hashed: tuple["hashlib._Hash", int]  # of the tools, the system prompt and this many of the parts
    messages: list[Message] = field(default_factory=list)
    parts: list[bytes] = field(default_factory=list)  # each message's items, as JSON without the brackets of a list
    last_sent: Message | None = None  # an empty reply is not sent
    replies: int = 0

    def leads_to(self, messages: Sequence[Message]) -> bool:
        # Lists are compared by identity first, so the same messages are not looked into.
        return self.messages == list(messages[: len(self.messages)])

    def copy(self) -> "History":
        return History(self.hashed, self.messages.copy(), self.parts.copy(), self.last_sent, self.replies)

    def digest(self) -> str:
        """A hash of all that a reply in the next place is bound to. Each part is hashed once, and only if need be."""
        earlier, count = self.hashed
        hashed = earlier.copy()  # Copies of this history share the earlier one.
        hashed.update(b"".join(self.parts[count:]))
        self.hashed = hashed, len(self.parts)
        return hashed.hexdigest()[:16]
