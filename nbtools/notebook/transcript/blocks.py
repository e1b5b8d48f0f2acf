"""A run's events as blocks of HTML and plain text."""

import asyncio
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from textwrap import indent

from IPython.core.getipython import get_ipython

from ... import events
from ..._util.text import pretty, shorten, visible
from ...calls import CallRecord
from ...errors import Stopped
from ...messages import Message
from ...tools.results import CUT, is_a
from ...ui.labels import ENDINGS, call_line, heading, outcome, signature, typed_answer
from ...usage.rows import Total, Usage
from . import html


@dataclass
class Block:
    """A line of our own. A `final` block will not change, so it is drawn once."""

    words: str = ""
    css: str = "nbt-warn"
    final: bool = True
    _drawn: str | None = None

    def html(self) -> str:
        if self._drawn is not None:
            return self._drawn
        final = self.final  # read first: another thread may finish the block meanwhile
        drawn = self.draw()
        self._drawn = drawn if final else None
        return drawn

    def draw(self) -> str:
        return html.line(self.css, self.words)

    def plain(self) -> str:
        return f"[{self.words}]"


@dataclass
class Stream(Block):
    """Text, reasoning, or the arguments of a call that is still arriving."""

    kind: str = "text"
    pieces: list[str] = field(default_factory=list)
    paragraphs: dict[str, str] = field(default_factory=dict)

    def draw(self) -> str:
        source = "".join(self.pieces)
        if self.kind == "text":
            return html.markdown(source, self.paragraphs)
        if self.kind == "reasoning":
            return html.fold("Reasoning", html.markdown(source, self.paragraphs), "nbt-reasoning")
        tail = source if self.final or len(source) < 1500 else "…" + source[-1500:]
        return html.line("nbt-dim", self.words) + html.pre(tail)

    def plain(self) -> str:
        return "" if self.kind == "reasoning" else "".join(self.pieces).encode(errors="replace").decode()


@dataclass(kw_only=True)
class Call(Block):
    record: CallRecord
    table: str = ""

    def draw(self) -> str:
        record, sent = self.record, self.record.sent if self.record.status != "running" else None
        title = f"<code><b>{html.text(shorten(record.name, 100))}</b>{html.text(signature(record))}</code>"
        words = "to review" if record.status == "withheld" and not self.final else outcome(record)
        state = html.tag("span", f"nbt-state nbt-{record.status}", html.text(words))
        arguments = record.proposed if record.arguments is None else record.arguments
        inside = html.pre(_ends(pretty(arguments), 200_000)) if arguments and self.final else ""
        if record.decision == "edited":
            inside += html.changes(record.proposed or {}, record.arguments or {})
        if sent:
            by = f" ({record.decision} by {_WHO[record.decided_by]})" if record.decided_by else ""
            inside += html.line("nbt-dim", f"The model was told{by}:") + html.pre(sent.text)
        below = html.pre(_ends(record.printed)) + html.pre(_trace(record), "nbt-trace")
        below += self.table
        if sent:
            below += html.images(sent.images)
            below += html.line("nbt-warn", _CUT_NOTICE * (CUT in sent.text[-200:]))
        return html.fold(title + state, inside, "nbt-call") + (below and html.tag("div", "nbt-below", below))

    def plain(self) -> str:
        record = self.record
        details = (_ends(record.printed), _trace(record) or (record.sent and shorten(record.sent.text, 500)))
        return "\n".join([f"> {call_line(record)}", *(indent(visible(d).rstrip(), "    ") for d in details if d)])


_WHO = {"person": "you", "always": "Always allow", "unattended": "NBTOOLS_UNATTENDED"}
_WHO |= {"policy": "its policy", "approver": "the approver", "replay": "the replay file"}
_CUT_NOTICE = "The result was cut for the model (max_result_chars). It is whole in reply.calls."


def _trace(record: CallRecord) -> str:
    """A cell goes by its number, as in IPython's own tracebacks, and not by its temporary file."""
    name_of = getattr(getattr(get_ipython(), "compile", None), "format_code_name", lambda _: None)
    return re.sub('File "(.*?)"', lambda match: " ".join(name_of(match[1]) or [match[0]]), _ends(record.traceback))


def _ends(text: str, limit: int = 20_000) -> str:
    """Long output by its two ends, and a progress bar by its last state."""
    if len(text) > limit:
        text = (
            f"{text[: limit // 2]}\n[… {len(text) - limit:,} more characters, in reply.calls …]\n{text[-limit // 2 :]}"
        )
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


class Transcript:
    """One thread adds events, and another may draw. Without `everything` it keeps only notices, as for a `map`."""

    def __init__(self, everything: bool) -> None:
        self.blocks: list[Block] = []
        self._everything = everything
        self._drafts: dict[object, Stream] = {}  # the reply that is arriving
        self._calls: dict[CallRecord, Call] = {}
        self._usage: deque[Usage] = deque()  # still to be priced, which is left to whoever draws
        self._total = Total()

    def add(self, event: events.Event, secrets: Sequence[str]) -> None:
        match event:
            case events.Notice(text):
                self.blocks.append(Block(text))
            case _ if not self._everything:
                pass
            case events.TextDelta(text):
                self._draft("text", "text").append(text)
            case events.ArgumentsDelta(index, name, text):
                self._draft(index, "arguments", name).append(text)
            case events.ReasoningDelta(text):
                self._draft("reasoning", "reasoning").append(text)
            case events.RunStarted():
                self.blocks.append(Block(heading(event), "nbt-head"))
                self._usage += event.usage
            case events.Retrying(reason, wait):
                self._withdraw([Block(f"{reason} Trying again in {wait:.1f} s.")])
            case events.Replied(message):
                self._withdraw(_blocks(message, self._drafts))
            case events.UsageCounted(usage):
                self._usage.append(usage)
            case events.CallProposed(record) | events.CallDecided(record) | events.CallFinished(record):
                if record not in self._calls:
                    self.blocks.append(self._calls.setdefault(record, Call(final=False, record=record)))
                if is_a(record.result, "pandas", "DataFrame", "Series"):  # now, before a later call can change it
                    self._calls[record].table = html.table(record.result, secrets)
                self._calls[record].final = isinstance(event, events.CallFinished)

    def _draft(self, key: object, kind: str, name: str = "") -> list[str]:
        if key not in self._drafts:
            self.blocks.append(self._drafts.setdefault(key, Stream(name, final=False, kind=kind)))
        return self._drafts[key].pieces

    def _withdraw(self, instead: list[Block]) -> None:
        self.blocks[len(self.blocks) - len(self._drafts) :] = instead
        self._drafts.clear()

    def _sum(self) -> str:
        while self._usage:
            self._total.add(self._usage.popleft())
        return str(self._total) if self._total != Total() else ""

    def footer(self) -> str:
        return html.line("nbt-foot", self._sum())

    def freeze(self, error: BaseException | None) -> dict[str, str]:
        """The whole record, as a notebook saves it."""
        if error and self._everything:
            interrupted = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
            ending = (
                "Interrupted"
                if interrupted
                else "Stopped"
                if isinstance(error, Stopped)
                else f"Ended by {type(error).__name__}"
            )
            self.blocks.append(
                Block(f"{ending}. {'The unfinished reply is not kept. ' * bool(self._drafts)}Resume to carry on.")
            )
        for block in self.blocks:
            block.final = True
        body = "".join(block.html() for block in self.blocks) + self.footer()
        lines = [*(block.plain() for block in self.blocks), self._sum() and f"[{self._sum()}]"]
        page = html.style() + html.tag("div", f"nbt {html.NO_MATHS}", body)
        return {"text/html": page, "text/plain": "\n".join(filter(None, lines))} if body else {}


def _blocks(message: Message, drafts: dict[object, Stream]) -> list[Block]:
    parts = {"reasoning": message.reasoning, "text": message.text, "answer": typed_answer(message)}
    blocks: list[Block] = [
        Stream(kind=kind, pieces=[text], paragraphs=drafts[kind].paragraphs if kind in drafts else {})
        for kind, text in parts.items()
        if text.strip()
    ]
    return [*blocks, Block(ENDINGS[message.finish_reason])] if message.finish_reason in ENDINGS else blocks
