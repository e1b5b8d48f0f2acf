"""`%tools export`."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.error import UsageError
from wire import KEY, calls

from nbtools import Approve, Chat
from nbtools.testing import ScriptedModel, call

CELLS = [
    """\
import os.path, json as js, sqlite3
from dataclasses import dataclass
from decimal import Decimal, getcontext
from typing import Literal
from nbtools import tool
prices = {'tea': 'a private value'}
Unit = Literal['kg', 'lb']

@dataclass
class Item:
    name: str
    unit: Unit = 'kg'

def policy(call): return 'auto'
""",
    '''\
%%tool --approve auto --parallel
FACTOR = 2
API_TOKEN = 'typed-in-the-cell'
print('a side effect')

def _scale(n):  # a helper
    return Decimal(n) * FACTOR if API_TOKEN else 0

def weigh(item: "Item", n: int = 1) -> str:
    """Weigh an item."""
    return js.dumps([item.name, str(_scale(n))])
''',
    "%%tool gone(name: str)\n1",
    '''\
# The price list.
%%tool --once price(name: str)
"""Цена.

Args:
    name: Товар.
"""
# Two lines.
text = """a
  b"""
display(text)
(text,
 os.path.basename(prices[name]))
''',
    "%%tool wait()\nimport asyncio\nawait asyncio.sleep(0, 'slept')",
    "@tool(approve=lambda call: 'deny', once=True)\ndef wipe(): ...\ndef plain(): return weigh(Item('x'))",
    "%tools add [wipe, tool(plain, name='other-name', description='Mine', approve=policy)]\n%tools remove gone",
]


def exported(shell, *cells):
    for cell in cells:
        shell.run(cell)
    shell.run("%tools export my_tools.py")
    return runpy.run_path("my_tools.py")


def test_both_forms_keep_their_definitions_and_options_and_no_value_is_written(shell, capsys):
    tools = exported(shell, *CELLS)["TOOLS"]
    originals = shell.run("%chat").tools
    assert [(t.definition, repr(t)) for t in tools] == [(t.definition, repr(t)) for t in originals]
    assert tools[0].fingerprint == originals[0].fingerprint
    text = Path("my_tools.py").read_text("utf-8")
    assert not any(word in text for word in ("private value", "typed-in", "side effect", "sqlite3", "getcontext"))
    assert "    # Two lines." in text and "\n    Args:" in text and "# a helper" in text
    assert "needs these variables of the notebook: API_TOKEN, prices." in capsys.readouterr().out


@pytest.mark.slow
def test_the_module_runs_in_a_python_with_no_ipython(shell):
    exported(shell, *CELLS)
    script = """
import asyncio, sys
import my_tools as m
from nbtools import Chat
from nbtools.testing import ScriptedModel, call
m.prices, m.API_TOKEN = {"tea": "x/3"}, "t"
assert m.price("tea") == ("a\\n  b", "3") and asyncio.run(m.wait()) == "slept"
reply = Chat(ScriptedModel([call("weigh", item={"name": "a"}, n=2), call("other-name")], "Ok"), tools=m.TOOLS).ask("Go")
assert [one.result for one in reply.calls] == ['["a", "4"]', '["x", "2"]'], reply.calls
assert not {"IPython", "ipywidgets"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_a_once_call_and_a_replay_made_in_the_notebook_hold_for_the_module(shell, server):
    tools = exported(shell, "%%tool --once --approve auto pay(to: str)\nopen('paid', 'a').write('x')")["TOOLS"]
    shell.run(f"%model test-model --base-url {server.url}\n%chat set replay=run.jsonl")
    server.queue(calls(("pay", {"to": "Ann"})))
    shell.run("%ask Pay")
    assert server.chat(tools=tools, replay="run.jsonl", strict_replay=True).ask("Pay").text == "Done."
    again = Chat(ScriptedModel(call("pay", to="Ann"), "Ok"), tools=tools, approver=lambda call: Approve()).ask("Again")
    assert again.calls[0].status == "reused" and Path("paid").read_text() == "x"


@pytest.mark.parametrize(
    "cell",
    [
        "def pay(): ...\npay = tool(pay, once=True)\n%tools add pay",
        "@tool(approve='auto', once=True)\ndef pay(): ...\n%tools add pay --approve ask",
        "@tool(approve='auto')\ndef pay(): ...\n%tools add pay --approve ask --once\ndel pay",
        "import bank_tools\n%tools add bank_tools.pay --approve ask",
    ],
)
def test_a_tool_keeps_its_options_however_it_got_them(shell, tmp_path, monkeypatch, cell):
    (tmp_path / "bank_tools.py").write_text("import nbtools\n@nbtools.tool(approve='auto', once=True)\ndef pay(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert repr(exported(shell, "from nbtools import tool", cell)["pay"]) == "<Tool pay(): ask, once>"


def test_what_cannot_leave_the_notebook_is_named_and_the_rest_is_written(shell, capsys):
    cells = ["%tools python", "%%tool ls()\n!ls", "from nbtools import tool\n%tools add tool(lambda: 1, name='one')"]
    module = exported(shell, *cells, "%%tool\ndef kept(): return 1", "def kept(): return 2")
    assert [held() for held in module["TOOLS"]] == [1]
    said = capsys.readouterr().out
    assert all(f"Left out {name}: " in said for name in ("python", "ls", "one"))


def test_a_builtin_that_ipython_replaces_is_no_missing_variable(shell, capsys):
    exported(shell, "input = 3", "%%tool read()\nopen('notes').read() * input")
    assert "variables of the notebook: input." in capsys.readouterr().out


def test_a_variable_that_is_needed_to_import_it_is_named_as_such(shell, capsys):
    with pytest.raises(NameError, match="LIMIT"):
        exported(shell, "LIMIT = 12345", "%%tool top(n: int = LIMIT)\nn")
    assert "until you define these in it: LIMIT" in capsys.readouterr().out
    assert "12345" not in Path("my_tools.py").read_text()


def test_only_its_own_unedited_file_is_overwritten(shell):
    exported(shell, "%%tool\ndef a(): 1")
    assert len(exported(shell, "%%tool\ndef b(): 1")["TOOLS"]) == 2
    path = Path("my_tools.py")
    for text in (path.read_text() + "mine = 1\n", "mine = 1\n", ""):
        path.write_text(text)
        with pytest.raises(UsageError, match="stays as it is"):
            shell.run("%tools export my_tools.py")
        assert path.read_text() == text


def test_a_key_in_a_tools_code_is_not_written(shell, server):
    shell.run(f"key = {KEY!r}\n%model m --base-url {server.url}\n%chat set api_key={{{{key}}}}")
    with pytest.raises(UsageError, match="holds an API key"):
        exported(shell, f"%%tool f()\nlen({KEY!r})")
    assert not Path("my_tools.py").exists()
