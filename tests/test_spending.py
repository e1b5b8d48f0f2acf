"""Who spent it, and when."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import nbformat
import pytest
from wire import Say, calls, error

from nbtools import Chat, Prices, SettingError, tool
from nbtools.usage import cell_names

PRICES = Prices(input=1000, output=10_000)  # 0.20 for what the server reports


@pytest.fixture
def ask(shell, server, monkeypatch, tmp_path):
    def in_cell(notebook, cell, prompt):
        monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / notebook))
        shell.push({"chat": server.chat(prices=PRICES)})
        shell.run(f"chat.ask({prompt!r})", cell_id=cell)

    return in_cell


def test_by_cell_and_notebook_the_dearest_comes_first(ask, tmp_path):
    ask("a.ipynb", "one", "Привет, cheap question")
    for _ in range(2):
        ask("a.ipynb", "two", "A dear   question\nthat goes on " + "and on " * 20)
    ask("b.ipynb", "one", "Another notebook")
    cells = Chat().usage_by("cell", all=True)
    assert cells.cost.tolist() == [0.4, 0.2, 0.2] and cells.prompt[1] == "Привет, cheap question"
    assert cells.prompt[0] == "A dear question that goes on and on and on and on…"
    notebooks = Chat().usage_by("notebook", all=True)
    assert notebooks[["notebook", "requests"]].values.tolist() == [
        [str(tmp_path / "a.ipynb"), 3],
        [str(tmp_path / "b.ipynb"), 1],
    ]
    assert b"question" not in (tmp_path / ".nbtools/journal.sqlite").read_bytes()


def test_after_a_restart_the_saved_notebook_names_its_cells(ask, monkeypatch):
    ask("a.ipynb", "one", "Which city?"), ask("a.ipynb", "deleted", "Gone")
    monkeypatch.setattr(cell_names, "_asked", {})
    cell = nbformat.v4.new_code_cell("%%ask --out reply\nWhich city?", id="one")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "a.ipynb")
    cells = Chat().usage_by("cell", all=True)
    assert cells.prompt.fillna(cells.cell).tolist() == ["Which city?", "deleted"]


@pytest.mark.parametrize(
    ("since", "requests"),
    [
        (None, 2),
        ("7d", 1),
        (" 2 Weeks ", 2),
        ("1h", 1),
        ("today", 1),
        ("2001-01-31", 2),
        (timedelta(days=9), 1),
        (date(2999, 1, 1), 0),
    ],
)
def test_since_and_by_day(server, since, requests):
    chat = server.chat(prices=PRICES)
    chat.ask("Old"), chat.ask("New")
    with closing(sqlite3.connect(".nbtools/journal.sqlite")) as db, db:
        old = (datetime.now(UTC) - timedelta(days=10)).isoformat()
        db.execute("UPDATE usage SET row = json_set(row, '$.started', ?) WHERE rowid = 1", [old])
    days = chat.usage_by("day", all=True, since=since)
    assert days.day.tolist() == [date.today() - timedelta(days=10), date.today()][2 - requests :]
    assert len(chat.usage_by("cell", all=True, since=since)) == min(requests, 1)
    assert chat.usage_by("tool", all=True, since=since).est_cost.sum() == pytest.approx(0.2 * requests)


@pytest.mark.parametrize("since", ["last week", "7", 7, "9999999999d", ""])
def test_a_span_that_cannot_be_read_is_named(since):
    with pytest.raises(SettingError, match="since takes a span"):
        Chat().usage_by(None, since=since)


def test_by_tool_shares_out_the_money_in_this_chat_and_in_the_journal(server):
    tools = [tool(lambda: "x" * 8000, name="big", approve="auto"), tool(lambda: "x", name="small", approve="auto")]
    chat = server.chat(calls(("big", {}), ("small", {})), Say("Done", input=2100), tools=tools, prices=PRICES)
    chat.ask("Go")
    table = chat.usage_by("tool")
    assert table.equals(Chat().usage_by("tool", all=True)) and table.equals(Chat.loads(chat.dumps()).usage_by("tool"))
    assert table.est_cost.sum() == pytest.approx(chat.total.cost) and table.tool[0] == "big" and table.est_cost[0] > 2


def test_a_refused_request_does_not_make_an_unknown_cost_look_free(server):
    chat = server.chat(error(429, "Busy", retry_after="0"))
    chat.ask("Go")
    assert chat.total.money == "cost unknown"
    assert chat.usage_by("run")[["requests", "unpriced"]].values.tolist() == [[2, 1]]
    assert chat.usage_by("run").cost.isna().all() and chat.usage_by("tool").est_cost.isna().all()
