"""What happens in a run. `on_event` and the notebook's transcript both receive these, and none changes later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .calls import CallRecord
    from .messages import Message
    from .usage.rows import Usage


@dataclass(slots=True)
class RunStarted:
    """A run begins, or is resumed."""

    model: str
    earlier_runs: int  # how many runs the conversation already holds
    usage: Sequence[Usage] = ()  # what a resumed run has used so far
    follows: str = ""  # the first words of the prompt before this one


@dataclass(slots=True)
class TextDelta:
    """More of the answer."""

    text: str


@dataclass(slots=True)
class ReasoningDelta:
    """More of the model's reasoning."""

    text: str


@dataclass(slots=True)
class ArgumentsDelta:
    """More of a call's arguments."""

    index: int  # of the call in its reply
    name: str
    text: str


@dataclass(slots=True)
class Retrying:
    """A request failed and will be sent again. Its deltas are withdrawn."""

    reason: str
    wait_s: float


@dataclass(slots=True)
class Replied:
    """The model's whole message, which replaces its deltas."""

    message: Message


@dataclass(slots=True)
class UsageCounted:
    """A request has ended, well or not."""

    usage: Usage
    window: int | None = None  # the model's context window, where it is known better than by the price list


@dataclass(slots=True)
class CallProposed:
    """The model wants a call, which has not yet been checked."""

    call: CallRecord


@dataclass(slots=True)
class CallDecided:
    """A call was allowed and is about to run, or was turned down."""

    call: CallRecord


@dataclass(slots=True)
class CallFinished:
    """A call has its result."""

    call: CallRecord


@dataclass(slots=True)
class Notice:
    """Something that the person should know."""

    text: str


Delta = TextDelta | ReasoningDelta | ArgumentsDelta
Event = RunStarted | Delta | Retrying | Replied | UsageCounted | CallProposed | CallDecided | CallFinished | Notice
Listener = Callable[[Event], object]
