"""What happens in a run. `on_event` and the notebook's transcript both receive these."""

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
    model: str
    earlier_runs: int  # how many runs the conversation already holds
    usage: Sequence[Usage] = ()  # what a resumed run has used so far
    follows: str = ""  # the first words of the prompt before this one


@dataclass(slots=True)
class TextDelta:
    text: str


@dataclass(slots=True)
class ReasoningDelta:
    text: str


@dataclass(slots=True)
class ArgumentsDelta:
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
    usage: Usage
    window: int | None = None  # the model's context window, where it is known better than by the price list


@dataclass(slots=True)
class CallProposed:
    call: CallRecord


@dataclass(slots=True)
class CallDecided:
    call: CallRecord


@dataclass(slots=True)
class CallFinished:
    call: CallRecord


@dataclass(slots=True)
class Notice:
    text: str


Delta = TextDelta | ReasoningDelta | ArgumentsDelta
Event = RunStarted | Delta | Retrying | Replied | UsageCounted | CallProposed | CallDecided | CallFinished | Notice
Listener = Callable[[Event], object]
