"""A run as plain text: what a terminal shows, and what a notebook saves beside its HTML."""

import re

from .._util.text import shorten, visible
from ..calls import CallRecord
from ..tools.results.cutting import CUT
from ..tools.running.outputs import as_seen
from . import labels

_EDIT_NOTE = re.compile(r"\A\[Note: a person changed the arguments.*\]\n")


def note(words: str) -> str:
    """A line of our own, set apart from the model's."""
    return f"[{words}]"


def call_line(record: CallRecord, state: str = "") -> str:
    name = visible(shorten(record.name, 100))
    return f"> {name}{labels.signature(labels.arguments_of(record))} {state or labels.outcome(record)}"


def call_outcome(record: CallRecord) -> str:
    """The error, or the start of what the model was told."""
    if record.traceback:
        return visible(ends(record.traceback))
    cut = "\n(cut)" if record.sent and CUT in record.sent.text else ""
    return visible(shorten(value_text(record), 500)) + cut


def value_text(record: CallRecord) -> str:
    """What the model was told, less the prints that it got too, which are shown already."""
    if not record.sent or (record.status == "ok" and record.result is None and record.outputs):
        return ""
    told = _EDIT_NOTE.sub("", record.sent.text)
    return told.removeprefix(as_seen(record.printed).strip("\n") + "\n") if record.printed else told


def as_printed(text: str) -> str:
    """Without its colour codes, and with a progress bar in its last state."""
    return visible(ends(as_seen(text)))


def ends(text: str, limit: int = 20_000) -> str:
    """A long text by its two ends."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… {len(text) - limit:,} more characters, in reply.calls …]\n{text[-limit // 2 :]}"
