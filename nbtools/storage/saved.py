"""A chat as one JSON text. It holds no key, no endpoint and no code."""

import os
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._util.text import Json, as_text
from ..calls import CallRecord
from ..errors import StorageError
from ..messages import Message, Shortening
from ..usage.attribution import Weights
from ..usage.rows import Usage
from . import codec

FORMAT, VERSION = "nbtools-chat", 2


@dataclass(frozen=True)
class SavedRun:
    """What a run was asked for. Its messages are those that carry its number."""

    number: int
    id: str
    tools: list[str] | None = None
    tool_choice: str | Json | None = None
    output: str | None = None  # the name of its answer's type
    shortening: Shortening | None = None


@dataclass
class Saved:
    """The fields of the file."""

    model: str | None  # only a preset's, whose key goes to that provider alone
    system: str | None
    unfinished: bool  # whether the last run can be resumed
    messages: list[Message]
    usage: list[Usage]
    calls: list[CallRecord]
    runs: list[SavedRun] = field(default_factory=list)


def dumps(saved: Saved, secrets: list[str]) -> str:
    """A line for each message, request, call and run. Results do not repeat the calls that they answer."""
    messages = [replace(m, calls=(), origin="") if m.role == "tool" else m for m in saved.messages]
    calls = [replace(c, result=_storable(c), sent=None, printed="", traceback="", outputs=()) for c in saved.calls]
    usage = [replace(row, notebook=row.notebook and os.path.basename(row.notebook)) for row in saved.usage]
    fields = {"format": FORMAT, "version": VERSION, **vars(replace(saved, messages=messages, calls=calls, usage=usage))}

    def lines(value: Any) -> str:
        if not (value and isinstance(value, list)):
            return codec.dump(value, secrets)
        return "[\n  " + ",\n  ".join(codec.dump(item, secrets) for item in value) + "\n ]"

    return "{\n" + ",\n".join(f' "{name}": {lines(value)}' for name, value in fields.items()) + "\n}\n"


def _storable(record: CallRecord) -> Any:
    """The tool's value if it is plain JSON, and all of it was released. Otherwise the text that the model got."""
    value, sent = record.result, record.sent
    if not codec.is_plain_json(value):
        return sent and sent.text
    # A review saw only the text. The value may have been cut for it, or be a list that has grown since.
    if sent and record.reviewed and value is not None and not sent.text.endswith(as_text(value)):
        return sent.text
    return value


def loads(text: str, where: str) -> Saved:
    data = codec.read(text.removeprefix("\ufeff"), where)
    codec.check_header(data, FORMAT, VERSION, where)
    saved = codec.build(Saved, data, where)
    if data["version"] < 2:
        # It has the tools' shares of all the input. Giving each request those proportions keeps the sums.
        shares = codec.build(Weights, data.get("shares"), where)
        saved.usage = [replace(row, weights=shares) for row in saved.usage]
    before = edge = Message("user", "edge")  # stands at both ends, so that the first and last need no special case
    for position, message in enumerate([*saved.messages, edge]):
        unanswered = before.calls if before.role == "assistant" else ()
        if message.role == "tool":
            message = saved.messages[position] = replace(message, calls=unanswered, origin=before.origin)
        if not message.is_sound or (unanswered and message.role != "tool"):
            raise StorageError(f"{where} is damaged at message {position + 1}: it is empty, or a call has no result.")
        before = message
    return saved


def read(path: Path) -> Saved:
    return loads(codec.decode(codec.bytes_of(path), path), str(path))


def write(path: Path, saved: Saved, secrets: list[str]) -> None:
    _refuse_to_destroy(path, saved)
    text = dumps(saved, secrets)
    target = Path(os.path.realpath(path))  # so that a link stays a link
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "chat")
            with draft.open("w", encoding="utf-8") as file:
                draft.chmod(0o600)
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot save to {path}: {error.strerror}.") from None


def _refuse_to_destroy(path: Path, saved: Saved) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise StorageError(f"Cannot save to {path}: it is not a file.")
    if os.path.exists(path) and path.stat().st_size:
        try:
            held = read(path)
        except StorageError as error:
            reason = f"{path} holds something other than a chat that can be read, so save under another name."
            raise StorageError(f"{reason} As a chat: {error}") from None
        if held.messages and not saved.messages:
            raise StorageError(f"This conversation is empty, and would wipe the one in {path}. Load it, or rename.")
