"""The card and the transcript, in real JupyterLab in Chromium."""

import datetime
import re
import threading
from contextlib import ExitStack

import pytest
from browser import CHROMIUM, expect, jupyter
from conftest import need
from wire import KEY, Raw, Say, calls, sse

TOOLS = '''%%tool
import datetime, os, time
from typing import Literal

ran = []

def note(text: str):
    """Take a note."""
    ran.append(text)
    while text == "slow" and not os.path.exists("go"):
        time.sleep(0.02)
    return 1 / 0 if text == "fail" else f"noted {text}"

def every(
    city: str, sql: str, count: int, share: float, flag: bool, unit: Literal["kg", "lb"], nested: dict,
    day: datetime.date | None = None, limit: int = 5, label: str | None = "x",
):
    ran.append({name: value for name, value in locals().items() if name != "ran"})
'''
EVERY = {"city": "Paris", "sql": "SELECT 1", "count": 1, "share": 0.5, "flag": False, "unit": "kg", "nested": {"a": 1}}


def notes(*texts):
    return calls(*[("note", {"text": text}) for text in texts])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    need(CHROMIUM, "no chromium is on PATH")
    with jupyter(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture
def start(lab, server):
    """Runs all of: set-up, the tools, `more`, a prompt (cell 3), and a cell that prints what ran (cell 4)."""
    with ExitStack() as stack:

        def start(*replies, more="pass", ask="%%ask\nGo", **options):
            server.queue(*replies)
            setup = f"%load_ext nbtools\n%model m --base-url {server.url}\nk = {KEY[:5]!r} + {KEY[5:]!r}\n"
            cells = [setup + "%chat set api_key={{k}}", TOOLS, more, ask, "print('ran:', ascii(ran))"]
            notebook = stack.enter_context(lab.open(cells, **options))
            notebook.run_all()
            return notebook

        yield start


def ran(notebook):
    expect(notebook.output(4)).to_contain_text("ran:")
    return eval(notebook.output(4).inner_text().partition("ran:")[2].strip(), {"datetime": datetime})


def test_each_kind_of_field_takes_fast_typing_and_an_immediate_click(start):
    typed = [
        ("city", "Нижний Новгород", "Нижний Новгород"),
        ("sql", "SELECT *\nFROM t -- all ", "SELECT *\nFROM t -- all "),
        ("count", " 123456789012345678901", 123456789012345678901),
        ("share", "1e-7", 1e-7),
        ("nested", '{"b": [1, null]}', {"b": [1, None]}),
        ("day", "2024-02-29", datetime.date(2024, 2, 29)),
    ]
    notebook = start(*[calls(("every", EVERY | {"limit": n})) for n in range(len(typed) + 1)])
    for turn, (name, text, _) in enumerate(typed):
        expect(notebook.field("limit")).to_have_value(str(turn))
        notebook.button("Approve").click(trial=True)  # waits until the new card takes clicks
        notebook.retype(notebook.field(name), text)
        notebook.button("Approve").click()
    expect(notebook.field("limit")).to_have_value(str(len(typed)))
    modes = notebook.cards.locator(".nbt-mode select")
    modes.nth(1).select_option(label="left out")
    modes.nth(2).select_option(label="null")
    notebook.field("unit").select_option(label="lb")
    notebook.cards.get_by_role("checkbox").click()
    notebook.button("Approve").click()
    rest = EVERY | {"day": None, "label": "x"}
    wanted = [rest | {"limit": turn, name: value} for turn, (name, _, value) in enumerate(typed)]
    assert ran(notebook) == [*wanted, rest | {"limit": 5, "label": None, "unit": "lb", "flag": True}]


def test_untouched_values_reach_the_tool_exactly_even_by_way_of_json(start):
    odd = {"city": "a\u202eb\u200b ", "sql": "x\r\ny\t \n", "count": 2**64 + 1, "share": 0.1 + 0.2, "label": ""}
    odd |= {"nested": {"n": None, "big": 2**70, "f": 1.0}, "day": None}
    notebook = start(calls(("every", EVERY | odd)))
    expect(notebook.field("city")).to_have_value('"a\\u202eb\\u200b "')
    notebook.retype(notebook.field("limit"), "9")
    notebook.button("Edit as JSON").click()
    expect(notebook.field("arguments")).to_have_value(re.compile('"limit": 9'))
    notebook.button("Edit as form").click()
    expect(notebook.cards.locator(".nbt-change")).to_have_text(["limit(left out)9"])
    notebook.button("Approve").click()
    assert repr(sorted(ran(notebook)[0].items())) == repr(sorted((EVERY | odd | {"limit": 9}).items()))


def test_a_bad_edit_is_explained_beside_its_field_and_cannot_be_approved(start):
    notebook = start(calls(("every", EVERY)))
    for name, bad, said, good in [("count", "1,5", "not a number", "2"), ("day", "soon", "not a 'date'", "2024-01-02")]:
        notebook.retype(notebook.field(name), bad)
        notebook.button("Approve").click()
        expect(notebook.cards.locator(".nbt-field", has=notebook.page.get_by_label(name))).to_contain_text(said)
        notebook.retype(notebook.field(name), good)
    notebook.button("Approve").click()
    assert [(call["count"], call["day"].day) for call in ran(notebook)] == [(2, 2)]


def test_each_action(start, server):
    notebook = start(notes("a"), notes("b"), notes("c"), notes("d"), notes("e"), notes("f"), notes("g"))

    def card(text):
        expect(notebook.field("text")).to_have_value(text)

    card("a")
    notebook.retype(notebook.cards.get_by_placeholder("Reason"), "не сейчас")
    notebook.button("Reject").click()
    card("b")
    notebook.button("Answer instead").click()
    notebook.retype(notebook.cards.get_by_placeholder("The result"), "I know this one")
    notebook.button("Send answer").click()
    card("c")
    notebook.cards.get_by_text("Source").click()
    expect(notebook.cards.locator("pre")).to_contain_text("def note(text: str):")
    notebook.button("Edit as JSON").click()
    notebook.retype(notebook.field("arguments"), '{"text": "C"}')
    notebook.button("Approve").click()
    card("d")
    notebook.button("Approve").click(click_count=2, delay=120)  # the next card comes between the two clicks
    card("e")
    notebook.retype(notebook.field("text"), "E")
    notebook.page.keyboard.press("Tab")
    notebook.page.keyboard.press("Enter")
    card("f")
    notebook.field("text").focus()
    for key in ("Tab", "Tab", "Space"):  # Always allow
        notebook.page.keyboard.press(key)
    assert ran(notebook) == ["C", "d", "E", "f", "g"]
    assert "Reason: не сейчас" in server.last.results[0] and "I know this one" in server.last.results[1]


def test_three_calls_show_together_and_come_back_when_one_fails(start):
    notebook = start(notes("a", "b", "c"), notes("fail", "d", "e"))
    notebook.retype(notebook.field("text", card=2), "C")
    notebook.button("Approve all").click()
    expect(notebook.field("text")).to_have_value("fail")
    notebook.button("Approve all").click()
    expect(notebook.page.get_by_text("Asking again: note, before this call, did not succeed.")).to_have_count(2)
    expect(notebook.output(3)).to_contain_text(re.compile(r"Cell In\[2\], line 12, in note"))
    expect(notebook.cards).to_have_count(2)
    notebook.button("Approve", card=1).click()
    notebook.button("Reject", card=0).click()
    expect(notebook.cards).to_have_text([re.compile("was rejected")])
    notebook.button("Approve").click()
    assert ran(notebook) == ["a", "b", "C", "fail", "e"]


def test_edits_made_while_a_tool_keeps_the_kernel_busy_all_arrive_before_the_click(start):
    notebook = start(notes("slow", "b"))
    notebook.button("Approve", card=0).click()
    expect(notebook.output(3)).to_contain_text("running")
    for text in ("first try", "second try", "final"):
        notebook.retype(notebook.field("text", card=1), text)
        notebook.page.keyboard.press("Tab")
    notebook.button("Approve", card=1).click()
    (notebook.path.parent / "go").touch()
    assert ran(notebook) == ["slow", "final"]


def test_a_review_edits_or_withholds_and_the_saved_notebook_holds_neither(start, server):
    more = "%%tool --approve auto --review salary()\nprint('raw', 4000 + 321)\n9000 + 731"
    notebook = start(calls(("salary", {})), Say("Again", [("salary", {})]), more=more)
    expect(notebook.cards.locator("textarea")).to_have_value("9731")
    expect(notebook.cards).to_contain_text("raw 4321")
    notebook.retype(notebook.cards.locator("textarea"), "about ten thousand")
    notebook.button("Send").click()
    expect(notebook.output(3)).to_contain_text("Again")
    notebook.button("Withhold").click()
    ran(notebook)
    assert "about ten thousand" in server.last.results[0] and "Withheld" in server.last.results[1]
    assert not re.search("9731|4321", str([notebook.save().cells[3].outputs, server.last.raw]))


def test_a_repeat_of_a_once_call_offers_its_result_or_another_run(start, server):
    same = [Say(f"Try {n}", [("note", {"text": "a"})]) for n in range(3)]
    notebook = start(*same, more="%tools add note --once --approve auto")
    expect(notebook.cards).to_contain_text(re.compile("already ran at .* source has not changed"))
    expect(notebook.button("Always allow")).to_have_count(0)
    notebook.button("Reuse result").click()
    expect(notebook.output(3)).to_contain_text("Try 2")
    notebook.button("Run again").click()
    assert ran(notebook) == ["a", "a"] and "earlier result" in server.last.results[1]


@pytest.mark.parametrize("how", ["Stop", "Interrupt"])
def test_a_run_can_be_stopped_at_a_card_and_resumed(start, how):
    notebook = start(notes("a", "b"))
    expect(notebook.cards).to_have_count(2)
    notebook.button("Stop", card=1).click() if how == "Stop" else notebook.command("notebook:interrupt-kernel")
    expect(notebook.output(3)).to_contain_text("Resume to carry on")
    expect(notebook.page.locator(".jupyter-widgets")).to_have_count(0)
    notebook.ready().page.evaluate(
        "() => jupyterapp.shell.currentWidget.model.cells.get(4).sharedModel.setSource("
        """'%chat resume\\nprint("ran:", ran)')"""
    )
    notebook.page.locator(".jp-CodeCell .cm-content").nth(4).click()
    notebook.command("notebook:run-cell")
    notebook.button("Approve all").click()
    assert ran(notebook) == ["a", "b"]


def test_text_streams_in_stays_text_and_survives_save_and_reopen(start, server):
    bait = server.url.replace("/v1", "/bait")
    hostile = f'<img src="{bait}" onerror="window.pwned=1"><script>window.pwned=1</script> ![x]({bait})'
    answer = f"From $3 to $4, $a_1 * b * c$.\n\n{hostile} [y](javascript:alert(1))\n\n|h|\n|-|\n|cell|\n\n```\n<i>\n```"
    seen, reasoning = threading.Event(), {"reasoning_content": "Thinking it over"}
    events = sse(*({"choices": [{"delta": delta}]} for delta in (reasoning, {"content": answer})))
    end = sse({"choices": [{"finish_reason": "length"}]})
    more = f"%%tool --approve auto frame()\nimport pandas as pd\nprint({hostile!r})\npd.DataFrame([[{hostile!r}]])"
    replies = calls(("frame", {}), ("note", {"text": hostile})), Raw([*events, lambda: seen.wait(60), *end])
    notebook = start(*replies, more=more)
    notebook.button("Approve").click()
    output = notebook.output(3)
    expect(output).to_contain_text("From $3 to $4")  # while the stream is still open
    seen.set()
    ran(notebook)
    saved = notebook.save()
    assert "widget-view" not in str(saved) and KEY not in str(saved)
    assert "From $3 to $4" in saved.cells[3].outputs[0].data["text/plain"]
    notebook.page.reload()
    notebook.ready(status=None)
    for words in ("From $3 to $4, $a_1 * b * c$.", "<script>window.pwned=1</script>", "Cut off", "2 iterations"):
        expect(output).to_contain_text(words)
    expect(output.locator(".nbt-text td")).to_have_text("cell")
    expect(output.get_by_text("Thinking it over")).to_be_hidden()
    expect(output.locator("img, script, mjx-container, [href^=javascript], .jupyter-widgets")).to_have_count(0)
    assert notebook.page.evaluate("window.pwned") is None and server.connections == 1


def test_a_card_comes_back_after_the_page_is_reloaded(start):
    notebook = start(notes("a"), "All noted")
    expect(notebook.cards).to_have_count(1)
    notebook.save()
    notebook.page.reload()
    notebook.retype(notebook.field("text"), "after")
    notebook.button("Approve").click()
    expect(notebook.output(3)).to_contain_text('note(text="after")')
    expect(notebook.output(3)).to_contain_text("All noted")


def test_the_cards_of_a_map_queue_up_in_one_place(start, server):
    server.default = lambda request: request.results[0] if request.results else notes(request.prompts[0])
    ask = "import pandas as pd\nchat = %chat\nran = list(chat.map(pd.DataFrame({'x': [*'abc']}), '{{x}}').answer)"
    notebook = start(ask=ask)
    expect(notebook.cards).to_have_count(3)
    notebook.cards.filter(has_text="Row 1.").get_by_role("button", name="Reject").click()
    expect(notebook.cards).to_have_count(2)
    notebook.button("Approve all").click()
    assert [answer[:8] for answer in ran(notebook)] == ["noted a", "Rejected", "noted c"]
    expect(notebook.output(3)).to_contain_text("3/3")


def test_notebook_7(start):
    notebook = start(notes("a"), app="notebook")
    notebook.retype(notebook.field("text"), "seven")
    notebook.button("Approve").click()
    assert ran(notebook) == ["seven"]
