"""A SQLite file that kernels share: usage rows, hashes of approvals, and the operations of `once` tools."""

import os
import sqlite3
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from .._util.text import Json
from ..calls import Operation
from ..errors import StorageError
from ..messages import Result
from ..usage.rows import Usage
from . import codec

VERSION = 2
APPLICATION = 0x6E62746C  # "nbtl"
BATCH_S = 0.1  # rows from requests quicker than this are written together
_MIGRATIONS = [  # from each version to the next
    (
        "CREATE TABLE usage (chat TEXT NOT NULL, row TEXT NOT NULL)",
        "CREATE TABLE approvals (hash TEXT PRIMARY KEY)",
        "CREATE TABLE operations (key TEXT PRIMARY KEY, tool TEXT NOT NULL, id TEXT NOT NULL,"
        " attempt INTEGER NOT NULL, source TEXT NOT NULL, started TEXT NOT NULL, result TEXT)",
        f"PRAGMA application_id = {APPLICATION}",
    ),
    (
        "ALTER TABLE operations ADD COLUMN arguments TEXT",
        "CREATE TABLE marks (mark TEXT NOT NULL, key TEXT NOT NULL, run TEXT NOT NULL, PRIMARY KEY (mark, key))",
        "CREATE INDEX operations_by_id ON operations (id)",
        "CREATE INDEX operations_of_version_1 ON operations (tool) WHERE arguments IS NULL",
    ),
]
_warned: set[Path] = set()


def locate(setting: bool | str | os.PathLike[str] | None, home: Path) -> Path | None:
    if setting is True:
        setting = os.environ.get("NBTOOLS_JOURNAL", "").strip() or "on"
    text = str(setting or "").strip()
    if text.lower() in ("", "off", "false", "no", "none", "0"):
        return None
    if text.lower() in ("on", "true", "yes", "1"):
        return home / ".nbtools" / "journal.sqlite"
    path = home / os.path.expanduser(text)
    return path / "journal.sqlite" if os.path.isdir(path) or text.endswith("/") else path


@dataclass(frozen=True)
class Intent:
    """An operation that is about to start. It can be found again by its key, and by each of its marks."""

    key: str
    tool: str
    source: str
    arguments: Json
    marks: Sequence[str]
    reply: str  # names the model's reply that made the call


@dataclass(frozen=True)
class Lead:
    """A way to find operations: by their key, or by a mark that they left."""

    kind: str
    hash: str
    is_key: bool = False
    but_for: frozenset[str] = frozenset()  # replies whose marks do not count


@dataclass(frozen=True)
class Match:
    """An operation, and the kind of lead that found it."""

    kind: str
    key: str
    source: str
    operation: Operation


class Journal:
    """No connection is held between uses, and no WAL is used, so a network mount will do."""

    def __init__(self, path: Path | None, chat: str) -> None:
        self.path, self._chat = path, chat
        self._rows: list[tuple[str, str]] = []
        self._since = time.monotonic()
        self._failed = False  # so that a locked file holds a run up only once

    @contextmanager
    def _open(self, write: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on disk when the block ends."""
        if self.path is None:
            raise StorageError("The journal is turned off.")
        try:
            if not self.path.exists():
                _create(self.path)
            with closing(sqlite3.connect(self.path, timeout=10, isolation_level=None)) as db:
                db.execute("PRAGMA synchronous = EXTRA")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check(db, write)
                yield db
                db.execute("COMMIT")
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            raise StorageError(f"The journal at {self.path} cannot be used: {error}.") from None

    def _check(self, db: sqlite3.Connection, write: bool) -> None:
        owner, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if owner != APPLICATION and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is some other database")
        if version > VERSION:
            raise sqlite3.DatabaseError(f"it has version {version}, from a newer nbtools")
        if version < VERSION and (write or version <= 0):  # what is only read is the same in every version
            for statement in chain(*_MIGRATIONS[max(version, 0) :], [f"PRAGMA user_version = {VERSION}"]):
                db.execute(statement)

    def _try(self, statement: str, rows: list[Any]) -> None:
        """A write that a chat can go on without."""
        if self.path is None or self._failed or not rows:
            return
        try:
            with self._open() as db:
                db.executemany(statement, rows)
        except StorageError as error:
            self._failed = True
            if self.path not in _warned:
                _warned.add(self.path)
                advice = "Usage is not being kept, and once tools will not run. Move it with NBTOOLS_JOURNAL."
                warnings.warn(f"{error} {advice}", stacklevel=1)

    def add_usage(self, row: Usage) -> None:
        unlabelled = row if row.row is None else replace(row, row=None)  # a row's label is the user's data
        self._rows.append((self._chat, codec.dump(unlabelled)))
        if time.monotonic() - self._since > BATCH_S:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        self._try("INSERT INTO usage VALUES (?, ?)", rows)
        self._since = time.monotonic()

    def usage(self) -> list[tuple[str, Usage]]:
        if self.path and not os.path.exists(self.path):
            return []
        with self._open(write=False) as db:
            rows = db.execute("SELECT chat, row FROM usage ORDER BY rowid").fetchall()
        return [(str(chat), codec.build(Usage, self._json(row), str(self.path))) for chat, row in rows]

    def _json(self, cell: object) -> Any:
        return None if cell is None else codec.read(str(cell), str(self.path))

    def trust(self, hash: str) -> None:
        self._try("INSERT OR IGNORE INTO approvals VALUES (?)", [(hash,)])

    def trusts(self, hash: str) -> bool:
        try:
            with self._open(write=False) as db:
                return bool(db.execute("SELECT 1 FROM approvals WHERE hash = ?", (hash,)).fetchone())
        except StorageError:
            return False

    def version_1_keys(self, tool: str) -> set[str]:
        with self._open() as db:
            return {
                key for (key,) in db.execute("SELECT key FROM operations WHERE tool = ? AND arguments IS NULL", [tool])
            }

    def find(self, leads: Sequence[Lead]) -> list[Match]:
        """The operations of the first lead that has any."""
        with self._open() as db:
            return self._find(db, leads)

    def _find(self, db: sqlite3.Connection, leads: Sequence[Lead]) -> list[Match]:
        by_key = "SELECT key, source, id, attempt, started, result, arguments FROM operations WHERE key = ?"
        for lead in leads:
            if lead.is_key:
                keys = [lead.hash]
            else:
                marked = db.execute("SELECT key, run FROM marks WHERE mark = ? ORDER BY key", [lead.hash])
                keys = [key for key, reply in marked if reply not in lead.but_for]
            if rows := [row for key in keys for row in db.execute(by_key, [key])]:
                return [self._match(lead.kind, *row) for row in rows]
        return []

    def _match(self, kind: str, key: str, source: str, *cells: Any) -> Match:
        id_, attempt, started, result, arguments = cells
        fields = {"id": id_, "attempt": attempt, "started": started}
        fields |= {"result": self._json(result), "arguments": self._json(arguments)}
        return Match(kind, key, source, codec.build(Operation, fields, str(self.path)))

    def begin(
        self, intent: Intent, id_: str, attempt: int, leads: Sequence[Lead], seen: list[Match], secrets: list[str]
    ) -> Operation | None:
        """Put the intent on disk. None if the leads no longer find what was `seen`."""
        operation = Operation(id_, attempt, datetime.now(UTC))
        with self._open() as db:
            if self._find(db, leads) != seen:
                return None
            started, arguments = operation.started.isoformat(), codec.dump(intent.arguments, secrets)
            row = (intent.key, intent.tool, id_, attempt, intent.source, started, arguments)
            db.execute("INSERT OR REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, NULL, ?)", row)
            marks = [(mark, intent.key, intent.reply) for mark in intent.marks]
            db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", marks)
        return operation

    def finish(self, operation: Operation, result: Result) -> None:
        """If this cannot be written, the outcome stays unknown, which is safe."""
        self._failed = False  # the intent was written, so this is worth a try
        self._try("UPDATE operations SET result = ? WHERE id = ?", [(codec.dump(result), operation.id)])


def _create(path: Path) -> None:
    """Only a folder that is ours gets a .gitignore."""
    folder = path.parent
    ours = folder.name == ".nbtools" or not folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if ours:
        with open(folder / ".gitignore", "a", encoding="utf-8") as ignore:
            if not ignore.tell():
                ignore.write("*\n" if folder.name == ".nbtools" else f"{path.name}*\n.gitignore\n")
    path.touch(mode=0o600)
