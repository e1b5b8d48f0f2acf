"""A SQLite file that kernels share: usage rows, hashes of approvals, and the operations of `once` tools."""

import os
import sqlite3
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from pathlib import Path, PurePath
from typing import Any

from .._util.text import digest
from ..calls import Operation, ToolCall
from ..errors import SettingError, StorageError
from ..messages import Result
from ..tools.tool import Tool
from ..usage.rows import Usage
from . import codec

VERSION = 1
APPLICATION = 0x6E62746C  # "nbtl"
BATCH_S = 0.1  # rows from requests quicker than this are written together
_TABLES = (
    "CREATE TABLE usage (chat TEXT NOT NULL, row TEXT NOT NULL)",
    "CREATE TABLE approvals (hash TEXT PRIMARY KEY)",
    "CREATE TABLE operations (key TEXT PRIMARY KEY, tool TEXT NOT NULL, id TEXT NOT NULL,"
    " attempt INTEGER NOT NULL, source TEXT NOT NULL, started TEXT NOT NULL, result TEXT)",
)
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


def operation_key(tool: Tool, call: ToolCall) -> str:
    """Calls that would do the same thing get the same key: 2.0 is 2, and a default is as good as absent."""
    if callable(tool.once):
        if (key := tool.once(call)) is None:
            raise SettingError(f"The once function of {tool.name} returned None. It must return the call's key.")
        return digest(tool.name, "key", _stable(key))
    schemas = tool.definition["parameters"].get("properties", {}).items()
    defaults = {name: digest(_stable(s["default"])) for name, s in schemas if isinstance(s, dict) and "default" in s}
    given = _stable(call.arguments)
    return digest(tool.name, {name: value for name, value in given.items() if digest(value) != defaults.get(name)})


def _stable(value: Any) -> Any:
    """JSON that is the same in every process, as a set's order and an object's repr are not."""
    if isinstance(value, dict):
        return {str(name): _stable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_stable(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_stable, value), key=digest)
    if isinstance(value, date | uuid.UUID | PurePath):
        return str(value)
    if not isinstance(value, str | int | float | None):
        raise SettingError(f"A once key is made of text, numbers, dates and containers, not {type(value).__name__}.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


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
                self._check(db)
                yield db
                db.execute("COMMIT")
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            raise StorageError(f"The journal at {self.path} cannot be used: {error}.") from None

    def _check(self, db: sqlite3.Connection) -> None:
        owner, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if owner != APPLICATION and db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise sqlite3.DatabaseError("it is some other database")
        if version > VERSION:
            raise sqlite3.DatabaseError(f"it has version {version}, from a newer nbtools")
        if version == 0:
            for statement in (*_TABLES, f"PRAGMA application_id = {APPLICATION}", f"PRAGMA user_version = {VERSION}"):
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
        self._rows.append((self._chat, codec.dump(row)))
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

    def trust(self, seal: str) -> None:
        self._try("INSERT OR IGNORE INTO approvals VALUES (?)", [(seal,)])

    def trusts(self, seal: str) -> bool:
        try:
            with self._open(write=False) as db:
                return bool(db.execute("SELECT 1 FROM approvals WHERE hash = ?", (seal,)).fetchone())
        except StorageError:
            return False

    def earlier(self, tool: Tool, call: ToolCall) -> Operation | None:
        """The last attempt at this call, if its tool is `once` and there was one."""
        if not tool.once:
            return None
        key = operation_key(tool, call)
        with self._open() as db:
            return self._earlier(db, key, tool)

    def _earlier(self, db: sqlite3.Connection, key: str, tool: Tool) -> Operation | None:
        query = "SELECT id, attempt, started, source, result FROM operations WHERE key = ?"
        if (row := db.execute(query, (key,)).fetchone()) is None:
            return None
        id_, attempt, started, source, result = row
        fields = {"id": id_, "attempt": attempt, "started": started, "result": self._json(result)}
        return codec.build(Operation, fields | {"source_changed": source != tool.fingerprint}, str(self.path))

    def begin(self, tool: Tool, call: ToolCall, seen: Operation | None) -> Operation | None:
        """Put the intent on disk. None if another kernel has acted since the decision was made on `seen`."""
        key = operation_key(tool, call)
        with self._open() as db:
            if self._earlier(db, key, tool) != seen:
                return None
            id_ = seen.id if seen and not seen.result else str(uuid.uuid4())
            operation = Operation(id_, seen.attempt + 1 if seen else 1, datetime.now(UTC), False, None)
            row = (key, tool.name, id_, operation.attempt, tool.fingerprint, operation.started.isoformat())
            db.execute("INSERT OR REPLACE INTO operations VALUES (?, ?, ?, ?, ?, ?, NULL)", row)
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
