"""All that a chat has used and called. Undoing a run, or resetting the chat, takes nothing out of it."""

import uuid
from dataclasses import dataclass, field
from typing import Protocol

from ..calls import CallRecord
from .rows import Usage


class Recordable(Protocol):
    """A call, whose record changes as it goes on."""

    @property
    def record(self) -> CallRecord: ...


@dataclass
class Ledger:
    """Its `id` tells its run numbers from those of other chats in the journal."""

    runs: int = 0
    usage: list[Usage] = field(default_factory=list)
    calls: list[Recordable] = field(default_factory=list)
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])

    def new_run(self) -> int:
        self.runs += 1
        return self.runs

    @property
    def records(self) -> list[CallRecord]:
        return [call.record for call in self.calls]
