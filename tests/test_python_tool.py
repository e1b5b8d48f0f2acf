"""The model at work in the notebook: `%tools python`, `%chat code` and `%%ask --context`."""

import re

import pytest
from IPython.core.error import UsageError
from wire import KEY, calls

from nbtools import ApprovalRequired, Approve, Reject, approve_all


@pytest.fixture
def run(shell, server, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", KEY)
    shell.run(f"%model test-model --base-url {server.url} --key-env SERVER_KEY")
    return shell.run


@pytest.fixture
def python(run, server):
    """Has the model run each piece of code, and gives what it is told."""
    run("%tools python")
    run("%chat").approver = approve_all

    def ask(*pieces):
        server.queue(calls(*(("python", {"code": code}) for code in pieces)))
        run("%ask Go")
        return server.last.results[-len(pieces) :]

    return ask


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print('a')\ndisplay('b')\nprint('c')\n6 * 7", "a\n'b'\nc\n42"),
        ("6 * 7;  # quiet", "Done. The tool returned nothing."),
        ("", "Done. The tool returned nothing."),
        ("import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, 'slept')", "slept"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 'own loop'))", "own loop"),
        ("where = %pwd\r\nbool(where)", "true"),
        ("print('a')\nx = 1\nx / 0", "a\nLine 3: x / 0\nZeroDivisionError: division by zero"),
        ("def f():\n    {}['k']\nf()", "Line 3: f()\nLine 2, in f: {}['k']\nKeyError: 'k'"),
        ("x = 1\nif x", "Line 2: if x\nSyntaxError: expected ':'"),
        ("raise SystemExit(3)", "Line 1: raise SystemExit(3)\nSystemExit: 3"),
        ("import os\nprint(os.environ['SERVER_KEY'])", "[hidden]"),
    ],
)
def test_the_model_gets_what_a_person_would_see(python, code, told):
    assert python(code) == [told]


def test_a_coloured_print_is_shown_once(python, capsys):
    assert python("print(chr(27) + '[31m' + 'red'.upper())\n7") == ["RED\n7"]
    assert capsys.readouterr().out.count("RED") == 1


def test_code_shares_the_notebooks_variables_and_leaves_an_iterator_unread(run, python):
    run("rows = [1, 2]")
    assert "has not been read" in python("doubled = (2 * n for n in rows)\ndoubled")[0]
    assert run("list(doubled)") == [2, 4]


def test_a_figure_goes_as_an_image(run, python):
    python("import matplotlib\nmatplotlib.use('agg')\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);")
    assert len(run("%chat").messages[-2].results[0].images) == 1


def test_nothing_but_a_decision_about_that_very_code_lets_it_run(run, server, monkeypatch):
    with pytest.raises(UsageError, match="--review"):
        run("%tools python --approve auto")
    run("%tools python\nchat = %chat\n%tools add chat.tools --approve auto\nchat.grants.add(chat.tools[0])")
    monkeypatch.setenv("NBTOOLS_UNATTENDED", "approve")
    server.queue(calls(("python", {"code": "ran = True"})))
    with pytest.raises(ApprovalRequired):
        run("%ask Go")
    assert not run("'ran' in globals()")


def kept(shell):
    """The new cell, without the comments above its code."""
    return re.sub(r"\A(#.*\n)+", "", shell.rl_next_input)


def test_chat_code_keeps_what_succeeded_as_it_was_edited(shell, run, python, capsys):
    with pytest.raises(UsageError, match="no code"):
        run("%chat code")
    python("earlier = 1")
    decisions = {"b = 1": Approve({"code": "b = 2"}), "c = 3": Reject()}
    run("%chat").approver = lambda call: decisions.get(call.arguments["code"], Approve())
    python("a = 1\n", "1 / 0", "b = 1", "c = 3", "%%capture\nd = a + b")
    run("%chat code")
    assert kept(shell).startswith("a = 1\n\nb = 2\n\nget_ipython()")
    assert (
        "\n# Left out: 1 call that failed." in shell.rl_next_input and "1 call that failed" in capsys.readouterr().out
    )
    run("del a, b, d")
    run(kept(shell))
    assert run("d") == 3


@pytest.mark.slow
def test_kept_code_draws_each_calls_figure_apart(shell, run, python):
    run("import matplotlib.pyplot as plt")
    python("plt.plot([1, 2]);", "x = 1", "plt.hist([1, 2]);")
    run("%chat code")
    assert kept(shell).count("plt.show()") == 1 and "plt.show()\n\nx = 1" in kept(shell)


def test_a_withheld_result_is_not_sent_and_its_code_is_kept_only_if_it_succeeded(shell, run, python):
    run("%tools python --review")
    run("%chat").reviewer = lambda call, result: Reject()
    assert "99" not in str(python("print(9 * 11)", "{}[9 * 11]"))
    run("%chat code")
    assert kept(shell) == "print(9 * 11)"


def fail(run, code, **options):
    with pytest.raises(KeyError):
        run(code, **options)


def test_context_sends_code_the_error_and_shapes_but_no_values(run, server, capsys):
    run("import pandas as pd\nsales = pd.DataFrame({'city': ['Par' + 'is'], 'total': [1000 + 234]})")
    run("globals()['cities'] = ['Os' + 'lo']; globals()['un' + 'named'] = 1")
    fail(run, "sales['totl']")
    capsys.readouterr()
    run("%%ask --context\nWhy? And cities?")
    prompt, _, context = server.last.prompts[0].partition("\n\n")
    assert prompt == "Why? And cities?" and context in capsys.readouterr().out
    assert "sales = pd.DataFrame(" in context and "Line 1: sales['totl']\nKeyError: 'totl'" in context
    assert "sales: pandas DataFrame, 1 row × 2 columns (city: " in context and "cities: list, 1 item" in context
    assert not any(word in context for word in ("Paris", "1234", "Oslo", "unnamed", "%model", "site-packages"))


def test_context_sends_each_thing_once_and_again_when_it_has_left_the_conversation(run, server):
    run("first = 1")
    run("%%ask --new\nPrivate")
    run("%%ask --context\nA", cell_id="a")
    run("second = 2")
    run("%%ask --context\nB", cell_id="b")
    run("%%ask --context\nC", cell_id="c")
    one, two, three = server.last.prompts
    assert "first = 1" in one and "Private" not in one and "second = 2" in two and "first" not in two and three == "C"
    run("%%ask --context\nA", cell_id="a")
    assert "first = 1" in server.last.prompts[0] and "second = 2" in server.last.prompts[0]


def test_an_error_that_was_mended_is_not_sent_and_without_context_nothing_is(run, server):
    fail(run, "{}['k']", cell_id="a")
    run("%ask Plain")
    run("{'k': 1}['k']", cell_id="a")
    run("%%ask --context\nNow")
    assert server.last.prompts[0] == "Plain" and "KeyError" not in server.last.prompts[1]


def test_context_hides_secrets_and_its_fold_keeps_text_as_text(shell, run, server, monkeypatch):
    shown = []
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, **_: shown.append(data))
    run(f"k = {KEY!r}\ndb_password = 'hunter2-long'\ntag = '</pre><script>```'")
    run("%%ask --context\nHi")
    both = server.last.prompts[0] + str(shown)
    assert KEY not in both and "hunter2" not in both and "````python" in server.last.prompts[0]
    assert "<details" in shown[0]["text/html"] and "<script>" not in shown[0]["text/html"]
