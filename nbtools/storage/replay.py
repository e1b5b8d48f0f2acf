"""A JSON Lines file of replies and decisions, so that a notebook can run again for nothing."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Literal

from .._util.text import Json, digest
from ..errors import StorageError
from ..messages import Message, Result
from ..usage.rows import Tokens
from . import codec

FORMAT, VERSION = "nbtools-replay", 1
Review = Literal["none", "approved", "replaced", "withheld"]


@dataclass(frozen=True)
class RecordedReply:
    """A line with the model's reply to one request."""

    type: Literal["reply"]
    request: str  # a hash of all that was asked
    prompt: str  # for people who read the file
    message: Message
    tokens: Tokens
    occurrence: int | None = None  # 0.1.0 wrote none, and one such reply stands for all equal requests


@dataclass(frozen=True)
class RecordedCall:
    """A line with what became of one call."""

    type: Literal["call"]
    request: str
    index: int
    tool: str
    source: str
    proposed: Json
    arguments: Json | None
    decision: Literal["allowed", "approved", "rejected", "responded"]  # only "approved" is someone's leave to run
    review: Review
    result: Result
    binding: str = ""  # a hash of the constants that its function was bound to; for a `once` tool, of all its data
    instance: str = ""  # a hash of the data in the objects that an ordinary tool held when someone decided

    @property
    def approval_hash(self) -> str:
        """What the journal keeps of an approval."""
        bound = filter(None, [self.binding, self.instance])
        return digest(self.request, self.index, self.tool, self.source, self.proposed, self.arguments, *bound)

    @property
    def release_hash(self) -> str:
        return digest(self.approval_hash, self.result.text, [image.data for image in self.result.images])


@dataclass
class Occurrence:
    """Which of several equal runs one is. Each has its own replies and decisions in the file."""

    number: int
    cell: str = ""
    execution: int | None = None
    taken: bool = False  # its run has finished, and has not been taken back


class Occurrences:
    """Numbers a chat's equal runs in the order in which they were first asked."""

    def __init__(self) -> None:
        self._by_request: dict[str, list[Occurrence]] = {}
        self._rows: dict[str, dict[object, int]] = {}

    def of_row(self, request: str, row: object) -> Occurrence:
        """A row keeps its number when it is mapped again, in whatever part of its table."""
        known = self._rows.setdefault(request, {})
        return Occurrence(known.setdefault(row, len(known)))

    def of(self, request: str, cell: str, execution: int | None) -> Occurrence:
        """A cell that is run again takes the place of its own earlier run."""
        known = self._by_request.setdefault(request, [])
        own = (one for one in known if one.cell == cell and one.execution != execution)
        free = (one for one in known if not one.taken)
        earlier = next(chain(own, free), None)
        occurrence = Occurrence(earlier.number if earlier else len(known), cell, execution)
        known[occurrence.number : occurrence.number + 1] = [occurrence]
        return occurrence


def open_replay(path: Path) -> "Replay":
    """Chats share what was read of a file, so that each new one need not read it all again."""
    held = _shared(path)
    if not held or held[0].stale:
        held[:] = [Replay(path)]
    return held[0]


@lru_cache(8)
def _shared(path: Path) -> list["Replay"]:
    return []


class Replay:
    """The file's lines by what they answer. It only ever grows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.replies: dict[str, RecordedReply] = {}
        self.calls: dict[tuple[str, int], list[RecordedCall]] = {}  # in the file's order
        self._seen = self._stamp()
        self._headed = False
        self._writing = threading.Lock()
        for number, line in enumerate(codec.bytes_of(path).splitlines() if self._seen else (), 1):
            if line.strip() and not _is_torn(line):
                self._load(codec.decode(line, path), number)

    def _stamp(self) -> tuple[int, ...] | None:
        if not os.path.exists(self.path):
            return None
        stat = self.path.stat()
        return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    @property
    def stale(self) -> bool:
        """Whether something else has changed or deleted the file."""
        return self._stamp() != self._seen

    def _load(self, line: str, number: int) -> None:
        where = f"Line {number} of {self.path}"
        if not line.strip():  # a byte order mark alone
            return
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
            self.calls.setdefault((entry.request, entry.index), []).append(entry)
        else:
            self.replies[entry.request] = entry

    def record(self, entry: RecordedReply | RecordedCall, secrets: list[str]) -> None:
        with self._writing:
            self._append(codec.dump(entry, secrets) + "\n")
            self._keep(entry)

    def _append(self, text: str) -> None:
        was_stale = self.stale
        with self._appending() as file:
            size = file.tell()
            if not (size and self._headed):
                text = codec.dump({"format": FORMAT, "version": VERSION}) + "\n" + text
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # an editor dropped the last newline
                text = "\n" + text
            file.write(text.encode())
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


def _is_torn(line: bytes) -> bool:
    """Whether it is the start of one of our lines, as a full disk or a crash leaves it."""
    line = line.strip()
    if not any(line[: len(start)] == start[: len(line)] for start in (b'{"type": "', b'{"format": "nbtools-replay"')):
        return False
    text = line.decode(errors="ignore")
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        cut_in_a_value = re.fullmatch(r"[\w.+\\-]{0,6}", text[error.pos :])  # such as `tru`, or between two
        return error.msg.startswith("Unterminated string") or bool(cut_in_a_value)
    except (ValueError, RecursionError):
        pass
    return False
