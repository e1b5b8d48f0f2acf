"""A run's events as a list of blocks."""

import time
from collections import deque
from collections.abc import Sequence

from ... import events
from ...calls import CallRecord, Output, ToolCall
from ...messages import Message
from ...ui import labels, plain
from ...usage.rows import Total, Usage
from . import html
from .blocks import Answer, Arguments, Block, Call, Line, Reasoning, Stream, TypedAnswer
from .pieces import Piece

SILENCE_S = 2  # A wait is shown from this long.


class Transcript:
    """One thread adds events, and another may draw. Without `everything` it keeps only notices, as for a `map`."""

    def __init__(self, everything: bool) -> None:
        self.everything = everything
        self._blocks: list[Block] = []
        self._drafts: dict[object, Stream] = {}  # the reply that is arriving
        self._calls: dict[object, Call] = {}  # those that have not finished
        self._unpriced: deque[Usage] = deque()
        self._total = Total()
        self._counted: events.UsageCounted | None = None
        self._sum = ""
        self._last_event = self.changed_at = time.monotonic()

    def add(self, event: events.Event, secrets: Sequence[str]) -> None:
        self._last_event = self.changed_at = time.monotonic()
        if type(event) is events.TextDelta and (answer := self._drafts.get("text")):  # Nearly every event is this.
            answer.add(event.text)
            return
        match event:
            case events.Notice(text):
                self._add_line(text)
            case _ if not self.everything:
                pass
            case events.TextDelta(text):
                self._draft("text", Answer(secrets)).add(text)
            case events.ArgumentsDelta(index, name, text):
                (self._drafts.get(index) or self._draft(index, Arguments(secrets, name))).add(text)
            case events.ReasoningDelta(text):
                (self._drafts.get("reasoning") or self._draft("reasoning", Reasoning(secrets))).add(text)
            case events.RunStarted():
                self._blocks.append(Line(labels.heading(event), "nbt-head"))
                self._unpriced += event.usage
            case events.Retrying():
                self._replace_drafts([Line(labels.retrying(event))])
            case events.Replied(message):
                self._replace_drafts(self._blocks_of(message, secrets))
            case events.UsageCounted(usage):
                if labels.measures_window(event):
                    self._counted = event
                self._unpriced.append(usage)
            case events.CallProposed(record):
                self._call(record, secrets)
            case events.CallDecided(record):
                allowed = record.decision in ("approved", "edited")
                self._call(record, secrets).move("running" if allowed else "waiting", record)
            case events.CallFinished(record):
                self._call(record, secrets).finish(record)
                del self._calls[record.key]

    def _add_line(self, words: str) -> None:
        """A notice goes before what has not finished, since it was said before that ended."""
        unfinished: list[Block] = [*self._calls.values(), *self._drafts.values()]
        self._blocks.insert(self._blocks.index(unfinished[0]) if unfinished else len(self._blocks), Line(words))

    def _draft(self, key: object, block: Stream) -> Stream:
        if reasoning := self._drafts.get("reasoning"):
            reasoning.end()
        self._drafts[key] = block
        self._blocks.append(block)
        return block

    def _replace_drafts(self, instead: list[Block]) -> None:
        self._blocks[len(self._blocks) - len(self._drafts) :] = instead
        self._drafts.clear()

    def _blocks_of(self, message: Message, secrets: Sequence[str]) -> list[Block]:
        blocks: list[Block] = []
        for key, kind, text in (("reasoning", Reasoning, message.reasoning), ("text", Answer, message.text)):
            if text.strip():
                block = self._drafts.get(key) or kind(secrets)
                block.end(text)
                blocks.append(block)
        if typed := labels.typed_answer(message):
            blocks.append(TypedAnswer(secrets, typed))
        if ending := labels.ENDINGS.get(message.finish_reason):
            blocks.append(Line(ending))
        return blocks

    def _call(self, record: CallRecord, secrets: Sequence[str]) -> Call:
        if record.key not in self._calls:
            self._calls[record.key] = Call(record, secrets)
            self._blocks.append(self._calls[record.key])
        return self._calls[record.key]

    def output(self, record: CallRecord, output: Output) -> None:
        if call := self._calls.get(record.key):
            call.take(output)
            self.changed_at = time.monotonic()

    def under_review(self, reviewed: ToolCall) -> None:
        for call in self._calls.values():
            if call.record.id == reviewed.id:
                call.move("to review")
                self.changed_at = time.monotonic()

    def end(self, error: BaseException | None) -> None:
        for block in [*self._drafts.values(), *self._calls.values()]:
            block.end()
        if error and self.everything:
            self._blocks.append(Line(labels.ending(error, reply_lost=bool(self._drafts))))
        self.price()

    def price(self) -> None:
        """Bring the footer up to date. The first time, this loads the price list."""
        if not self._unpriced:
            return
        while self._unpriced:
            self._total.add(self._unpriced.popleft())
        self._sum = labels.footer(self._total, self._counted)
        self.changed_at = time.monotonic()

    def pieces(self) -> list[Piece]:
        return [piece for block in list(self._blocks) for piece in block.pieces()]

    def footer(self) -> list[Piece]:
        return [Piece(html.line("nbt-foot", self._sum), plain.note(self._sum))] if self._sum else []

    def status(self, at_card: bool) -> Piece:
        """The footer of a run that is under way.

        A page that has lost its kernel can be told nothing, so the line that says so is sent ahead. The style sheet
        hides it while a card is live, or else for a little longer than it takes this piece to change.
        """
        now = time.monotonic()
        silence = now - self._last_event
        running = [call.record.name for call in list(self._calls.values()) if call.state == "running"]
        doing = f"Running {', '.join(dict.fromkeys(running))}" if running else "Waiting for the model"
        wait = f"{doing}: {silence:.0f} s" if silence >= SILENCE_S and (running or not at_card) else ""
        line = html.line("nbt-foot", " · ".join(filter(None, [wait, self._sum])))
        if at_card:
            over = html.line("nbt-warn nbt-over nbt-if-dead", labels.NOT_LIVE)
        else:
            over = html.line(f"nbt-warn nbt-over nbt-if-silent nbt-beat-{int(now) // 5 % 2}", labels.GONE_QUIET)
        return Piece(over + line, plain.note(labels.UNDER_WAY))
