"""The state of one run, which outlives an error or an interrupt, and the `Reply` that it ends in."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._util.text import Json, count, parse, shorten
from ..calls import CallRecord
from ..errors import SettingError
from ..messages import Media, Message, Result
from ..usage.ledger import Ledger
from ..usage.rows import Total, Usage
from .answers import REQUEST, Output

NOT_STARTED = Result("Not run: the run stopped before this call started.", is_error=True)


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


@dataclass(eq=False)
class Run:
    number: int
    messages: list[Message]  # the whole conversation, which this run adds to
    tool_choice: str | Json = "auto"
    tools: Any = None  # in place of the chat's
    output: Output | None = None
    only: Collection[str] | None = None  # by name, so that a resumed run gets the tools as they are then
    label: str = ""  # tells a card's reader which row of a `map` it is for
    replaces: Collection[int] = ()  # runs that it takes the place of, if they are still the latest
    iteration: int = 0
    usage: list[Usage] = field(default_factory=list)
    calls: list[CallRecord] = field(default_factory=list)
    latest: list[CallRecord] = field(default_factory=list)  # the calls of the last reply
    request: str = ""  # the replay file's name for the request behind that reply
    second_hand: bool = False  # that reply came from a saved chat, so its calls need a fresh decision
    replayed: bool = False  # that reply came from the replay file
    reply: Reply | None = None

    def begin(self, prompt: str, images: Sequence[Media] = ()) -> None:
        if not prompt.strip():
            raise SettingError("The prompt is empty.")
        text = f"{prompt}\n\n{REQUEST}" if self.output else prompt
        self.messages = [Message("user", text, tuple(images), run=self.number)]

    def check(self, offered: Collection[str]) -> None:
        choice = self.tool_choice
        forced = self.iteration == 0 and isinstance(choice, str) and choice not in ("auto", "none")
        if forced and (not offered or choice not in ("required", *offered)):
            names = shorten(", ".join(offered), 300) or "none"
            raise SettingError(f"tool_choice is {choice!r}, which no tool can meet. The tools are: {names}.")

    def join(self, conversation: list[Message], number: int) -> None:
        while conversation and conversation[-1].run in self.replaces:
            conversation.pop()
        conversation.append(replace(self.messages[0], run=number))
        self.number, self.messages = number, conversation

    @classmethod
    def restored(cls, messages: list[Message], ledger: Ledger) -> "Run":
        """The unfinished last run of a saved chat."""
        last = messages[-1]
        run = cls(last.run, messages, second_hand=True)
        run.iteration = sum(m.role == "assistant" and m.run == last.run for m in messages)
        run.usage = [row for row in ledger.usage if row.run == run.number]
        run.calls = [record for record in ledger.calls if record.run == run.number]
        records = {r.id: r for r in run.calls if r.iteration == run.iteration}
        for call, result in zip(last.calls, last.results, strict=False):
            record = records.get(call.id) or CallRecord(
                run.number, run.iteration, call.id, call.name, None, status="invalid"
            )
            record.sent = None if record.status == "pending" else result
            record.status = "interrupted" if record.status == "running" else record.status
            run.latest.append(record)
        return run

    def add(self, message: Message) -> None:
        """Add a reply together with a result for each call, so that the conversation is valid at any moment."""
        self.iteration, self.second_hand = self.iteration + 1, False
        self.latest = [
            CallRecord(self.number, self.iteration, c.id, c.name, None if c.problem else parse(c.arguments))
            for c in message.calls
        ]
        results = Message("tool", calls=message.calls, run=self.number, origin=message.origin)
        self.messages += [message, self._answered(results)] if message.calls else [message]

    def sync(self) -> None:
        """Bring the last reply's results up to date with its calls."""
        if self.latest and self.messages and self.messages[-1].role == "tool":
            self.messages[-1] = self._answered(self.messages[-1])

    def _answered(self, message: Message) -> Message:
        return replace(message, results=tuple(record.sent or NOT_STARTED for record in self.latest))

    def abandon(self) -> None:
        """The conversation moves on without this run's pending calls, or its prompt if nothing answered it."""
        self.sync()
        for record in self.latest:
            if record.status == "pending":
                record.status, record.sent = "skipped", NOT_STARTED
        if self.messages and self.messages[-1].role == "user":
            self.messages.pop()

    def end(self, message: Message, value: Any = None) -> Reply:
        text = message.text if self.output is None else self.output.as_text(value)
        finish = message.finish_reason if self.output is None else "stop"
        self.reply = Reply(text, finish, message.reasoning, value, self.calls, self.usage)
        return self.reply
