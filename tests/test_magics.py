"""The magics, in IPython."""

import asyncio
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from IPython.lib.pretty import pretty
from PIL import Image
from support import Mock
from wire import KEY, calls, error

from nbtools import Approve, LimitReached, ProviderError, SettingError, StorageError
from nbtools.notebook.magics import model_choice
from nbtools.notebook.magics.commands import MAGICS
from nbtools.ui.terminal import Terminal


@pytest.fixture
def run(shell, server):
    shell.user_ns["key"] = KEY
    shell.run(f"%model test-model --base-url {server.url}/\n%chat set api_key={{{{ key }}}}")
    return shell.run


def names(run):
    return list(run("%tools").tool)


def test_a_cell_registers_its_public_functions(run, server):
    run("%%tool --approve=auto\nK = 2\ndef _help(n): return n * K\ndef double(n: int): return _help(n)\ndef b(): 1")
    server.queue(calls(("double", {"n": 21})))
    run("%ask Go")
    assert (names(run), server.last.results, run("double(1)")) == (["double", "b"], ["42"], 2)


@pytest.mark.parametrize(
    "line",
    ["--approve auto top(n: int = 1)", "top(n: int = 1)  --approve auto ", "--approve auto def top(n=1) -> list:"],
)
def test_a_cell_can_itself_be_the_tool(run, server, line):
    run("seen = []\nrows = [3, 1, 2]")
    run(f'%%tool {line}\r\n"""The largest."""\r\nseen.append(n)\r\nbest = sorted(rows)[-n:]\r\nbest')
    assert run("seen") == []
    run("rows = [7, 9, 8]")
    server.queue(calls(("top", {"n": 2})))
    run("%ask Go")
    assert server.last.results == ["[8,9]"]
    assert server.last.body["tools"][0]["function"]["description"] == "The largest."
    assert run("top(), 'best' in globals()") == ([9], False)


def test_global_return_and_await_work_in_a_cell_tool(run):
    run("import asyncio\ntotal = 1")
    run("%%tool grow(by: int)\nglobal total\nif by < 0:\n    return 'no'\nawait asyncio.sleep(0)\ntotal = total + by")
    assert [asyncio.run(run("grow")(by)) for by in (-1, 4)] == ["no", None] and run("total") == 5


@pytest.mark.parametrize(
    "body",
    [
        "sales = sales[1:]",
        "sales += [1]",
        "n = len(sales)\nsales = []",
        "sales = [row for row in sales if row]",
        "sales = (\n    sales\n    .copy()\n)",
        "if True:\n    sales = sales[1:]\n[sales for _ in 'ab']",
        "later = later.dropna()",
        "n = [row + len(sales) for row in [1]]\nsales = []",
    ],
)
def test_assigning_a_notebook_variable_without_global_is_refused_with_the_fix(run, body):
    run("sales = [1]")
    with pytest.raises(UsageError, match=r"Add `global (sales|later)`"):
        run(f"%%tool clean()\n{body}")


@pytest.mark.parametrize(
    "body",
    [
        "sales = [5]\nsales = sales * 2\nsales[0]",
        "x = [sales for sales in [5]]\nx[0]",
        "for sales in [5]:\n    x = sales\nx",
    ],
)
def test_a_local_may_share_its_name_with_a_notebook_variable(run, body):
    run("sales = [1]")
    run(f"%%tool local()\n{body}")
    assert run("local(), sales") == (5, [1])


@pytest.mark.parametrize(
    "cell",
    [
        "%%tool\ndef f(): return 2\n1 / 0",
        "%%tool\ndef f(: return 2",
        "%%tool\nimport pandas as pd\ndef f(frame: pd.DataFrame): return 2",
        "%%tool\ndef f(): return 2\ndef погода(): return 3",
        "%%tool f(x: Missing)\n2",
        "%%tool --approve sometimes f()\n2",
    ],
)
def test_a_cell_that_fails_leaves_the_earlier_tool_in_place(run, cell):
    run("%%tool\ndef f(): return 1", cell_id="a")
    with pytest.raises((UsageError, ZeroDivisionError, SyntaxError)):
        run(cell, cell_id="a")
    assert [held() for held in run("%chat").tools] == [1]


def test_running_a_cell_again_replaces_its_tools_and_their_always_allow(run):
    run("%%tool\ndef kept(): 1\ndef old(): 1", cell_id="a")
    run("%%tool\ndef other(): 1", cell_id="b")
    for held in run("%chat").tools:
        run("%chat").grants.add(held)
    run("%%tool\ndef new(): 1\ndef kept(): 2", cell_id="a")
    assert run("%tools")[["tool", "always_allowed"]].values.tolist() == [
        ["kept", False],
        ["other", True],
        ["new", False],
    ]
    run("%tools revoke other")
    assert not run("%tools").always_allowed.any()


def test_tools_are_added_shown_and_removed(run, capsys):
    run("def a(x: int): ...\ndef b(): ...\n%tools add [a, b] --approve deny --parallel")
    assert run("%tools")[["approve", "parallel"]].values.tolist() == [["deny", True]] * 2
    run("%tools show a\n%tools remove b")
    assert '"type": "integer"' in capsys.readouterr().out and names(run) == ["a"]


PROMPTS = ["What is it?", "Почему??", "From $3 to $HOME, {x} at 5% \"a\" 'b' # c", "?", "a\\", "x = !ls", "a\u2028b"]


@pytest.mark.parametrize("prompt", PROMPTS)
@pytest.mark.parametrize("form", ["%ask {}", "if True:\n    r = %ask {}\n", "\n%%ask\r\n{}\r\n"])
def test_a_prompt_reaches_the_model_as_typed(run, server, form, prompt):
    assert run(form.format(prompt)) is None
    assert server.last.prompts == [prompt]


def test_a_pasted_session_keeps_its_prompts_and_indentation(run, server):
    run("%%ask\n    >>> 1 + 1\n    ... 2\nIn [1]: why?\n%ask me")
    assert server.last.prompts == ["    >>> 1 + 1\n    ... 2\nIn [1]: why?\n%ask me"]


@pytest.mark.parametrize(
    "source", ['"""\n%ask why?\n"""', 'str("Try r = %ask hello")', '"""Use as r = %ask it\n"""', "'a' 'r = %ask b'"]
)
def test_what_looks_like_a_magic_inside_a_string_is_left_alone(run, source):
    assert run(source) == eval(source)


def test_in_a_function_a_name_in_braces_is_that_functions_variable(run, server):
    run("city = 'Paris'\ndef ask(city, style):\n    %chat set system={{style}}\n    %ask About {{city}}")
    run("ask('Oslo', 'Be brief.')\n%ask And {{city}}")
    assert server.last.prompts == ["About Oslo", "And Paris"] and run("%chat").system == "Be brief."


def test_names_in_braces_are_replaced(run, server):
    run("import pandas as pd\nданные = pd.DataFrame({'a': [0.1 + 0.2]})\nnote = '{{key}}'")
    run('%%ask\n{{ данные }} {{note}} \\{{x}} {"a": {"b": 1}}')
    (prompt,) = server.last.prompts
    assert "0.30000000000000004" in prompt and prompt.endswith(' {{key}} {{x}} {"a": {"b": 1}}')


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("%ask {{missing}}", "no variable named missing"),
        ("%ask {{df.head()}}", "Only a variable's name"),
        ("%ask {{key + 1}}", "Only a variable's name"),
        ("%ask {{key:>10}}", "Only a variable's name"),
        ("%%ask --output Nope\nHi", "takes a type"),
        ("%%ask --model\nHi", "--model NAME"),
        ("%%tool\ndef f()\n    pass", "in line 2: def f()"),
        ("%tools export tools.txt", "such as my_tools.py"),
        ("%tools export tools.py", "no tool to export"),
        ("%usage --since soon", "7d"),
        ("%calls all", "Write it as %calls."),
        ("%ask", "empty"),
        ("%ask --new Hi", "use %%ask"),
        ("%%ask What is it?\nMore", "next line"),
        ("%%ask --tools nope\nHi", "no tool named nope"),
        ("%%ask --out 1x\nHi", "variable's name"),
        ("%%ask --tool-choice required\nHi", "no tool can meet"),
        ("%%tool --aprove auto\ndef f(): 1", "--approve ask|auto|deny"),
        ("%%tool f\n1", "a signature such as"),
        ("%%tool\nx = 1", "defines no function"),
        ("%%tool f(x: Missing)\n1", "Missing"),
        ("%tools add nothing", "nothing"),
        ("%tools add 3", "must be a function"),
        ("%tools drop f", "remove NAME"),
        ("%model gpt-4o", "provider/name"),
        ("%model x --base-url localhost:8080", "http://"),
        ("%model openai/x sk-secret-123", "Never put a key"),
        ("%model openai/x --api-key=sk-secret-123", "Never put a key"),
        ("%model openai/x --key-env sk-secret-123", "takes a name"),
        ("%chat set api_key=sk-secret-123", "only from a variable"),
        ("%chat set max_cost=cheap", "a number"),
        ("%chat set max_costs=1", "Did you mean max_cost"),
        ("%chat clear", "reset"),
        ("%chat set temperature=0", "params="),
        ("%chat set prices=Prices(input=1, output=2)", "Assign it to a variable"),
        ("%chat set base_url=None", "provider/name"),
        ("%chat save {name}", "{{name}}"),
        ("%usage --by week", "run, model, cell"),
    ],
)
def test_a_mistake_gets_one_line_that_says_how_to_mend_it(run, server, cell, said):
    with pytest.raises(UsageError) as caught:
        run(cell)
    assert said in str(caught.value) and "\n" not in str(caught.value) and "sk-secret" not in str(caught.value)
    assert not server.requests and run("%chat").api_key == KEY


def test_any_tool_line_defines_a_tool_or_gets_a_usage_error(shell):
    words = [
        "--approve",
        "auto",
        "--once",
        "--",
        "f",
        "(",
        ")",
        "x",
        ":",
        "int",
        "=",
        "1",
        ",",
        "*",
        "/",
        " ",
        "#",
        "'",
    ]

    @given(st.lists(st.sampled_from([*words, "f(", "->", "def ", "é", "\0", ";", "\\", "f(x)", "[T]"])).map("".join))
    def check(line):
        shell.run("%chat set tools=[]")
        try:
            shell.run_cell_magic("tool", line, "1")
        except UsageError:
            assert shell.run("%chat").tools == []
        else:
            assert len(shell.run("%chat").tools) == 1

    check()


def test_a_failure_unbinds_out_and_resume_binds_it(run, server, capsys):
    server.queue("Old", error(400, "Bad day"), "New")
    run("%%ask --out reply\nOne")
    with pytest.raises(ProviderError):
        run("%%ask --out reply\nTwo")
    assert not run("'reply' in globals()")
    shown = capsys.readouterr().out
    assert "Bad day" in shown and "Traceback" not in shown
    run("%chat resume")
    assert run("reply.text") == "New"


def test_new_asks_aside_and_is_counted_and_resumed(run, server):
    run("%%tool --approve auto\ndef a(): 1\ndef b(): 1\ndef c(): 1")
    run("%ask Main\n%chat set max_iterations=1")
    server.queue(calls(("a", {})))
    with pytest.raises(LimitReached):
        run("%%ask --new --tools a, b --tool-choice a\nAside")
    assert [held["function"]["name"] for held in server.last.body["tools"]] == ["a", "b"]
    run("%chat resume\n%ask More")
    assert [request.prompts for request in server.requests[2:]] == [["Aside"], ["Main", "More"]]
    assert list(run("%usage").run) == [1, 2, 2, 3] and list(run("%calls").tool) == ["a"]


def test_running_the_latest_cell_again_replaces_all_its_runs_and_no_others(run, server):
    run("%ask First", cell_id="a")
    for _ in range(2):
        run("for n in (1, 2):\n    %ask Loop {{n}}", cell_id="b")
    run("%ask Last", cell_id="c")
    assert server.last.prompts == ["First", "Loop 1", "Loop 2", "Last"]
    assert len(run("%usage")) == 6


@pytest.mark.parametrize(
    ("typed", "name", "value"),
    [
        ("system = Будь краток, ok? $5", "system", "Будь краток, ok? $5"),
        ("system=42", "system", "42"),
        ("system=None", "system", None),
        ("stream=false", "stream", False),
        ("params={'a': {'b': 1}}", "params", {"a": {"b": 1}}),
        ("replay=my run.jsonl ", "replay", "my run.jsonl"),
        ("replay=run.jsonl # a note", "replay", "run.jsonl"),
        ("stream=false  # a note", "stream", False),
        ("params={'a': ' # b'}  # a note", "params", {"a": " # b"}),
        ("system=Use # in C#.  # a note", "system", "Use # in C#."),
    ],
)
def test_set_takes_a_literal_or_plain_text(run, typed, name, value):
    run(f"%chat set {typed}")
    assert getattr(run("%chat"), name) == value


def test_another_model_keeps_the_conversation_and_another_endpoint_drops_the_key(run, server, monkeypatch):
    run(f"%ask One\n%model other --base-url {server.url} --api messages\n%ask Two")
    assert (server.last.prompts, server.last.headers["x-api-key"]) == (["One", "Two"], KEY)
    run(f"%model other --base-url {server.url}/elsewhere\n%ask Three")
    assert KEY not in str(server.last.headers)
    monkeypatch.setenv("MY_KEY", "from-the-environment\n")
    run("%model --key-env MY_KEY\n%ask Four")
    assert server.last.headers["authorization"] == "Bearer from-the-environment"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%usa", "%usage"),
        ("%%tool --app", "--approve"),
        ("%%tool --approve a", "auto"),
        ("%tools sh", "show"),
        ("%tools remove get_", "get_weather"),
        ("%%ask --tools get_weather,get_t", "get_time"),
        ("%model anth", "anthropic/"),
        ("%chat set max_c", "max_cost="),
        ("%usage --by ", "tool"),
        ("%model lo", "local"),
        ("%chat resume --o", "--output"),
        ("%tools mcp server --pre", "--prefix"),
    ],
)
def test_tab_completes(shell, typed, offered):
    shell.run("%%tool\ndef get_weather(): 1\ndef get_time(): 1")
    shell.run("del get_weather, get_time")
    with provisionalcompleter():
        assert offered in [found.text for found in shell.Completer.completions(typed, len(typed))]


@pytest.mark.parametrize("name", ["%%tool", "%tools", "%model", "%%ask", "%chat", "%usage", "%calls"])
def test_each_magic_has_help(shell, capsys, name):
    shell.run(f"{name}?")
    wanted = {"%%tool": "--review", "%tools": "revoke", "%model": "--key-env", "%%ask": "--tool-choice"}
    wanted |= {"%chat": "resume", "%usage": "--plot", "%calls": "decided"}
    assert wanted[name] in capsys.readouterr().out


def test_loading_twice_reloading_and_unloading_behave(run, shell, server):
    before = len(shell.input_transformers_cleanup)
    run("%%tool\ndef f(): 1")
    run("%ask One\n%load_ext nbtools\n%reload_ext nbtools\n%ask Two?")
    assert (server.last.prompts, names(run), len(shell.input_transformers_cleanup)) == (["One", "Two?"], ["f"], before)
    run("%unload_ext nbtools")
    assert len(shell.input_transformers_cleanup) == before - 1
    assert shell.find_line_magic("ask") is None and shell.find_cell_magic("tool") is None


def test_reprs_say_what_matters_and_hold_no_key(run, server):
    run("%%tool --once\ndef pay(to: str, amount: int): 1")
    assert pretty(run("r = %ask Hi\nr")) == "<Reply 'Done.', 0 calls, cost unknown>"
    assert repr(run("%chat").tools) == "[<Tool pay(to, amount): ask, once>]"
    assert "test-model, 1 tool, 2 messages" in repr(run("%chat")) and KEY not in repr(run("%chat"))


@pytest.mark.parametrize(
    "cell",
    [
        "d = {}\nd['k'] = %ask What is it?",
        "r: object = %ask What is it?",
        "if 1 == 1: r = %ask What is it?",
        "! echo \\(\n%ask What is it?",
        "%ask\u00a0What is\\\nit?",
    ],
)
def test_a_prompt_is_kept_wherever_a_magic_may_stand(run, server, cell):
    run(cell)
    assert server.last.prompts == ["What is it?"]


def test_the_remainder_operator_is_left_alone(run):
    assert run("ask = 3\nx = (10\n  %ask + 1)\n%ask Hi?\nx") == 2


@pytest.mark.parametrize("cell", ["%%ask --out draft['b']\nHi", "%%ask --out draft --tools no\nMend {{draft}}"])
def test_a_failure_unbinds_no_variable_but_the_reply(run, cell):
    run("draft = 'mine'")
    with pytest.raises(UsageError):
        run(cell)
    assert run("draft") == "mine"


def test_resume_uses_the_tools_as_they_are_now_and_binds_its_own_run(run, server):
    run("ran = []\n%chat set max_iterations=1")
    run("%%tool --approve auto wipe()\nran.append(1)")
    server.queue(calls(("wipe", {})), calls(("wipe", {})))
    with pytest.raises(LimitReached):
        run("%%ask --tools wipe --out a\nGo")
    with pytest.raises(UsageError):
        run("%%ask --out b --tool-choice nope\nGo")
    run("%%tool --approve deny wipe()\nran.append(2)")
    run("%chat set max_iterations=5\n%chat resume")
    assert run("ran, a.text, 'b' in globals()") == ([1], "Done.", False)


def test_a_cell_tool_may_carry_a_variable_round_a_loop(run):
    run("s = 'mine'")
    run("%%tool total(xs: list[int])\nfor i, x in enumerate(xs):\n    s = x if i == 0 else s + x\ns")
    assert run("total([1, 2]), s") == (3, "mine")


@pytest.mark.parametrize("typed", ["{{name}}", "my chat.json  # keep it", "'my chat.json'"])
def test_save_and_load_take_a_name_as_people_type_it(run, tmp_path, typed):
    run(f"name = 'my chat.json'\n%ask Hi\n%chat save {typed}\n%chat reset")
    with pytest.raises(StorageError, match="would wipe"):
        run(f"%chat save {typed}")
    run(f"%chat load {typed}")
    assert (tmp_path / "my chat.json").exists() and len(run("%chat").messages) == 2


def test_a_key_stays_hidden_after_the_endpoint_changes(run, server, tmp_path):
    run(f"%ask My key is {{{{key}}}}\n%model other --base-url {server.url}/other\n%chat save chat.json")
    assert KEY not in (tmp_path / "chat.json").read_text("utf-8")


def test_the_name_of_a_file_that_is_no_image_is_not_sent_in_its_place(run, tmp_path):
    (tmp_path / "expenses.csv").write_text("a,b")
    with pytest.raises(SettingError, match="Attach its text or table"):
        run("%chat").ask("Clean this", "expenses.csv")


@pytest.mark.parametrize(
    "text",
    [
        r"\frac{{x}^{2}}{3} and \frac{{a+b}}{2}, e^{{n}}",
        "<div style={{color: 'red', margin: 0}} a={{ b: { c: 1 } }} d={{...rest}} e={{top: 0}} />",
        '{{"a": 1}} {{}} {{ 1 }} {{#each rows}}',
    ],
)
def test_pasted_latex_and_jsx_go_as_typed(run, server, text):
    run("top = 1")
    run(f"%%ask\n{text}")
    assert server.last.prompts == [text]


def test_braces_take_any_table_or_a_path_and_hide_keys(run, server, tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    run("import pathlib, pyarrow\ntable = pyarrow.table({'k': [key]})\npicture, name = pathlib.Path('a.png'), 'a.png'")
    run("%ask {{table}} {{picture}} {{name}}")
    (message, _) = run("%chat").messages
    assert (
        "[hidden]" in message.text and message.text.endswith("[picture, attached] a.png") and len(message.images) == 1
    )


def test_a_comment_may_stand_above_a_cell_magic_or_after_its_options(run, server):
    run("# The tool.\n\n%%tool --approve auto f(sep: str = ' # ')  # Harmless.\nsep")
    run("# It's a question.\r\n%%ask --out reply # Keep it.\r\n# Title\r\nWhy?")
    assert server.last.prompts == ["# Title\nWhy?"] and run("f(), reply.text") == (" # ", "Done.")


def test_an_error_in_a_tool_cell_shows_the_users_line_and_none_of_ours(run, capsys):
    with pytest.raises(ZeroDivisionError) as caught:
        run("# Note.\n%%tool\ndef f(): 1\n1 / 0")
    assert traceback.extract_tb(caught.tb)[-1].lineno == 4 and "magics/" not in capsys.readouterr().out


def test_hints_take_the_magics_form_only_within_a_magic(run, server):
    server.queue(error(500, "Down"), error(500, "Down"))
    run("%chat set retries=0")
    with pytest.raises(ProviderError, match="%chat resume"):
        run("%ask Hi")
    with pytest.raises(ProviderError, match=r"chat\.resume\(\)"):
        run("%chat").ask("Hi")


def test_output_gives_a_typed_answer_and_a_loaded_run_takes_its_type_on_resume(run, server):
    run("from dataclasses import dataclass\n@dataclass\nclass City:\n    name: str")
    server.queue(error(400, "Bad day"), calls(("final_answer", {"name": "Oslo"})))
    with pytest.raises(ProviderError):
        run("%%ask --output City\nWhere?")
    run("%chat save a.json\n%chat load a.json")
    with pytest.raises(UsageError, match="%chat resume --output TYPE"):
        run("%chat resume")
    run("%chat resume --output City")
    server.queue(calls(("final_answer", {"value": {"a": 1}})))
    run("%%ask --output dict[str, int] --out reply\nCount")
    assert run("reply.value") == {"a": 1}


def test_model_holds_for_one_prompt_and_its_resume(run, server):
    server.queue(error(400, "Bad day"))
    with pytest.raises(ProviderError):
        run("%%ask --model other\nOne")
    run("%chat resume\n%ask Two")
    assert [request.body["model"] for request in server.requests] == ["other", "other", "test-model"]
    assert server.last.prompts == ["One", "Two"] and all(KEY in str(request.headers) for request in server.requests)


@pytest.fixture
def hosted(shell, monkeypatch):
    """A mock in place of every host, with the keys that a person will type in `typed`."""
    mock = shell.user_ns["mock"] = Mock()
    mock.typed = []
    monkeypatch.setattr(model_choice, "getpass", lambda prompt: mock.typed.pop(0))
    monkeypatch.setattr(model_choice, "find_ui", lambda transcript: Terminal(True, transcript))
    shell.run("chat = %chat\nchat.http_client = mock.client")
    return mock


def test_model_of_another_provider_gets_its_own_key_and_format(shell, hosted):
    hosted.typed += ["first-key", "second-key"]
    shell.run("%model openai/gpt-6-luna --api chat")
    for _ in range(2):
        shell.run("%%ask --model anthropic/claude-sonnet-5-6\nHi")
    assert hosted.sent[-1].api == "messages" and hosted.sent[-1].headers["x-api-key"] == "second-key"
    assert "first-key" not in str(hosted.sent[-1].headers) and shell.run("chat.api_key") == "first-key"


@pytest.mark.parametrize("next_try", ["%chat resume", "%ask Hi", "%model groq/m\n%ask Hi"])
def test_a_refused_key_is_asked_for_again_and_a_good_one_is_not(shell, hosted, next_try):
    hosted.typed += ["mistyped", "right"]

    def refuse(response):
        response.status_code = 401 if "mistyped" in response.request.headers["authorization"] else 200

    hosted.client.event_hooks["response"] = [refuse]
    with pytest.raises(ProviderError):
        shell.run("%model groq/m\n%ask Hi")
    shell.run(next_try)
    shell.run("%model groq/m\n%ask More")
    assert [sent.headers["authorization"] for sent in hosted.sent] == ["Bearer mistyped", *["Bearer right"] * 2]


def test_a_corrected_key_variable_is_read_again(run, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "wrong")
    server.queue(error(401, "Invalid key"))
    with pytest.raises(ProviderError):
        run("%model --key-env MY_KEY\n%ask Hi")
    monkeypatch.setenv("MY_KEY", "right")
    run("%chat resume")
    assert server.last.headers["authorization"] == "Bearer right"


def test_again_lets_a_replayed_once_call_run_again(run, server):
    run("paid = []\n%chat set replay=run.jsonl")
    run("%%tool --once pay()\npaid.append(1)")
    run("%chat").approver = lambda call: Approve(again=True)
    server.queue(calls(("pay", {})))
    for options, times in [("", 1), ("", 1), ("--again", 2)]:
        run(f"%%ask {options}\nPay", cell_id="a")
        assert len(run("paid")) == times


def test_bare_chat_shows_what_will_be_sent_as_text_and_compact_changes_it(shell, run, server):
    run("%chat set system=<b>Be brief</b>\n%ask <script>{{key}}\n%ask Second")

    def shown():
        return shell.display_formatter.formatters["text/html"](run("%chat"))

    assert "follows 2 runs, about" in shown() and "&lt;script&gt;[hidden]" in shown() and "<b>Be" not in shown()
    server.queue("A summary.")
    run("%chat compact")
    assert "as shortened" in shown() and "A summary." in shown() and "script" not in shown()


def test_usage_is_grouped_and_limited(run):
    run("%ask One", cell_id="a")
    run("%ask Two", cell_id="b")
    assert len(run("%usage --by cell --since 7d --all")) == 2 and len(run("%usage --by=day --since '2 days'")) == 1
    assert run("%usage --since 2999-01-01").empty and run("%usage --plot --since 1h").axes


def test_any_line_is_read_or_gets_a_usage_error():
    pieces = [
        "--",
        "--out",
        "--new",
        "--by",
        "add",
        "mcp",
        "set",
        " ",
        "=",
        ",",
        "|",
        "'",
        '"',
        "[",
        "]",
        "#",
        "x",
        "é",
    ]

    @given(st.sampled_from(MAGICS), st.lists(st.sampled_from(pieces)).map("".join))
    def check(magic, line):
        try:
            form, arguments, options = magic.read(line)
        except UsageError:
            return
        assert all(argument in line for argument in arguments) and len(options) <= len(form.options)

    check()
