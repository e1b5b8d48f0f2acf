"""All that one `ask`, `resume` or `map` works with, and one call's way through it."""

from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .._util.text import Json, canonical, dumps
from ..calls import CallRecord, Operation, Status, ToolCall, changed
from ..events import CallFinished, Event
from ..messages import Result
from ..settings import Settings
from ..storage.journal import Journal
from ..storage.replay import RecordedCall, Replay
from ..tools.invoke import Outcome
from ..tools.tool import Tool
from ..ui.base import UI, Question
from ..usage.ledger import Ledger
from .drivers import Runner


@dataclass
class Context:
    settings: Settings
    tools: dict[str, Tool]
    runner: Runner
    ui: UI
    ledger: Ledger
    journal: Journal
    replay: Replay | None
    secrets: list[str]

    def emit(self, event: Event) -> None:
        self.ui.handle(event)
        if self.settings.on_event:
            self.settings.on_event(event)

    def settle(self, record: CallRecord, status: Status, sent: Result) -> None:
        """Give a call that did not run its one result."""
        record.status, record.sent, record.result = status, sent, sent.text
        self.emit(CallFinished(record))


@dataclass(eq=False)
class Step:
    """A call that passed its schema."""

    index: int
    record: CallRecord
    tool: Tool
    arguments: Json
    values: Json  # the same, as the Python values that the function gets
    recorded: RecordedCall | None = None  # what the replay file says became of it
    question: Question | None = None
    review: Literal["none", "approved", "replaced", "withheld"] = "none"
    failed: bool = False
    operation: Operation | None = None
    future: Future[Outcome] | None = field(default=None, repr=False)

    @property
    def overlaps(self) -> bool:
        """A `once` tool runs alone and here: its intent is written just before, and no engine may retry it."""
        return self.tool.parallel and not self.tool.once

    @property
    def edited(self) -> bool:
        return canonical(self.arguments) != canonical(self.record.proposed)

    def call(self, **more: Any) -> ToolCall:
        """A copy for the user's code, which cannot change what runs by changing it."""
        return ToolCall(self.record.id, self.record.name, deepcopy(self.arguments), **more)

    def noted(self, result: Result, *notes: str) -> Result:
        """The result, led by what the model must know to read it rightly."""
        if self.edited:
            notes = (self._edit(), *notes)
        lead = "".join(f"[Note: {note}]\n" for note in notes)
        return replace(result, text=lead + result.text) if lead else result

    def _edit(self) -> str:
        if len(whole := dumps(self.arguments)) <= 1000:
            return f"a person changed the arguments to {whole}"
        names = changed(self.record.proposed or {}, self.arguments)  # the rest would be paid for again and again
        edits = (f"{n} to {dumps(self.arguments[n])}" if n in self.arguments else f"{n} to be left out" for n in names)
        return f"a person changed the arguments, and only these: {', '.join(edits)}"
