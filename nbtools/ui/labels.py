"""Words that the text and notebook transcripts share."""

import asyncio
import re

from .._util.text import Json, count, dumps, parse, pretty, shorten, visible
from ..calls import CallRecord
from ..errors import Stopped, resume_command
from ..events import Retrying, RunStarted, UsageCounted
from ..messages import FINAL_ANSWER, Message
from ..usage.rows import Total

ENDINGS = {
    "length": "Cut off: the reply reached its token limit.",
    "refusal": "The model refused.",
    "content_filter": "Cut off by the provider's content filter.",
}
LEFT_OUT = "This run is no longer part of the conversation."
UNDER_WAY = "The run was under way when this was saved."
_AGAIN = "Run the cell again: it carries on at no cost after a page reload, and starts afresh after a kernel restart."
NOT_LIVE = f"This run is no longer live. {_AGAIN}"
GONE_QUIET = f"This run has gone quiet, and is over unless the kernel is busy. {_AGAIN}"
_LANGUAGES = {"code": "python", "script": "python", "command": "bash", "cmd": "bash"}
_SQL = re.compile(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH|CREATE|ALTER|DROP)\s")
_STATUS = {
    "ok": "done",
    "error": "failed",
    "pending": "waiting",
    "answered": "answered by hand",
    "replaced": "result edited",
}


def heading(event: RunStarted) -> str:
    model = f"{event.model} (a script, not a real model)" if event.model.startswith("scripted/") else event.model
    if not event.earlier_runs:
        return model
    if not event.follows:
        return f"{model} · continues a conversation of {count(event.earlier_runs, 'run')}"
    return f"{model} · follows “{event.follows}” · {count(event.earlier_runs, 'earlier run')}"


def footer(total: Total, last: UsageCounted | None) -> str:
    """What the run has used. It may load the price list."""
    return " · ".join(filter(None, [str(total), fullness(last) if last else ""]))


def retrying(event: Retrying) -> str:
    when = f" in {event.wait_s:.1f} s" if event.wait_s else ""
    return f"{event.reason} Trying again{when}."


def ending(error: BaseException, reply_lost: bool) -> str:
    lost = " The unfinished reply is not kept." if reply_lost else ""
    # The errors of these two say themselves how to carry on.
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted.{lost}"
    if isinstance(error, Stopped):
        return f"Stopped.{lost}"
    how = "Interrupted" if isinstance(error, asyncio.CancelledError) else f"Ended by {type(error).__name__}"
    return f"{how}.{lost} To carry on, use {resume_command()}."


def language(argument: str, value: str) -> str:
    """What an argument is probably written in, if it is code."""
    if argument.lower().endswith("sql") or _SQL.match(value):
        return "sql"
    return _LANGUAGES.get(argument.lower(), "")


def measures_window(event: UsageCounted) -> bool:
    """A summary's request, or a refused one, says nothing about the conversation's size."""
    return bool(event.usage.tokens.input) and event.usage.finish_reason != "summary"


def fullness(event: UsageCounted) -> str:
    """How much of the model's window the conversation now takes, if both are known. It may load the price list."""
    row = event.usage
    window = event.window or row.tariff.window(row.model)
    if not (window and row.tokens.input):
        return ""
    share = (row.tokens.input + (row.tokens.output or 0)) / window
    return f"window {'<1%' if share < 0.01 else f'{share:.0%}'} full"


def signature(arguments: Json | None) -> str:
    if arguments is None:
        return "(…)"
    match list(arguments.items()):
        case [(name, str(code))] if language(name, code):  # As JSON, its quotes and line ends would be escaped.
            lines = filter(None, map(str.strip, code[:400].split("\n")))
            return visible(f"({shorten(' ↵ '.join(lines), 200)})")
    pairs = (f"{name}={dumps(value[:200] if isinstance(value, str) else value)}" for name, value in arguments.items())
    return visible(f"({shorten(', '.join(pairs), 200)})")


def arguments_of(record: CallRecord) -> Json | None:
    return record.proposed if record.arguments is None else record.arguments


def outcome(record: CallRecord) -> str:
    words = ["edited"] if record.decision == "edited" else []
    words.append(_STATUS.get(record.status, record.status))
    if (seconds := record.duration_s) is not None:
        words.append(_duration(seconds))
    return " · ".join(words)


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def typed_answer(message: Message) -> str:
    return "\n".join(pretty(parse(call.arguments)) for call in message.calls if call.name == FINAL_ANSWER)
