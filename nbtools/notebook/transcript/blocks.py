"""The steps of a run, each of which draws itself."""

import re
from collections.abc import Sequence
from dataclasses import replace
from textwrap import indent

from IPython.core.getipython import get_ipython

from ..._util.text import count, hide, pretty, redact, shorten
from ...calls import CallRecord, Cleared, Displayed, Output
from ...tools.results.cutting import CUT
from ...tools.results.figures import figure_of
from ...tools.running.outputs import still_shown
from ...ui import labels, plain
from . import html
from .markdown import Markdown
from .pieces import Piece, displays_of, piece_of

_WHO = {
    "person": "you",
    "always": "Always allow",
    "unattended": "NBTOOLS_UNATTENDED",
    "policy": "its policy",
    "approver": "the approver",
    "replay": "the replay file",
    "resume": "a decision given to resume",
}
_CUT_NOTICE = "The result was cut for the model (max_result_chars). It is whole in reply.calls."
_LEFT_AS = {"waiting": "not run", "running": "interrupted", "to review": "not reviewed"}
_PREVIEW_LINES = 8


class Block:
    """One step. The run's thread changes it and counts up `version`, while another thread may be drawing it."""

    version = 0
    _drawn: tuple[int, list[Piece]] = (-1, [])

    def pieces(self) -> list[Piece]:
        version = self.version
        if self._drawn[0] != version:
            try:
                self._drawn = (version, self.draw())
            except Exception as error:  # One odd output must not take the card and the answer with it.
                self._drawn = (version, Line(f"This step cannot be shown: {error!r}").draw())
        return self._drawn[1]

    def draw(self) -> list[Piece]:
        raise NotImplementedError

    def end(self) -> None:
        """Nothing more will come."""


class Line(Block):
    """A line of our own."""

    def __init__(self, words: str, css: str = "nbt-warn") -> None:
        self._piece = Piece(html.line(css, words), plain.note(words))

    def draw(self) -> list[Piece]:
        return [self._piece]


class Stream(Block):
    """Text that arrives in deltas."""

    def __init__(self, secrets: Sequence[str], text: str = "") -> None:
        self._secrets = secrets
        self.deltas = [text]
        self.growing = not text
        self._markdown = Markdown()

    def add(self, text: str) -> None:
        self.deltas.append(text)
        self.growing = True
        self.version += 1

    def end(self, whole: str | None = None) -> None:
        if whole is not None:
            self.deltas = [whole]
        self.growing = False
        self.version += 1

    @property
    def text(self) -> str:
        return redact("".join(self.deltas), self._secrets).encode(errors="replace").decode()


class Answer(Stream):
    """What the model says."""

    def draw(self) -> list[Piece]:
        # The plain form would double what each frame sends.
        return [Piece(self._markdown.render(self.text), "" if self.growing else self.text)]


class Reasoning(Stream):
    """What the model thinks. It is open while it grows, since each redraw would close it again."""

    def draw(self) -> list[Piece]:
        inside = self._markdown.render(self.text.strip())
        return [Piece(html.fold("Reasoning", inside, "nbt-reasoning", open=self.growing))]


class Arguments(Stream):
    """The arguments of a call that is still arriving."""

    def __init__(self, secrets: Sequence[str], name: str) -> None:
        super().__init__(secrets)
        self._name = name

    def draw(self) -> list[Piece]:
        text = self.text
        tail = text if len(text) < 1500 else "…" + text[-1500:]
        return [Piece(html.line("nbt-dim", self._name) + html.pre(tail))]


class TypedAnswer(Stream):
    """The JSON of a typed answer."""

    def draw(self) -> list[Piece]:
        return [Piece(html.code(self.text, "json"), self.text)]


class Call(Block):
    """A call's line, and under it what the tool printed, displayed and returned."""

    def __init__(self, record: CallRecord, secrets: Sequence[str]) -> None:
        self.record = record
        self._secrets = secrets
        self.state = "waiting"  # What it is doing or was left as. This is empty once the record says it all.
        self._outputs: list[Output] = []
        self._returned: list[Displayed] = []

    def move(self, state: str, record: CallRecord | None = None) -> None:
        self.record = record or self.record
        self.state = state
        self.version += 1

    def finish(self, record: CallRecord) -> None:
        self._outputs = list(record.outputs) or self._outputs  # An interrupted call's record has none.
        self._returned = displays_of(record, self._secrets)  # It is formatted now, before a later call can change it.
        self.move("", record)

    def end(self) -> None:
        self.move(_LEFT_AS.get(self.state, self.state))

    def take(self, output: Output) -> None:
        if isinstance(output, Cleared):
            self._outputs = []
        else:
            self._outputs.append(output)
        self.version += 1

    def draw(self) -> list[Piece]:
        record = self.record
        record = replace(
            record, proposed=hide(record.proposed, self._secrets), arguments=hide(record.arguments, self._secrets)
        )
        below = [piece_of(output) for output in [*still_shown(list(self._outputs)), *self._returned]]
        if not self.state:
            below.append(Piece(self._outcome(), plain.call_outcome(record)))
        pieces = [Piece(self._line(record), plain.call_line(record, self.state))]
        for piece in below:
            if piece.bundle:
                pieces.append(piece)
                continue
            if pieces[-1].bundle:
                pieces.append(Piece())
            inset = html.tag("div", "nbt-below", piece.html) if piece.html else ""
            lines = filter(None, [pieces[-1].plain, indent(piece.plain.rstrip(), "    ")])
            pieces[-1] = replace(pieces[-1], html=pieces[-1].html + inset, plain="\n".join(lines))
        return [piece for piece in pieces if piece.html or piece.bundle]

    def _line(self, record: CallRecord) -> str:
        given = labels.arguments_of(record)
        title = f"<code><b>{html.text(shorten(record.name, 100))}</b>{html.text(labels.signature(given))}</code> "
        status = self.state.replace(" ", "-") or record.status
        title += html.tag("span", f"nbt-state nbt-{status}", html.text(self.state or labels.outcome(record)))
        inside = arguments(given)
        if record.decision == "edited":
            inside += html.changes(record.proposed or {}, record.arguments or {})
        if record.sent and not self.state:
            by = f" ({record.decision} by {_WHO[record.decided_by]})" if record.decided_by else ""
            inside += html.line("nbt-dim", f"The model was told{by}:") + html.pre(record.sent.text)
        return html.fold(title, inside, "nbt-call nbt-if-dead" if self.state == "waiting" else "nbt-call")

    def _outcome(self) -> str:
        """The error, or the value if it was not displayed."""
        record = self.record
        if record.traceback:
            return _traceback(record.traceback)
        if not record.sent:
            return ""
        cut = html.line("nbt-warn", _CUT_NOTICE) if CUT in record.sent.text[-200:] else ""
        if self._returned:
            return cut
        pictures = record.sent.images
        if any(isinstance(output, Displayed) for output in record.outputs):  # Those that it displayed are shown.
            pictures = pictures[-1:] if figure_of(record.result) else ()
        return html.pre(_preview(plain.value_text(record)), "nbt-value") + html.images(pictures) + cut


def arguments(values: dict[str, object] | None) -> str:
    """Each argument whole, with code as code."""
    rows = []
    for name, value in (values or {}).items():
        language = labels.language(name, value) if isinstance(value, str) else ""
        written = plain.ends(value if isinstance(value, str) and value else pretty(value), 200_000)
        rows.append(html.line("nbt-name", name) + html.code(written, language))
    return "".join(rows)


def _preview(text: str) -> str:
    lines = text.split("\n", _PREVIEW_LINES)
    return shorten("\n".join([*lines[:-1], "…"]) if len(lines) > _PREVIEW_LINES else text, 500)


def _traceback(text: str) -> str:
    """A long one is folded above its error. A cell goes by its number, as in IPython, and not by its temporary file."""
    name_of = getattr(getattr(get_ipython(), "compile", None), "format_code_name", lambda _: None)
    text = re.sub('File "(.*?)"', lambda match: " ".join(name_of(match[1]) or [match[0]]), plain.ends(text))
    lines = text.rstrip().split("\n")
    last_frame = max((number for number, line in enumerate(lines) if line.startswith("  ")), default=0)
    if len(lines) <= 12 or last_frame == len(lines) - 1:
        return html.pre(text, "nbt-trace")
    frames = html.fold(f"Traceback, {count(last_frame + 1, 'line')}", html.pre("\n".join(lines[: last_frame + 1])))
    return frames + html.pre("\n".join(lines[last_frame + 1 :]), "nbt-trace")
