"""A JSON Lines file of replies and decisions, so that a notebook can run again for nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from .._util.text import Json, digest
from ..errors import StorageError
from ..messages import Message, Result
from ..usage.rows import Tokens
from . import codec

FORMAT, VERSION = "nbtools-replay", 1


@dataclass(frozen=True)
class RecordedReply:
    type: Literal["reply"]
    request: str  # a hash of all that was asked
    prompt: str  # for people who read the file
    message: Message
    tokens: Tokens


@dataclass(frozen=True)
class RecordedCall:
    type: Literal["call"]
    request: str
    index: int
    tool: str
    source: str
    proposed: Json
    arguments: Json | None
    decision: Literal["allowed", "approved", "rejected", "responded"]  # only "approved" is someone's leave to run
    review: Literal["none", "approved", "replaced", "withheld"]
    result: Result

    @property
    def seal(self) -> str:
        """What the journal keeps of an approval."""
        return digest(self.request, self.index, self.tool, self.source, self.proposed, self.arguments)

    @property
    def review_seal(self) -> str:
        return digest(self.seal, self.result.text, [image.data for image in self.result.images])


class Replay:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.replies: dict[str, RecordedReply] = {}
        self.calls: dict[tuple[str, int], RecordedCall] = {}
        self._seen = self._stamp()
        self._headed = False
        text = codec.text_of(path) if self._seen else ""
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                self._load(line, number)

    def _stamp(self) -> tuple[int, int] | None:
        if not os.path.exists(self.path):
            return None
        stat = self.path.stat()
        return stat.st_size, stat.st_mtime_ns

    @property
    def stale(self) -> bool:
        """Whether something else has changed or deleted the file."""
        return self._stamp() != self._seen

    def _load(self, line: str, number: int) -> None:
        where = f"Line {number} of {self.path}"
        data = codec.read(line, where)
        if not self._headed or (isinstance(data, dict) and "format" in data):
            codec.check_header(data, FORMAT, VERSION, str(self.path))
            self._headed = True
        elif isinstance(data, dict) and data.get("type") == "call":
            self._keep(codec.build(RecordedCall, data, where))
        else:
            reply = codec.build(RecordedReply, data, where)
            if reply.message.role != "assistant" or not reply.message.is_sound:
                raise StorageError(f"{where} is damaged: its message is not a model's reply.")
            self._keep(reply)

    def _keep(self, entry: RecordedReply | RecordedCall) -> None:
        if isinstance(entry, RecordedCall):
            self.calls[entry.request, entry.index] = entry
        else:
            self.replies[entry.request] = entry

    def record(self, entry: RecordedReply | RecordedCall, secrets: list[str]) -> None:
        if isinstance(entry, RecordedCall) and self.calls.get((entry.request, entry.index)) == entry:
            return
        text, was_stale = codec.dump(entry, secrets) + "\n", self.stale
        with self._appending() as file:
            size = file.tell()
            if not (size and self._headed):
                text = codec.dump({"format": FORMAT, "version": VERSION}) + "\n" + text
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # an editor dropped the last newline
                text = "\n" + text
            file.write(text.encode())
        self._keep(entry)
        self._headed = True
        self._seen = (-1, -1) if was_stale else self._stamp()  # our write must not hide another's

    def check_writable(self) -> None:
        """Called before a request is paid for."""
        with self._appending():
            self._seen = self._seen or self._stamp()

    @contextmanager
    def _appending(self) -> Iterator[BinaryIO]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                yield file
        except OSError as error:
            raise StorageError(f"Cannot write the replay file {self.path}: {error.strerror}.") from None
