"""One run: what was asked and from where, its messages and calls, and the `Reply` that it ends in."""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .._util.text import Json, count, first_words, parse, shorten
from ..calls import CallRecord
from ..events import CallFinished, CallProposed, Event, Replied
from ..messages import Message, Shortening
from ..storage.replay import Occurrence
from ..usage.attribution import Scales
from ..usage.gauge import Gauge
from ..usage.rows import Total, Usage
from .answers import Output
from .call_state import CallState
from .response import Response


@dataclass(repr=False)
class Reply:
    """How a run ended. `value` is the typed answer, if one was asked for."""

    text: str
    finish_reason: str  # "stop", "length", "refusal" or "content_filter"
    reasoning: str
    value: Any
    calls: list[CallRecord]
    usage: list[Usage]

    @property
    def total(self) -> Total:
        return Total.of(self.usage)

    @property
    def cost(self) -> float | None:
        """None if any part of it is unknown; `total` then has the rest."""
        return self.total.cost

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        answer = repr(shorten(self.text, 200) if self.value is None else self.value)
        ending = "" if self.finish_reason == "stop" else f", ended by {self.finish_reason}"
        return f"<Reply {answer}, {count(len(self.calls), 'call')}{ending}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Only a notebook shows the cost: `asyncio.run` takes a repr, and would wait for the price list."""
        printer.text(f"{repr(self)[:-1]}, {self.total.money}>")


@dataclass(frozen=True)
class Task:
    """What a run was asked for, besides its prompt. Whatever is None follows the chat's settings, on a resume too."""

    output: Any = None  # the type of a typed answer
    tools: Any = None  # in place of the chat's
    only: Collection[str] | None = None  # by name, so that a resumed run gets the tools as they are then
    tool_choice: str | Json | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # changes for this run alone, such as another model
    decide_afresh: bool = False  # take replies from the replay file, but no decisions or results
    on_page: bool = False  # a page shows the prompt, so it stays in the conversation if it is interrupted


@dataclass(frozen=True)
class Origin:
    """Where a run was asked from. Outside IPython all of it is unknown."""

    notebook: str | None = None
    cell: str | None = None  # the front end's id for it
    source: str = field(default="", repr=False)  # that cell's text
    execution: int | None = None  # tells one running of the cell from the next
    row: str | None = None  # the label of a `map`'s row


@dataclass(eq=False)
class Run:
    """It outlives an error or an interrupt, so that it can be resumed."""

    task: Task
    origin: Origin
    settled: list[Message]  # its own messages, up to the results of the latest reply
    output: Output | None = None
    missing_output: str | None = None  # the name of its answer's type, which a saved chat cannot hold
    number: int = 0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same after a save and a load
    iteration: int = 0
    usage: list[Usage] = field(default_factory=list)
    calls: list[CallState] = field(default_factory=list)
    latest_calls: list[CallState] = field(default_factory=list)  # the calls of the latest reply
    reply: Reply | None = None

    # Where the latest reply came from.
    replay_key: str = ""
    replayed: bool = False
    loaded_from_file: bool = False
    occurrence: Occurrence | None = None  # which of several equal runs this is, in a replay file

    scales: Scales = field(default_factory=Scales)
    gauge: Gauge = field(default_factory=Gauge)
    shortening: Shortening | None = None  # the latest that was made during this run
    interrupted_text: str | None = None  # after an interrupt, the part of an answer that had arrived
    unseen: bool = False  # the page lost it
    markers: list[Callable[[bool], None]] = field(default_factory=list)  # one for each transcript of it

    @property
    def prompt(self) -> str:
        return self.settled[0].text

    @property
    def title(self) -> str:
        return first_words(self.prompt.strip().partition("\n\n")[0])  # attachments follow a blank line

    @property
    def begun(self) -> bool:
        return self.number > 0

    @property
    def messages(self) -> list[Message]:
        """The results of the latest reply are derived from its calls, so they are right at any moment."""
        if not self.latest_calls:
            return self.settled
        reply, results = self.settled[-1], tuple(call.result for call in self.latest_calls)
        return [*self.settled, Message("tool", calls=reply.calls, results=results, run=reply.run, origin=reply.origin)]

    @property
    def pending(self) -> list[CallState]:
        return [call for call in self.latest_calls if call.status == "pending"]

    def close_step(self) -> None:
        """The latest reply's calls are over, and their results will not change."""
        self.settled, self.latest_calls = self.messages, []

    def add_message(self, response: Response, used_ids: set[str]) -> None:
        """Add the model's message, with a pending call for each that it proposes."""
        message = response.message
        self.replay_key, self.replayed = response.replay_key, response.replayed
        self.iteration += 1
        self.loaded_from_file = False
        self.settled.append(replace(message, run=self.number))
        for index, proposal in enumerate(message.calls):
            # Some servers number each reply's calls from 0, and a late decision must not fit a newer call.
            id_ = self.distinct_id(proposal.id) if proposal.id in used_ids else proposal.id
            used_ids.add(proposal.id)
            proposed = None if proposal.problem else parse(proposal.arguments)
            record = CallRecord(self.number, self.iteration, id_, proposal.name, proposed, row=self.origin.row)
            self.latest_calls.append(CallState(record, index, proposal.problem))

    def distinct_id(self, id_: str) -> str:
        return f"{id_}#{self.number}.{self.iteration}"

    def add_reminder(self, text: str) -> None:
        self.close_step()
        self.settled.append(Message("user", text, run=self.number))

    def was_reminded(self, text: str) -> bool:
        return any(message.role == "user" and message.text == text for message in self.settled[1:])

    def end(self, message: Message, value: Any = None) -> Reply:
        self.close_step()
        text = message.text if self.output is None else self.output.as_text(value)
        finish = message.finish_reason if self.output is None else "stop"
        self.reply = Reply(text, finish, message.reasoning, value, [call.record for call in self.calls], self.usage)
        if self.occurrence:
            self.occurrence.taken = True
        return self.reply

    def abandon(self) -> None:
        """The conversation moves on without this run's pending calls, or a prompt that nothing answered."""
        for call in self.latest_calls:
            call.skip()
        self.close_step()
        if self.task.on_page and self.interrupted_text is not None:
            if self.interrupted_text.strip():
                said = Message("assistant", self.interrupted_text, finish_reason="interrupted", run=self.number)
                self.settled.append(said)
        elif self.settled and self.settled[-1].role == "user":
            self.settled.pop()
        self.interrupted_text = None

    def mark(self, included: bool) -> None:
        """Tell its transcript, and the count of equal runs, whether it stands."""
        if self.occurrence:
            self.occurrence.taken = included and self.reply is not None
        for marker in self.markers:
            marker(included)

    def let_go(self) -> None:
        for call in self.calls:
            call.let_go()

    def fork(self, number: int | None = None) -> Self:
        """A copy that can go on by itself. It has its own open calls, and none of the decisions about them."""
        other = replace(
            self,
            settled=list(self.settled),
            usage=list(self.usage),
            latest_calls=[],
            markers=[],
            scales=Scales(),
            unseen=False,
        )
        if number:
            other.number = number
            other.settled = [replace(message, run=number) for message in self.settled]
        other.occurrence = copy(self.occurrence)
        other.latest_calls = [call.fork(other.number) for call in self.latest_calls]
        other.calls = [call for call in other.latest_calls if call.status == "pending" or call.unreviewed]
        return other

    def past_events(self) -> Iterator[Event]:
        """What a page needs to draw the run so far."""
        replies = [message for message in self.settled if message.role == "assistant"]
        by_iteration: dict[int, list[CallRecord]] = {}
        for call in self.calls:
            by_iteration.setdefault(call.record.iteration, []).append(call.record)
        for iteration, message in enumerate(replies, 1):
            yield Replied(message)
            for record in by_iteration.get(iteration, ()):
                waits = record.status == "pending" or any(c.unreviewed for c in self.latest_calls if c.record is record)
                yield CallProposed(record) if waits else CallFinished(record)
