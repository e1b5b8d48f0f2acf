"""A tool that is made in a module follows that module when it is edited."""

import importlib
import os
import sys

import pytest

from nbtools import Chat, tool
from nbtools.testing import ScriptedModel, call

DOCK = '''
import functools
from nbtools import tool

@tool(approve={approve!r})
@functools.cache
def book({parameters}):
    """{doc}"""
    return {body}

def free(berth: int):
    return {body}

counters = []
for step in (1, 2, 3):
    @tool
    def count(step=step):
        return step
    counters.append(count)
'''
OLD = {"approve": "auto", "parameters": "berth: int", "doc": "Old.", "body": "berth"}
NEW = {"approve": "ask", "parameters": "berth: str, nights: int = 1", "doc": "New.", "body": "berth * 2"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    ages = iter(range(0, 1000, 5))

    def write(parts):
        (path := tmp_path / "dock.py").write_text(DOCK.format(**parts))
        os.utime(path, (path.stat().st_mtime + next(ages),) * 2)

    write(OLD)
    monkeypatch.syspath_prepend(tmp_path)
    yield write
    sys.modules.pop("dock", None)


@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_a_decorated_function_follows_autoreload_each_time(shell, write, mode):
    shell.run(f"%load_ext autoreload\n%autoreload {mode}")
    shell.run("from dock import book")
    shell.run("pass")
    book = sys.modules["dock"].book
    seen = {book.fingerprint}
    for factor in (2, 3):
        write(NEW | {"approve": "auto", "body": f"berth * {factor}"})
        shell.run("pass")
        reply = Chat(ScriptedModel(call("book", berth="a"), "Done"), tools=[book]).ask("Go")
        assert (reply.calls[0].result, book.description) == ("a" * factor, "New.")
        assert f"berth * {factor}" in book.source and book.fingerprint not in seen
        seen.add(book.fingerprint)


def test_the_decorators_options_follow_and_those_set_since_stay(write):
    dock = importlib.import_module("dock")
    book = dock.book
    renamed, own = tool(book, name="hire"), tool(book, approve="auto", description="Mine.")
    assigned = book.with_options(once=True)
    assigned.approve = "deny"
    write(NEW)
    importlib.reload(dock)
    assert [made.approve for made in (book, renamed, own, assigned)] == ["ask", "ask", "auto", "deny"]
    assert (renamed.definition["name"], renamed.description, own.description) == ("hire", "New.", "Mine.")
    assert own("a") == "aa" and assigned.once


def test_tools_that_only_share_a_function_or_a_name_stay_apart(write):
    dock = importlib.import_module("dock")
    counters, old_free, careful = dock.counters, dock.free, tool(dock.free)
    write(NEW)
    importlib.reload(dock)
    tool(old_free, approve="auto")
    assert careful.approve == "ask"
    assert [count() for count in counters + dock.counters] == [1, 2, 3] * 2
