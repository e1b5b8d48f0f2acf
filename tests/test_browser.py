"""The card and the transcript, in real JupyterLab in Chromium.

NBTOOLS_TEST_AXE names axe-core's axe.min.js. With NBTOOLS_TEST_SHOTS, a picture of each state goes to that folder.
"""

import datetime
import os
import re
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import nbformat
import pytest
from browser import CHROMIUM, expect, jupyter
from conftest import need
from wire import KEY, Raw, Say, calls, sse

pytestmark = pytest.mark.browser
AXE = os.environ.get("NBTOOLS_TEST_AXE")
SLOW_CONNECTION = """
const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (data) { setTimeout(() => send.call(this, data), window.lag ?? 0) };
"""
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

        def start(*replies, more="pass", ask="%%ask\nGo", below=(), **options):
            server.queue(*replies)
            setup = f"%load_ext nbtools\n%model m --base-url {server.url}\nk = {KEY[:5]!r} + {KEY[5:]!r}\n"
            cells = [setup + "%chat set api_key={{k}}", TOOLS, more, ask, "print('ran:', ascii(ran))", *below]
            notebook = stack.enter_context(lab.open(cells, **options))
            notebook.run_all()
            return notebook

        yield start


def ran(notebook):
    expect(notebook.output(4)).to_contain_text("ran:")
    return eval(notebook.output(4).text_content().partition("ran:")[2].strip(), {"datetime": datetime})


def card(notebook, text):
    """Waits for the card that holds this text, and gives its field."""
    expect(notebook.field("text")).to_have_value(text)
    return notebook.field("text")


def text_chunks(text, finish_reason=None, kind="content"):
    return sse({"choices": [{"delta": {kind: text}, "finish_reason": finish_reason}]})


def picture(notebook, name):
    if folder := os.environ.get("NBTOOLS_TEST_SHOTS"):
        time.sleep(1.6)
        notebook.page.screenshot(path=Path(folder) / f"{name}.png")


def assert_readable(notebook):
    """By axe-core's rules for contrast and labels."""
    need(AXE, "NBTOOLS_TEST_AXE does not name axe.min.js")
    notebook.page.add_script_tag(path=AXE)
    rules = ["color-contrast", "label", "select-name", "button-name", "image-alt", "link-name", "link-in-text-block"]
    report = notebook.page.evaluate("rules => axe.run('.nbt', {runOnly: rules})", rules)
    assert [
        (rule["id"], node["failureSummary"], node["html"]) for rule in report["violations"] for node in rule["nodes"]
    ] == []
    assert "color-contrast" in [rule["id"] for rule in report["passes"]]


def test_each_kind_of_field_takes_fast_typing_and_an_immediate_click(start):
    typed = [
        ("city", "Нижний Новгород", "Нижний Новгород"),
        ("sql", "SELECT *\nFROM t -- all ", "SELECT *\nFROM t -- all "),
        ("count", " 123456789012345678901", 123456789012345678901),
        ("share", ".5e-7", 5e-8),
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


def test_untouched_values_reach_the_tool_exactly_by_way_of_json_and_without_our_script(start):
    odd = {"city": "a\u202eb\u200b ", "sql": "x\r\ny\t \n", "count": 2**64 + 1, "share": 0.1 + 0.2, "label": ""}
    odd |= {"nested": {"n": None, "big": 2**70, "f": 1.0}, "day": None}
    no_script = "window.nbtoolsCards = true"
    notebook = start(calls(("every", EVERY | odd)), prepare=lambda page: page.add_init_script(no_script))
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
    for name, bad, said, good in [("count", "1,5", "not a number", "2"), ("day", "soon", "YYYY-MM-DD", "2024-01-02")]:
        notebook.retype(notebook.field(name), bad)
        notebook.button("Approve").click()
        expect(notebook.cards.locator(".nbt-form .nbt-bad")).to_contain_text(said)
        picture(notebook, f"bad-{name}")
        notebook.retype(notebook.field(name), good)
    notebook.button("Approve").click()
    assert [(call["count"], call["day"].day) for call in ran(notebook)] == [(2, 2)]


def test_each_action(start, server):
    notebook = start(notes("a"), notes("b"), notes("c"), notes("d"), notes("e"), notes("f"), notes("g"))

    card(notebook, "a")
    notebook.retype(notebook.cards.get_by_placeholder("Reason"), "не сейчас")
    notebook.page.keyboard.press("Enter")
    card(notebook, "b")
    notebook.button("Answer instead").click()
    notebook.retype(notebook.cards.get_by_placeholder("The result"), "I know this one")
    picture(notebook, "answer-instead")
    notebook.button("Send answer").click()
    card(notebook, "c")
    notebook.cards.get_by_text("Source").click()
    expect(notebook.cards.locator("pre")).to_contain_text("def note(text: str):")
    notebook.button("Edit as JSON").click()
    notebook.retype(notebook.field("arguments"), '{"text": "C"}')
    notebook.button("Approve").click()
    card(notebook, "d")
    notebook.button("Approve").click(click_count=2, delay=120)  # the next card comes between the two clicks
    card(notebook, "e")
    notebook.retype(notebook.field("text"), "E")
    notebook.page.keyboard.press("Tab")
    notebook.page.keyboard.press("Enter")
    card(notebook, "f")
    notebook.field("text").focus()
    for key in ("Tab", "Tab", "Space"):  # Always allow
        notebook.page.keyboard.press(key)
    assert ran(notebook) == ["C", "d", "E", "f", "g"]
    assert "Reason: не сейчас" in server.last.results[0] and "I know this one" in server.last.results[1]


def test_three_calls_show_together_and_come_back_when_one_fails(start):
    notebook = start(notes("a", "b", "c"), notes("fail", "d", "e"))
    notebook.retype(notebook.field("text", card=2), "C")
    notebook.field("text").press("Shift+Enter")
    expect(notebook.cards).to_have_count(2)
    expect(notebook.cards.first).to_be_focused()  # It was on the page already, so the keys go on to it.
    notebook.button("Approve all").click()
    expect(notebook.field("text")).to_have_value("fail")
    notebook.button("Approve all").click()
    expect(notebook.page.get_by_text("Asking again: note, before this call, did not succeed.")).to_have_count(2)
    expect(notebook.output(3)).to_contain_text(re.compile(r"Cell In\[2\], line 12, in note"))
    expect(notebook.cards).to_have_count(2)
    picture(notebook, "error")
    notebook.button("Approve", card=1).click()
    expect(notebook.cards.nth(1)).to_contain_text('note(text="e") approved')
    notebook.button("Undo").click()
    notebook.button("Approve", card=1).click()
    notebook.button("Reject", card=0).click()
    expect(notebook.cards).to_have_text([re.compile("Asking again")])
    notebook.button("Approve").click()
    assert ran(notebook) == ["a", "b", "C", "fail", "e"]


def test_edits_made_while_a_tool_keeps_the_kernel_busy_all_arrive_before_the_click(start):
    notebook = start(notes("slow", "b"))
    notebook.button("Approve", card=0).click()
    expect(notebook.output(3)).to_contain_text(re.compile(r"Running note: \d+ s"))
    for text in ("first try", "second try", "final"):
        notebook.retype(notebook.field("text"), text)
        notebook.page.keyboard.press("Tab")
    notebook.button("Approve").click()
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
    picture(notebook, "repeat")
    notebook.button("Reuse result").click()
    expect(notebook.output(3)).to_contain_text("Try 2")
    notebook.button("Run again").click()
    assert ran(notebook) == ["a", "a"] and "earlier result" in server.last.results[1]

    server.queue(notes("a, in other words"))
    notebook.run(3)
    expect(notebook.cards.locator(".nbt-heading .nbt-change")).to_have_text('text"a""a, in other words"')
    card(notebook, "a, in other words").press("Shift+Enter")  # Nobody can tell which is meant, so it decides nothing.
    picture(notebook, "doubt")
    notebook.button("Run").click()
    notebook.finished()
    assert server.last.results == ["noted a, in other words"]


def test_a_run_can_be_stopped_or_interrupted_at_a_card_and_resumed_with_its_edits(start):
    notebook = start(notes("a", "b"))
    expect(notebook.cards).to_have_count(2)
    notebook.retype(notebook.field("text", card=1), "B")
    notebook.button("Stop", card=1).click()
    expect(notebook.output(3).get_by_text("Stopped.", exact=True)).to_be_in_viewport()
    picture(notebook, "stopped")
    notebook.finished().set_source(4, '%chat resume\nprint("ran:", ran)')
    notebook.run(4)
    expect(notebook.field("text", card=1)).to_have_value("B")
    notebook.command("notebook:interrupt-kernel")
    expect(notebook.output(4)).to_contain_text("Interrupted.")
    expect(notebook.page.locator(".jupyter-widgets")).to_have_count(0)
    notebook.finished().run(4)
    notebook.button("Approve all").click()
    assert ran(notebook) == ["a", "B"]
    notebook.finished().insert(5, "%chat undo")
    notebook.run(5)
    expect(notebook.page.get_by_text("no longer part of the conversation")).to_have_count(2)
    notebook.output(3).scroll_into_view_if_needed()
    picture(notebook, "undone")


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
    assert not re.search("widget-view|application/javascript", str(saved)) and KEY not in str(saved)
    assert "From $3 to $4" in "".join(output.data["text/plain"] for output in saved.cells[3].outputs)
    notebook.page.reload()
    notebook.ready(status=None)
    for words in ("From $3 to $4, ", "<script>window.pwned=1</script>", "Cut off", "2 iterations"):
        expect(output).to_contain_text(words)
    expect(output.locator(".nbt-text td")).to_have_text("cell")
    expect(output.get_by_text("Thinking it over")).to_be_hidden()
    expect(output.locator("img, script, mjx-container, [href^=javascript], .jupyter-widgets")).to_have_count(0)
    assert notebook.page.evaluate("window.pwned") is None and server.connections == 1


@pytest.mark.parametrize("saved", [False, True], ids=["unsaved", "saved"])
def test_after_a_reload_at_a_card_the_kernel_is_free_and_the_cell_carries_on(start, server, saved):
    notebook = start(notes("a"), notes("b"), "All noted")
    notebook.save()
    notebook.button("Approve").click()
    card(notebook, "b")
    if saved:
        notebook.save()
    notebook.page.reload()
    notebook.ready()
    if saved:
        expect(notebook.output(3).get_by_text("Run the cell again")).to_be_visible()
        expect(notebook.button("Approve")).to_have_count(0)
        notebook.output(3).scroll_into_view_if_needed()
        picture(notebook, "reloaded")
    notebook.run(3)
    expect(notebook.output(3)).to_contain_text("noted a")
    notebook.button("Approve").click()
    expect(notebook.output(3)).to_contain_text("All noted")
    notebook.run(4)
    assert ran(notebook) == ["a", "b"] and len(server.requests) == 3


def test_an_answer_that_ended_after_a_reload_is_drawn_by_running_its_cell(start, server):
    reloaded = threading.Event()
    notebook = start(Raw([*text_chunks("The start"), lambda: reloaded.wait(90), *text_chunks(" and the end", "stop")]))
    expect(notebook.output(3)).to_contain_text(re.compile(r"The start.*Waiting for the model: \d+ s", re.S))
    expect(notebook.output(3).get_by_text("Run the cell again")).to_be_hidden()
    notebook.save()
    notebook.page.reload()
    expect(notebook.output(3)).to_contain_text("The start")
    reloaded.set()
    expect(notebook.output(3).get_by_text("Run the cell again")).to_be_visible()
    notebook.ready().run(3)
    expect(notebook.output(3)).to_contain_text("The start and the end")
    assert "and the end" in str(notebook.finished().save()) and len(server.requests) == 1


def test_a_card_outlasts_a_second_run_and_a_clearing_and_the_steps_outlast_a_restart(start, server):
    notebook = start(Say("First this", [("note", {"text": "a"})]), notes("b"))
    notebook.button("Approve").click()
    notebook.retype(card(notebook, "b"), "B")
    notebook.page.keyboard.press("Tab")
    expect(notebook.cards.locator("ins")).to_have_text('"B"')
    for command in ("notebook:run-cell", "notebook:clear-cell-output"):
        old = notebook.cards.element_handle()
        notebook.command(command)
        old.wait_for_element_state("hidden")
        card(notebook, "B")
        expect(notebook.output(3).get_by_text("First this")).to_have_count(1)
    assert len(server.requests) == 2
    expect(notebook.output(3).get_by_text("no longer live")).to_be_hidden()
    notebook.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(notebook.output(3).get_by_text("no longer live")).to_be_visible()
    expect(notebook.output(3).locator(".nbt-value")).to_have_text("noted a")
    expect(notebook.output(3).locator(".jupyter-widgets:visible")).to_have_count(0)
    picture(notebook, "restarted")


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


def test_a_page_without_the_widget_extension_is_asked_by_text(start):
    more = "import nbtools.notebook.views.presence as presence\npresence.DRAW_S = 1"
    without = re.compile("jupyterlab-manager/static")
    notebook = start(notes("a"), "All noted", more=more, prepare=lambda page: page.route(without, lambda r: r.abort()))
    typed = notebook.page.locator(".jp-Stdin-input")
    typed.fill("y")
    picture(notebook, "no-widgets")
    typed.press("Enter")
    assert ran(notebook) == ["a"]
    expect(notebook.output(3)).to_contain_text(re.compile("note wants to run.*All noted", re.S))
    picture(notebook, "no-widgets-done")


def test_notebook_7(start):
    notebook = start(notes("a"), app="notebook")
    notebook.retype(notebook.field("text"), "seven")
    picture(notebook, "notebook-7")
    assert_readable(notebook)
    notebook.page.keyboard.press("Shift+Enter")
    assert ran(notebook) == ["seven"]


def test_keys_stay_in_the_card_and_shift_enter_approves_with_the_last_edit_on_a_slow_connection(start, server):
    places = [
        lambda: notebook.field("city"),
        lambda: notebook.field("sql"),
        lambda: notebook.field("unit"),
        lambda: notebook.cards.get_by_role("checkbox"),
        lambda: notebook.button("Approve"),
        lambda: notebook.cards.get_by_text("Source"),
        lambda: notebook.field("Reason"),
    ]
    replies = [calls(("every", EVERY | {"limit": turn})) for turn in range(len(places))]
    notebook = start(*replies, prepare=lambda page: page.add_init_script(SLOW_CONNECTION))
    keyboard, sources = notebook.page.keyboard, notebook.sources()
    notebook.page.evaluate("window.lag = 400")
    for turn, place in enumerate(places):
        expect(notebook.field("limit")).to_have_value(str(turn))
        expect(notebook.page.locator(".nbt-deck[data-lm-suppress-shortcuts]")).to_have_count(1)
        assert not notebook.page.evaluate("document.activeElement.closest('.nbt-deck')")
        if turn == 0:
            for button in notebook.cards.get_by_role("button").all():
                for key in ("m", "b", "ArrowDown"):
                    button.press(key)
                expect(button).to_be_focused()
            keyboard.press("Escape")
            expect(notebook.page.locator(".jp-CodeCell").nth(3)).to_be_focused()
        for text in ("7", "8", "9"):  # On a slow connection the browser holds the later ones back.
            notebook.field("count").fill(text)
            keyboard.press("Tab")
        place().focus()
        for key in ("End", "m", "b", "ArrowDown"):
            keyboard.press(key)
        expect(place()).to_be_focused()
        time.sleep(0.5)  # The key is ignored for so long after the last card went.
        keyboard.press("Shift+Enter")
    edits = [{"city": "Parismb"}, {"sql": "SELECT 1mb"}, {"unit": "lb"}, {}, {}, {}]
    same = EVERY | {"count": 9, "day": None, "label": "x"}
    assert ran(notebook) == [same | {"limit": turn} | edit for turn, edit in enumerate(edits)]
    assert "Reason: mb" in server.last.results[-1] and notebook.sources() == sources
    expect(notebook.page.locator(".jp-CodeCell")).to_have_count(5)


def test_a_waiting_card_comes_into_view_and_never_takes_the_keys(start, server):
    typing = threading.Event()
    more = "%tools add note --review"
    notebook = start(notes(*"abcde"), lambda _: typing.wait(90) and notes("f"), more=more, below=["pass"] * 25)
    page = notebook.page
    expect(notebook.button("Approve", card=0)).to_be_in_viewport(ratio=1)
    picture(notebook, "many-cards")
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page).to_have_title(re.compile("^● Waiting"))
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page).not_to_have_title(re.compile("Waiting"))
    notebook.button("Approve all").click()
    for text in "abcde":
        expect(notebook.cards.first).to_contain_text(f'note(text="{text}") ran')
        expect(notebook.button("Send")).to_be_in_viewport(ratio=1)
        if text == "b":
            picture(notebook, "review")
        notebook.button("Send").click()
    expect(notebook.cards).to_have_count(0)

    notebook.select(29)
    editor = page.locator(".jp-mod-active .cm-content")
    editor.click()
    page.keyboard.type(" # ")
    typing.set()
    while not notebook.cards.count():
        page.keyboard.type("x", delay=50)
    page.keyboard.type("yyyyyy", delay=100)
    expect(editor).to_be_in_viewport()
    expect(notebook.button("Approve")).to_be_in_viewport(ratio=1)  # once the typing has paused
    expect(editor).to_be_focused()
    page.keyboard.press("Shift+Enter")
    notebook.button("Reject").click()
    assert ran(notebook) == [*"abcde"] and re.fullmatch("pass # x*yyyyyy", notebook.sources()[29])


def test_cards_that_come_back_are_in_order_and_one_with_a_reason_is_left_alone(start):
    notebook = start(notes(*map(str, range(1, 15))))
    bar, fields = notebook.page.locator(".nbt-bar"), notebook.page.locator(".nbt-open .nbt-input input")
    expect(bar).to_contain_text("10 calls, which run in order. 4 more will follow")
    notebook.retype(notebook.field("Reason", card=9), "not this")
    notebook.button("Approve all").click()
    expect(notebook.cards).to_have_count(1)
    expect(fields).to_have_value("10")
    notebook.button("Approve").click()
    expect(bar).to_have_text(re.compile("^4 calls, which run in orderApprove all"))
    for index in (3, 1, 2):
        notebook.button("Approve", card=index).click()
    notebook.button("Reject", card=0).click()
    expect(notebook.page.get_by_text("Asking again")).to_have_count(3)
    expect(bar).to_contain_text("3 calls")
    assert [field.input_value() for field in fields.all()] == ["12", "13", "14"]
    notebook.button("Approve all").click()
    assert ran(notebook) == [str(number) for number in range(1, 15) if number != 11]


ANSWER = r"""# Revenue
It rose from $3 to $4 (http://127.0.0.1/report). With $2*a*b$ and $1 \in \{1,2\}$:
$$
x
=
\frac{-b \pm \sqrt{b^2-4ac}}{2a}
- 1
$$
## The code
```python
def share(part: int = 3):  # of the whole
    return f"{part / len(rows):.0%}"
```
"""
SHOW = """%%tool --approve auto
import pandas as pd

def table():
    index = pd.MultiIndex.from_tuples([("Oslo", 1), ("Oslo", 2)], names=["city", "shop"])
    return pd.DataFrame({"share": [0.1 + 0.2, 0.7], "day": pd.to_datetime(["2026-01-02"] * 2)}, index)

def column():
    return table()["revenue"]
"""
UPDATE = "UPDATE orders SET status = 'refunded', refunded_at = CURRENT_TIMESTAMP, note = 'by request' "
UPDATE += "WHERE customer_id = 4711 AND status = 'paid' AND total < 100.00"
# VS Code's dark theme: JupyterLab's variables stay light, and widgets get a white background.
VS_CODE = """() => {
    const style = document.createElement("style");
    style.textContent = `
        body { --vscode-editor-foreground: #ccc; --vscode-editor-background: #1f1f1f; }
        .jp-Cell-outputArea { background: #1f1f1f; color: #ccc; }
        .cell-output-ipywidget-background { background: white !important; }`;
    document.head.append(style);
    document.querySelectorAll(".jp-RenderedHTMLCommon").forEach(one => one.classList.remove("jp-RenderedHTMLCommon"));
    document.querySelector(".nbt-deck").parentNode.classList.add("cell-output-ipywidget-background");
}"""


def test_all_of_it_can_be_read_in_both_themes_in_a_narrow_window_and_in_vs_codes_colours(start):
    waiting = Say(ANSWER, [("every", EVERY | {"sql": UPDATE}), ("note", {"text": "a"})])
    notebook = start(calls(("table", {}), ("column", {})), waiting, more=SHOW)
    page, output = notebook.page, notebook.output(3)
    notebook.button("Approve", card=1).click()
    notebook.retype(notebook.field("city"), "Rome")
    notebook.retype(notebook.field("count"), "many")
    page.keyboard.press("Escape")
    expect(notebook.cards.locator(".nbt-bad").first).to_be_visible()
    cells = output.locator(".dataframe tbody tr").first.locator("th, td")
    expect(cells).to_have_text(["Oslo", "1", "0.3", "2026-01-02"])
    expect(output.locator(".nbt-trace")).to_contain_text("KeyError: 'revenue'")
    expect(output.locator("math:visible")).to_have_text(["2*a*b", "1∈{1,2}", "x=−b±b2−4ac2a−1"])
    expect(output.get_by_text("from $3 to $4")).to_be_visible()
    expect(notebook.cards.locator(".nbt-copy .t-k").first).to_be_visible()
    size = "element => parseFloat(getComputedStyle(element).fontSize)"
    assert (
        output.locator("h1").evaluate(size)
        > output.locator("h2").evaluate(size)
        > output.locator("p").last.evaluate(size)
    )

    def inspect(name):
        for width in (1366, 700):
            page.set_viewport_size({"width": width, "height": 768})
            if width == 700:
                page.evaluate("jupyterapp.shell.collapseLeft()")
            for part, target in (("answer", output.locator("math").last), ("card", notebook.field("count"))):
                target.evaluate("element => element.scrollIntoView({block: 'center'})")
                picture(notebook, f"{name}-{width}-{part}")
                assert_readable(notebook)
            assert notebook.field("sql").evaluate("field => field.scrollHeight <= field.clientHeight + 1")
            assert notebook.cards.first.evaluate("card => card.getBoundingClientRect().right < innerWidth")

    inspect("light")
    for theme in ("Dark", "Light"):
        notebook.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        if theme == "Dark":
            inspect("dark")
    page.evaluate(VS_CODE)
    inspect("vs-code")
    expect(page.locator(".cell-output-ipywidget-background")).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    expect(notebook.cards.first).to_have_css("background-color", "rgb(31, 31, 31)")


def test_what_has_finished_stays_as_it_was_while_more_streams_and_an_untrusted_copy_reads_well(start, lab):
    half, whole = threading.Event(), threading.Event()
    lines = [f"line_{number} = {number}\n" for number in range(120)]
    chunks = [
        *text_chunks("Thinking it over", kind="reasoning_content"),
        *text_chunks(f"{ANSWER}```python\n{lines[0]}"),
    ]
    chunks += [lambda: half.wait(90), *text_chunks("".join(lines[1:])), lambda: whole.wait(90)]
    notebook = start(calls(("table", {})), Raw([*chunks, *text_chunks("```", "stop")]), more=SHOW)
    output = notebook.output(3)
    expect(output).to_contain_text("line_0")
    output.get_by_text("Reasoning").click()
    picture(notebook, "streaming")
    output.locator(".nbt-call > summary").click()
    half.set()
    expect(output).to_contain_text("line_119")
    assert output.locator("pre").last.evaluate("code => code.scrollHeight <= code.clientHeight")
    whole.set()
    ran(notebook)
    expect(output.locator("details[open]")).to_have_count(2)
    saved = notebook.save()
    saved.cells = saved.cells[3:4]  # Any change to the file takes its signature away.
    nbformat.write(saved, copy := notebook.path.with_name("copy.ipynb"))
    with lab.open(copy) as untrusted:
        output = untrusted.output(0)
        expect(output.get_by_text("$2*a*b$")).to_be_visible()
        expect(output.locator("style")).to_have_count(0)
        assert "2*a*b$" in output.inner_text() and output.inner_text().count("2*a*b") == 1
        picture(untrusted, "untrusted")


CHARTS = """%%tool --approve auto
import io, PIL.Image, plotly.graph_objects as go
from IPython.display import Image
from tqdm.notebook import tqdm

def step(number: int):
    if number == 0:
        list(tqdm(range(3)))
    elif number <= 60:
        PIL.Image.new("RGB", (40, 10), "teal").save(png := io.BytesIO(), "png")
        display(Image(png.getvalue()))
    return number

def chart():
    while not os.path.exists("go"):
        time.sleep(0.02)
    return go.Figure(go.Bar(y=[1, 3, 2]), layout={"height": 260})
"""


def test_a_run_of_200_iterations_with_60_charts_still_shows_its_card_and_its_answer(start):
    steps = [calls(("step", {"number": number})) for number in range(200)]
    more = CHARTS.replace("import io,", "get_ipython().run_line_magic('chat', 'set max_iterations=300')\nimport io,")
    notebook = start(
        *steps, calls(("note", {"text": "a"}), ("chart", {}), ("note", {"text": "b"})), "The end", more=more
    )
    output = notebook.output(3)
    notebook.button("Approve", card=0).click()
    expect(notebook.cards).to_have_count(1)
    notebook.retype(card(notebook, "b"), "half")
    (notebook.path.parent / "go").touch()
    expect(output.locator(".js-plotly-plot")).to_be_visible()  # It needs an output of its own, so the card moves.
    expect(card(notebook, "half")).to_be_focused()
    notebook.page.keyboard.type(" typed")
    picture(notebook, "long-run")
    notebook.button("Approve").click()
    assert ran(notebook) == ["a", "half typed"]
    expect(output.get_by_text("The end")).to_be_visible()
    expect(output.locator(".nbt-call")).to_have_count(203)
    expect(output.locator(".nbt img")).to_have_count(60)
    expect(output.locator(".widget-hprogress")).to_have_count(1)


def test_saved_widget_state_holds_a_withheld_result_only_until_the_next_save(start):
    more = "%%tool --approve auto --review salary()\n9000 + 731"
    notebook = start(calls(("salary", {})), more=more)
    setting = "@jupyter-widgets/jupyterlab-manager:saveWidgetState"
    notebook.page.evaluate("name => jupyterapp.commands.execute(name)", setting)
    try:
        expect(notebook.field("result")).to_have_value("9731")
        assert '"9731"' in nbformat.writes(notebook.save())
        notebook.button("Withhold").click()
        ran(notebook)
        assert '"9731"' not in nbformat.writes(notebook.save())
    finally:
        notebook.page.evaluate("name => jupyterapp.commands.execute(name)", setting)


def test_a_prompt_that_is_deleted_at_its_card_frees_the_kernel_and_leaves_the_conversation(start, server):
    notebook = start(notes("a"), "The end", below=["%%ask\nNext"])
    card(notebook, "a")
    notebook.delete(3)
    notebook.finished().run(4)
    expect(notebook.output(4)).to_contain_text("The end")
    assert server.last.prompts == ["Next"]
