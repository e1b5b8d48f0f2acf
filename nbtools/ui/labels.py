"""Words that the text and notebook transcripts share."""

from .._util.text import count, dumps, parse, pretty, shorten, visible
from ..calls import CallRecord
from ..events import RunStarted, UsageCounted
from ..messages import FINAL_ANSWER, Message

ENDINGS = {
    "length": "Cut off: the reply reached its token limit.",
    "refusal": "The model refused.",
    "content_filter": "Cut off by the provider's content filter.",
}
_STATUS = {
    "ok": "done",
    "error": "failed",
    "pending": "waiting",
    "answered": "answered by hand",
    "replaced": "result edited",
}


def heading(event: RunStarted) -> str:
    model = event.model + " (a script, not a real model)" * event.model.startswith("scripted/")
    return model + f" · continues a conversation of {count(event.earlier_runs, 'run')}" * bool(event.earlier_runs)


def fullness(event: UsageCounted) -> str:
    """How much of the model's window the conversation now takes, if both are known. It may load the price list."""
    row = event.usage
    window = event.window or row.tariff.window(row.model)
    if not (window and row.tokens.input):
        return ""
    share = (row.tokens.input + (row.tokens.output or 0)) / window
    return f"window {'<1%' if share < 0.01 else f'{share:.0%}'} full"


def signature(record: CallRecord) -> str:
    arguments = record.proposed if record.arguments is None else record.arguments
    pairs = (f"{name}={dumps(v[:200] if isinstance(v, str) else v)}" for name, v in (arguments or {}).items())
    return visible(f"({shorten(', '.join(pairs), 200)})") if arguments is not None else "(…)"


def outcome(record: CallRecord) -> str:
    words = ["edited"] * (record.decision == "edited") + [_STATUS.get(record.status, record.status)]
    if (seconds := record.duration_s) is not None:
        words.append(
            f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
        )
    return " · ".join(words)


def call_line(record: CallRecord) -> str:
    return f"{visible(shorten(record.name, 100))}{signature(record)} {outcome(record)}"


def typed_answer(message: Message) -> str:
    return "\n".join(pretty(parse(call.arguments)) for call in message.calls if call.name == FINAL_ANSWER)
