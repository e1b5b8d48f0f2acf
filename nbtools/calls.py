"""A tool call, what can be decided about it, and the record of what became of it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._util.text import Json, canonical
from .messages import Result


@dataclass(frozen=True)
class Operation:
    """An earlier attempt at the same `once` call. With no `result`, its outcome is unknown."""

    id: str
    attempt: int
    started: datetime
    source_changed: bool = False
    result: Result | None = None
    arguments: Json | None = None  # those that it ran with, if the journal has them
    doubt: str = ""  # why nobody can tell whether the new call is a repeat of this one; empty if it surely is

    def __str__(self) -> str:
        when = f"{self.started.astimezone():%Y-%m-%d %H:%M:%S %Z}"
        source = f"The tool's source has {'' if self.source_changed else 'not '}changed since."
        if self.doubt:
            outcome = "ran" if self.result else "started"
            unknown = "" if self.result else " It did not finish, so its outcome is unknown."
            return f"This may repeat a call that {outcome} at {when}: {self.doubt}{unknown}"
        if self.result:
            return f"This call already ran at {when}. {source}"
        return f"This call started at {when} and did not finish, so its outcome is unknown. {source}"


@dataclass(frozen=True)
class ToolCall:
    """A call whose arguments passed the tool's schema."""

    id: str
    name: str
    arguments: Json
    earlier: Operation | None = None  # for an approver: set when a `once` call is a repeat
    operation_id: str | None = None  # for a running `once` tool: its idempotency key


@dataclass(frozen=True)
class Approve:
    """Run the call, with other `arguments` if given. Only `again=True` repeats a `once` call.

    Where a `once` call may or may not be a repeat, say which: `again=True` runs it, and `reuse=True` takes the
    earlier result.
    """

    arguments: Json | None = None
    again: bool = False
    reuse: bool = False


@dataclass(frozen=True)
class Reject:
    """Do not run the call (or, in a review, withhold its result). The model is told the reason."""

    reason: str = ""


@dataclass(frozen=True)
class Respond:
    """Give the model this result in the tool's place."""

    result: Any


Decision = Approve | Reject | Respond


def changed(before: Json, after: Json) -> list[str]:
    """The names of the arguments that an edit added, left out or altered."""
    names = dict.fromkeys([*before, *after])
    return [n for n in names if canonical([n in before, before.get(n)]) != canonical([n in after, after.get(n)])]


def approve_all(call: ToolCall, result: Result | None = None) -> Approve:
    """An approver, or a reviewer, that allows everything."""
    return Approve()


Decider = Literal["policy", "person", "always", "approver", "unattended", "replay", "resume"]
Status = Literal[
    "pending",  # not started; `resume()` takes it up
    "skipped",  # not started, and the conversation moved on
    "running",
    "ok",
    "error",
    "interrupted",
    "invalid",
    "denied",
    "rejected",
    "answered",
    "withheld",
    "replaced",  # in a review
    "reused",
    "replayed",
]


@dataclass(frozen=True)
class Printed:
    """Text that a tool wrote to stdout or stderr."""

    text: str


@dataclass(frozen=True)
class Displayed:
    """Something that a tool displayed, as Jupyter's MIME bundle. An `update` replaces the one with its `id`."""

    data: Json
    metadata: Json = field(default_factory=dict)
    id: str | None = None
    update: bool = False


@dataclass(frozen=True)
class Cleared:
    """A tool called `clear_output`, which takes away its own output so far, and nothing else."""


Output = Printed | Displayed | Cleared


@dataclass(frozen=True, eq=False)
class CallRecord:
    """A call as it stood at one moment: an item of `reply.calls`, a row of `chat.calls`, or part of an event."""

    run: int
    iteration: int
    id: str
    name: str
    proposed: Json | None  # None if the model's arguments could not be read
    arguments: Json | None = None  # as allowed, after any edit
    decision: Literal["approved", "edited", "rejected", "responded", "denied"] | None = None
    decided_by: Decider | None = None
    status: Status = "pending"
    result: Any = None  # the tool's own value, whole; or, if it gave none, what the model was told
    wait_s: float | None = None
    duration_s: float | None = None
    row: str | None = None  # the label of its row in a `map`
    reviewed: bool = field(default=False, repr=False)  # so nothing beyond `sent` was released
    sent: Result | None = field(default=None, repr=False)
    printed: str = field(default="", repr=False)
    traceback: str = field(default="", repr=False)
    outputs: tuple[Output, ...] = field(default=(), repr=False)  # all that it printed and displayed, in order

    @property
    def key(self) -> tuple[int, int, str]:
        """The same in every snapshot of one call."""
        return self.run, self.iteration, self.id
