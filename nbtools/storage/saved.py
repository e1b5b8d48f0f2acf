"""A chat as one JSON file. It holds no key, no endpoint and no code."""

import json
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._util.text import parse
from ..calls import CallRecord
from ..errors import StorageError
from ..messages import Message
from ..usage.ledger import Ledger
from ..usage.rows import Usage
from . import codec

FORMAT, VERSION = "nbtools-chat", 1


@dataclass
class Saved:
    model: str | None  # only a preset's, whose key goes to that provider alone
    system: str | None
    unfinished: bool  # whether the last run can be resumed
    messages: list[Message]
    usage: list[Usage]
    calls: list[CallRecord]
    shares: dict[str, dict[str, float]]

    def ledger(self) -> Ledger:
        numbers = [m.run for m in self.messages] + [u.run for u in self.usage] + [c.run for c in self.calls]
        return Ledger(max(numbers, default=0), self.usage, self.calls, self.shares)


def write(path: Path, saved: Saved, secrets: list[str]) -> None:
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
    text = _text(saved, secrets)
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


def _text(saved: Saved, secrets: list[str]) -> str:
    """A line for each message, request and call. Results do not repeat the calls that they answer."""
    messages = [replace(m, calls=(), origin="") if m.role == "tool" else m for m in saved.messages]
    calls = [replace(c, result=_storable(c), sent=None, printed="", traceback="") for c in saved.calls]
    fields = {"format": FORMAT, "version": VERSION, **vars(replace(saved, messages=messages, calls=calls))}

    def lines(value: Any) -> str:
        if not (value and isinstance(value, list)):
            return codec.dump(value, secrets)
        return "[\n  " + ",\n  ".join(codec.dump(item, secrets) for item in value) + "\n ]"

    return "{\n" + ",\n".join(f' "{name}": {lines(value)}' for name, value in fields.items()) + "\n}\n"


def _storable(record: CallRecord) -> Any:
    """The tool's value if it is plain JSON, or else the text that the model got."""
    try:
        return parse(json.dumps(record.result))
    except (TypeError, ValueError, RecursionError):
        return record.sent and record.sent.text


def read(path: Path) -> Saved:
    data = codec.read(codec.text_of(path), str(path))
    codec.check_header(data, FORMAT, VERSION, str(path))
    saved = codec.build(Saved, data, str(path))
    before = edge = Message("user", "edge")  # stands at both ends, so that the first and last need no special case
    for position, message in enumerate([*saved.messages, edge]):
        unanswered = before.calls if before.role == "assistant" else ()
        if message.role == "tool":
            message = saved.messages[position] = replace(message, calls=unanswered, origin=before.origin)
        if not message.is_sound or (unanswered and message.role != "tool"):
            raise StorageError(f"{path} is damaged at message {position + 1}: it is empty, or a call has no result.")
        before = message
    return saved
