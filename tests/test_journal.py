"""Where the journal is, what it holds, and what happens when it cannot be used."""

import os
import shutil
import sqlite3
import subprocess
import warnings
from contextlib import closing, suppress
from pathlib import Path

import pytest
from conftest import need
from hypothesis import given
from hypothesis import strategies as st
from wire import KEY, calls

from nbtools import ApprovalRequired, Chat, Prices, StorageError, approve_all, tool
from nbtools.testing import ScriptedModel, call

JOURNAL = Path(".nbtools/journal.sqlite")


def sql(statement, *values):
    with closing(sqlite3.connect(JOURNAL, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def paying(paid):
    @tool(once=True)
    def pay(to: str) -> str:
        paid.append(to)
        return "receipt-1"

    return pay


def test_it_is_private_and_stays_where_the_chat_was_made(server, tmp_path):
    chat = server.chat()
    assert files() == []
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    chat.ask("Hi")
    os.chdir(tmp_path)
    assert files() == [".nbtools/.gitignore", str(JOURNAL)]
    assert [path.stat().st_mode & 0o777 for path in (JOURNAL.parent, JOURNAL)] == [0o700, 0o600]
    assert sql("PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize("journal", [True, "new/spend.db"])
def test_git_does_not_see_it(server, journal):
    need(shutil.which("git"), "git is not installed")
    server.chat(journal=journal).ask("Hi")
    subprocess.run(["git", "init", "-q"], check=True, timeout=30)
    assert subprocess.check_output(["git", "status", "--porcelain"], timeout=30) == b""


@pytest.mark.parametrize(
    ("setting", "variable", "made"),
    [
        (False, "env.db", []),
        (None, "", []),
        (True, " OFF ", []),
        (True, "0", []),
        (True, "env.db", ["env.db"]),
        ("журнал.db", "off", ["журнал.db"]),
        (Path("~/mine.db"), "", ["mine.db"]),
        (".", "", ["journal.sqlite"]),
        ("logs/", "", ["logs/.gitignore", "logs/journal.sqlite"]),
    ],
)
def test_it_can_be_moved_or_turned_off(server, monkeypatch, tmp_path, setting, variable, made):
    monkeypatch.setenv("NBTOOLS_JOURNAL", variable)
    monkeypatch.setenv("HOME", str(tmp_path))
    server.chat(journal=setting).ask("Hi")
    assert files() == made


def test_it_holds_no_prompt_answer_or_key_and_only_the_calls_of_once_tools(server):
    def look(word: str) -> str:
        return "private result"

    proposed = calls(("look", {"word": "private argument"}), ("pay", {"to": "the payee"}))
    settings = {"tools": [look, paying([])], "approver": approve_all, "system": "private", "replay": "run.jsonl"}
    server.chat(proposed, "private answer", **settings).ask("private prompt")
    held = JOURNAL.read_bytes()
    assert [word for word in ("private", KEY, "the payee", "receipt-1") if word.encode() in held] == [
        "the payee",
        "receipt-1",
    ]


def test_spending_is_read_across_restarts_at_the_prices_of_the_time(server):
    first = server.chat(prices=Prices(input=1000, output=0))
    first.ask("One")
    server.chat(prices=Prices(input=2000, output=0)).ask("Two")
    everything = Chat().usage_by(None, all=True)
    assert (everything["cost"].tolist(), everything["chat"].nunique()) == ([0.1, 0.2], 2)
    assert everything.drop(columns="chat")[:1].equals(first.usage)


def a_file_in_the_way():
    JOURNAL.parent.write_text("mine")
    return JOURNAL.parent


def not_a_database():
    JOURNAL.parent.mkdir()
    JOURNAL.write_text("not a database " * 100)
    return JOURNAL


def another_database():
    JOURNAL.parent.mkdir()
    sql("CREATE TABLE mine (x)")
    return JOURNAL


def newer():
    Chat(ScriptedModel("Hi")).ask("Hi")
    sql("PRAGMA user_version = 3")
    return JOURNAL


@pytest.mark.parametrize("spoil", [a_file_in_the_way, not_a_database, another_database, newer])
def test_without_it_chats_go_on_with_one_warning_and_once_tools_refuse(server, spoil):
    path, paid = spoil(), []
    before = path.read_bytes()
    with pytest.warns(UserWarning, match="journal.sqlite cannot be used") as caught:
        assert server.chat().ask("Hi").text == "Done."
        reply = server.chat(calls(("pay", {"to": "Ann"})), tools=[paying(paid)], approver=approve_all).ask("Pay")
    assert len(caught) == 1
    assert (paid, reply.calls[0].status, path.read_bytes()) == ([], "error", before)
    assert server.last.results[0].startswith("Not run: this tool needs a journal")


def test_turned_off_it_refuses_once_tools_and_all(server, capsys):
    paid = []
    chat = server.chat(calls(("pay", {"to": "Ann"})), tools=[paying(paid)], approver=approve_all, journal=False)
    chat.ask("Pay")
    assert not paid
    assert "The journal is turned off" in capsys.readouterr().err
    with pytest.raises(StorageError, match="turned off"):
        chat.usage_by(None, all=True)


@pytest.fixture
def used(tmp_path):
    """A journal with one payment in it, and a way to use it again."""
    paid = []
    pay = paying(paid)

    def use():
        chat = Chat(ScriptedModel(call("pay", to="Ann"), "Paid."), tools=[pay], approver=approve_all)
        with warnings.catch_warnings(action="ignore"), suppress(ApprovalRequired):
            chat.ask("Pay")
        with suppress(StorageError):
            chat.usage_by(None, all=True)

    use()
    return JOURNAL.read_bytes(), use, paid


COLUMNS = [
    "usage.chat",
    "usage.row",
    *(f"operations.{c}" for c in ("id", "attempt", "source", "started", "result", "arguments")),
]


@given(st.sampled_from(COLUMNS), st.text() | st.binary() | st.integers(-5, 2**62) | st.sampled_from(["null", "{}"]))
def test_a_damaged_cell_raises_only_our_errors_and_never_repeats_a_call(used, column, value):
    sound, use, paid = used
    JOURNAL.write_bytes(sound)
    sql("UPDATE {} SET {} = ?".format(*column.split(".")), value)
    use()
    assert paid == ["Ann"]


@given(st.data())
def test_damaged_bytes_raise_only_our_errors(used, data):
    sound, use, _ = used
    at = data.draw(st.sampled_from([position for position, byte in enumerate(sound) if byte]))
    junk = data.draw(st.binary(max_size=8))
    JOURNAL.write_bytes(sound[:at] + junk + (sound[at + len(junk) :] if junk else b""))
    use()
