"""A chat as one JSON file. It holds no key, no endpoint and no code."""

import json
import os
import tempfile
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ..calls import CallRecord
from ..errors import StorageError
from ..messages import Message
from ..text import parse, redact
from ..usage.ledger import Ledger
from . import codec

FORMAT, VERSION = "nbtools-chat", 1


@dataclass
class Saved:
    format: str
    version: int
    model: str | None  # only a preset's, whose key goes to that provider alone
    system: str | None
    unfinished: bool  # whether the last run can be resumed
    messages: list[Message]
    ledger: Ledger


def write(path: Path, saved: Saved, secrets: list[str]) -> None:
    calls = [replace(record, result=_storable(record)) for record in saved.ledger.calls]
    text = redact(codec.dump(replace(saved, ledger=replace(saved.ledger, calls=calls)), indent=1), secrets)
    try:
        if path.is_file() and path.stat().st_size:
            _refuse_to_replace(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            with open(draft := Path(folder, "chat"), "w", encoding="utf-8") as file:
                draft.chmod(0o600)
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path.resolve())
    except OSError as error:
        raise StorageError(f"Cannot save to {path}: {error.strerror}.") from None


def _refuse_to_replace(path: Path) -> None:
    try:
        codec.check_header(_json(path), FORMAT, VERSION, str(path))
    except StorageError as error:
        raise StorageError(f"{error} It was left as it is: save under another name, or delete it.") from None


def _storable(record: CallRecord) -> Any:
    """The tool's value if it is plain JSON, or else the text that the model got."""
    try:
        return parse(json.dumps(record.result))
    except (TypeError, ValueError, RecursionError):
        return record.sent and record.sent.text


def _json(path: Path) -> Any:
    try:
        return codec.read(path.read_text(encoding="utf-8-sig"), str(path))
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StorageError(f"{path} is not UTF-8 text.") from None


def read(path: Path) -> Saved:
    data = _json(path)
    codec.check_header(data, FORMAT, VERSION, str(path))
    saved = codec.build(Saved, data, str(path))
    edge = Message("user", "edge")
    for number, (before, message) in enumerate(pairwise([edge, *saved.messages, edge]), 1):
        expected = before.calls if before.role == "assistant" else ()
        if not message.is_sound or (message.calls if message.role == "tool" else ()) != expected:
            raise StorageError(f"{path} is damaged at message {number}: its calls and results do not match.")
    return saved
