"""Approval inside a running cell, on real kernels. NBTOOLS_TEST_KERNELS lists more Pythons to run them in."""

import os
import sys
import threading
import time
from pathlib import Path

import pytest
from kernel import WIDGET, Kernel
from wire import KEY, Raw, calls, sse

PYTHONS = [sys.executable, *filter(None, os.environ.get("NBTOOLS_TEST_KERNELS", "").split(os.pathsep))]
pytestmark = pytest.mark.kernel
PARIS = ("weather", {"city": "Paris"})
SETUP = '''
import asyncio, os, threading, time
from nbtools import Chat, tool
ran, order = [], []

def weather(city: str):
    """The weather."""
    ran.append(city)
    return f"Sunny in {city}"

def hurry():
    """For a test in which the page is meant not to answer."""
    presence.ANSWER_S = presence.DRAW_S = presence.RETRY_S = 0.3

def slow():
    open("started", "w").close()
    time.sleep(600)

async def later(city: str):
    await asyncio.sleep(0.05)
    return f"Later in {city}"

import nbtools.notebook.views.presence as presence
presence.ANSWER_S, presence.DRAW_S, presence.RETRY_S = 4, 10, 1.5
chat = %chat
chat.reset()
tools = [weather, tool(slow, approve="auto"), later]
chat.set(model="test-model", base_url=URL, api_key=KEY, tools=tools)
'''


@pytest.fixture(scope="module", params=PYTHONS, ids=lambda python: Path(python).parent.parent.name)
def running(request, tmp_path_factory):
    started = Kernel(folder := tmp_path_factory.mktemp("kernel"), request.param, wait=30)
    started.folder = folder
    started.run("%load_ext nbtools")
    yield started
    started.close()


@pytest.fixture
def kernel(running, server):
    (running.folder / "started").unlink(missing_ok=True)
    running.run(f"URL, KEY = {server.url!r}, {KEY!r}" + SETUP)
    yield running
    running.settle()
    running.draws, running.refuses = True, False
    running.run("os.environ.pop('NBTOOLS_UI', None), os.environ.pop('NBTOOLS_UNATTENDED', None)")
    running.until(lambda: not running.widgets)  # none is left open, however the run ended
    assert KEY not in str([m["content"] for m in running.messages if m["msg_type"] != "execute_input"])


ASKS = {
    "magic": "%%ask --out reply\nWeather?",
    "sync": "reply = chat.ask('Weather?')",
    "await": "reply = await chat.ask_async('Weather?')",
    "sync beside an await": "await asyncio.sleep(0)\nreply = chat.ask('Weather?')",
}


@pytest.fixture(params=ASKS.values(), ids=ASKS)
def ask(request):
    return request.param


def test_an_edit_is_what_runs_and_queued_cells_follow_in_order(kernel, server, ask):
    server.queue(calls(PARIS), lambda request: request.results[0])
    cells = [kernel.start(code) for code in (ask, "order.append(reply.text)", "order.append('last')")]
    kernel.edit("city", "Москва")
    kernel.click("Approve")
    kernel.click("Approve")
    assert [kernel.finish(cell).status for cell in cells] == ["ok"] * 3
    counts = [cell.reply["execution_count"] for cell in cells]
    assert counts == list(range(counts[0], counts[0] + 3))
    told = '[Note: a person changed the arguments to {"city":"Москва"}]\nSunny in Москва'
    assert kernel.value("(ran, order)") == (["Москва"], [told, "last"])
    assert server.last.turns[1][2] == {"city": "Paris"}
    assert all(output.keys() == {"text/html", "text/plain"} for output in cells[0].outputs)


def test_an_error_aborts_the_queued_cells(kernel, server, ask):
    server.queue(calls(PARIS))
    first, second = kernel.start(ask), kernel.start("order.append('ran')")
    kernel.click("Stop")
    assert (kernel.finish(first).status, kernel.finish(second).status) == ("error", "aborted")
    assert "You stopped the run" in first.text and "Stopped" in first.html
    assert kernel.value("(ran, order)") == ([], [])


@pytest.mark.parametrize("moment", ["stream", "card", "tool"])
def test_interrupt_leaves_the_kernel_healthy_and_the_next_request_valid(kernel, server, ask, moment):
    release = threading.Event()
    stalled = Raw([*sse({"choices": [{"delta": {"content": "Half an ans"}}]}), lambda: release.wait(60)])
    server.queue({"stream": stalled, "card": calls(PARIS, PARIS), "tool": calls(("slow", {}), PARIS)}[moment])
    first, second = kernel.start(ask), kernel.start("order.append('ran')")
    reached = {
        "stream": lambda: kernel.shows("Half an ans"),
        "card": lambda: len(kernel.find(description="Approve")) == 2,
        "tool": lambda: (kernel.folder / "started").exists() and kernel.shows("running"),
    }
    kernel.until(reached[moment])
    kernel.interrupt()
    assert (kernel.finish(first).status, kernel.finish(second).status) == ("error", "aborted")
    release.set()
    assert "Interrupted" in first.html
    kernel.run(ask)
    assert kernel.value("(reply.text, ran, order)") == ("Done.", [], [])
    assert len(server.last.results) == (0 if moment == "stream" else 2)


def test_an_async_tool_runs_from_any_cell_and_loses_no_queued_one(kernel, server, ask):
    server.queue(calls(("later", {"city": "Oslo"})))
    cells = [kernel.start(code) for code in (ask, "order.append(1)", "order.append(2)")]
    kernel.click("Approve")
    assert [kernel.finish(cell).status for cell in cells] == ["ok"] * 3
    assert server.last.results == ["Later in Oslo"] and kernel.value("order") == [1, 2]


def test_two_runs_in_one_cell_each_get_their_card(kernel, server):
    server.default = lambda request: "Done." if request.results else calls(PARIS)
    other = "Chat('test-model', base_url=URL, tools=[weather])"
    cell = kernel.start(f"await asyncio.gather(chat.ask_async('One'), {other}.ask_async('Two'))")
    kernel.wait_for("Approve", 1)
    kernel.click("Approve", 1)
    kernel.click("Approve", 0)
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == ["Paris", "Paris"]


def test_with_nobody_there_nothing_waits(kernel, server, ask):
    server.queue(calls(PARIS))
    cell = kernel.finish(kernel.start(ask, person=False))
    assert cell.reply["ename"] == "ApprovalRequired" and "NBTOOLS_UNATTENDED" in cell.text
    kernel.run("os.environ['NBTOOLS_UNATTENDED'] = 'approve'\nchat.resume()", person=False)
    assert kernel.value("ran") == ["Paris"]


def test_the_unattended_setting_does_nothing_before_a_person(kernel, server):
    server.queue(calls(PARIS))
    cell = kernel.start("os.environ['NBTOOLS_UNATTENDED'] = 'approve'\nchat.ask('Weather?')")
    kernel.click("Reject")
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == []


@pytest.mark.parametrize("cause", ["asked for", "an unknown kernel"])
def test_the_text_prompt_stands_in_for_the_card(kernel, server, cause):
    server.queue(calls(PARIS))
    hidden = "k = get_ipython().kernel\nheld, k.shell_handlers = k.shell_handlers, {}\n"
    hidden += "try: chat.ask('Weather?')\nfinally: k.shell_handlers = held"
    cell = kernel.start("os.environ['NBTOOLS_UI'] = 'text'\nchat.ask('Weather?')" if cause == "asked for" else hidden)
    for typed in ("e", "city = Oslo", "y"):
        kernel.type(typed)
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == ["Oslo"]


@pytest.mark.parametrize("linger", ["", "while not chat.messages[2:]: await asyncio.sleep(0.3)"])
def test_a_run_that_outlives_its_cell_fails_when_it_must_ask_and_can_be_resumed(kernel, server, linger):
    server.queue(calls(PARIS))
    kernel.run(f"task = asyncio.ensure_future(chat.ask_async('Weather?'))\n{linger}")
    kernel.until(lambda: server.requests and kernel.value("task.done()"))
    assert "the cell that started this run has ended" in kernel.value("str(task.exception())")
    cell = kernel.start("chat.resume()")
    kernel.click("Approve")
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == ["Paris"]


def test_a_run_on_a_worker_thread_works_until_it_must_ask(kernel, server):
    server.queue("Hello", calls(PARIS))
    kernel.run("""
from concurrent.futures import ThreadPoolExecutor
os.environ['NBTOOLS_UNATTENDED'] = 'approve'
with ThreadPoolExecutor(1) as pool:
    first, second = pool.submit(chat.ask, 'Hi'), pool.submit(chat.ask, 'Weather?')
""")
    text, failure, ran = kernel.value("(first.result().text, str(second.exception()), ran)")
    assert (text, ran) == ("Hello", []) and "worker thread" in failure


def test_a_cell_whose_output_is_captured_does_not_wait_on_a_hidden_card(kernel, server):
    server.queue(calls(PARIS))
    kernel.run("%%capture\ntry: chat.ask('Weather?')\nexcept Exception as error: order.append(str(error))")
    assert "%%capture would hide the card" in kernel.value("order[0]")


def test_a_click_does_not_flush_the_figure_that_the_cell_is_drawing(kernel, server):
    server.queue(calls(PARIS))
    hook = "get_ipython().events.{}('post_execute', flush)\n"
    code = "flush = lambda: order.append('flushed')\n" + hook.format("register")
    cell = kernel.start(code + "chat.ask('Weather?')\n" + hook.format("unregister"))
    kernel.click("Approve")
    assert kernel.finish(cell).status == "ok" and kernel.value("order") == []


def test_running_the_latest_cell_again_replaces_its_run(kernel, server):
    for cell_id, prompt in [("a", "First"), ("b", "Secnod"), ("b", "Second")]:
        cell = kernel.run(f"%%ask\n{prompt}", cell_id=cell_id)
    assert server.last.prompts == ["First", "Second"]
    assert "follows “First” · 1 earlier run" in cell.html


def test_a_missing_key_is_asked_for_at_a_hidden_prompt(kernel, server):
    kernel.run(f"os.environ['OPENAI_BASE_URL'] = {server.url!r}")
    cell = kernel.start("%model openai/gpt-4.1-mini")
    assert kernel.type(f" {KEY}-typed\n")["password"]
    kernel.finish(cell)
    kernel.run("%ask Is it there?")
    assert server.last.headers["authorization"] == f"Bearer {KEY}-typed"
    assert server.last.prompts == ["Is it there?"]


def test_a_traceback_points_at_the_line_of_the_cell(kernel, server):
    server.queue(calls(("broken", {"n": 0})))
    kernel.run('\n%%tool --approve auto broken(n: int)\n"""Breaks."""\n\nx = 1\nx / n')
    assert ", line 6, in broken\n        x / n" in kernel.run("%ask Go").text


def test_a_late_click_on_approve_all_approves_no_later_call(kernel, server):
    server.queue(calls(PARIS, PARIS), calls(*[("weather", {"city": "Unseen"})] * 2))
    cell = kernel.start("chat.ask('Weather?')")
    first = kernel.wait_for("Approve all")
    kernel.click("Approve all")
    kernel.until(lambda: len(kernel.find(value="Unseen")) == 2)
    kernel.press(first)
    kernel.click("Stop")
    assert kernel.finish(cell).status == "error" and kernel.value("ran") == ["Paris", "Paris"]


def test_many_calls_are_shown_ten_at_a_time(kernel, server):
    server.queue(calls(*[("weather", {"city": str(n)}) for n in range(23)]))
    cell = kernel.start("chat.ask('Weather?')")
    pressed = set()
    for words in ("order. 13 more", "order. 3 more", "<b>3 calls"):
        (button,) = kernel.until(lambda: set(kernel.find(description="Approve all")) - pressed)
        kernel.until(lambda words=words: kernel.shows(words))
        kernel.press(button)
        pressed.add(button)
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == [str(n) for n in range(23)]


def test_stop_holds_back_an_auto_call_too(kernel, server):
    server.queue(calls(("wait", {}), ("write", {}), PARIS))
    kernel.run("%%tool wait()\nwhile not os.path.exists('started'): time.sleep(0.01)")
    kernel.run("%tools add wait --parallel")  # The run can then take the click while this waits.
    kernel.run("%%tool --approve auto write()\nran.append('written')")
    cell = kernel.start("chat.ask('Go')")
    kernel.wait_for("Approve", 1)
    kernel.click("Approve")
    kernel.until(lambda: kernel.shows("running"))
    kernel.until(lambda: len(kernel.find(description="Stop")) == 1)
    kernel.click("Stop")
    kernel.synchronise()
    (kernel.folder / "started").touch()
    assert kernel.finish(cell).status == "error" and kernel.value("ran") == []


@pytest.mark.parametrize(("ui", "option"), [("widgets", ""), ("widgets", "--parallel"), ("text", "")])
def test_a_withheld_tool_leaves_no_log_line_or_display_in_the_notebook(kernel, server, ui, option):
    server.queue(calls(("private", {})))
    kernel.run(f"import logging\nlog = logging.Logger('log')\nlog.addHandler(logging.StreamHandler())\nUI = {ui!r}")
    kernel.run(f"%%tool --approve auto --review {option} private()\nx = str(9000 + 731)\nlog.warning(x)\ndisplay(x)\nx")
    cell = kernel.start("os.environ['NBTOOLS_UI'] = UI\nchat.ask('Go')")
    if ui == "text":
        kernel.until(lambda: "9731" in "".join(output["text/plain"] for output in cell.outputs))
        kernel.type("n")
        kernel.type("")
    else:
        kernel.click("Withhold")
    assert "9731" not in kernel.finish(cell).text + cell.html and "Withheld" in server.last.results[0]


def test_editing_a_reviewed_result_keeps_its_invisible_characters(kernel, server):
    server.queue(calls(("private", {})))
    kernel.run("%%tool --approve auto --review private()\nreturn 'C:\\\\runs\\r\\nBob,1\\u00a0000'")
    cell = kernel.start("chat.ask('Go')")
    kernel.edit("result", kernel.widgets[kernel.wait_for("result")]["value"].replace("Bob", "X"))
    kernel.click("Send")
    assert kernel.finish(cell).status == "ok" and server.last.results[0].endswith("C:\\runs\r\nX,1\u00a0000")


def test_a_table_is_shown_as_it_was_returned_and_without_the_key(kernel, server):
    server.queue(calls(("see", {}), ("change", {}), ("leak", {})))
    kernel.run("import pandas as pd\ndf = pd.DataFrame({'n': [111]})")
    tools = "def see(): return df\ndef change(): df.loc[0, 'n'] = 9731\ndef leak(): return pd.Series([KEY])"
    kernel.run(f"%%tool --approve auto\n{tools}")
    page = kernel.run("chat.ask('Go');").html
    assert "<td>111</td>" in page and "9731" not in page and "[hidden]" in page
    assert KEY not in kernel.run("%calls").html


def test_a_large_call_can_be_switched_to_json_and_approved(kernel, server):
    server.queue(calls(("plot", {"points": [[1, 2]] * 30_000, "title": "a"})))
    kernel.run("%%tool plot(points: list, title: str)\nran.append((len(points), title))")
    cell = kernel.start("chat.ask('Go')")
    kernel.edit("title", "b")
    kernel.click("Edit as JSON")
    kernel.wait_for("arguments")
    kernel.click("Approve")
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == [(30_000, "b")]
    assert server.last.results[0].startswith('[Note: a person changed the arguments, and only these: title to "b"]')


def test_overlapping_and_nested_review_tools_leave_display_working(kernel, server):
    server.default = lambda request: "Done." if request.results else calls((request.prompts[0], {"city": "Oslo"}))
    cell = kernel.start("""
from nbtools import approve_all
def new(function):
    return Chat('m', base_url=URL, tools=[tool(function, approve='auto', review=True)], reviewer=approve_all)
def outer(city: str):
    return Chat('m', base_url=URL, tools=[weather]).ask('weather').text
await asyncio.gather(new(later).ask_async('later'), new(later).ask_async('later'))
new(outer).ask('outer')
display('shown')
""")
    kernel.until(lambda: any(WIDGET in output for output in cell.outputs))
    kernel.click("Approve")
    assert kernel.finish(cell).outputs[-1] == {"text/plain": "'shown'"} and kernel.value("ran") == ["Oslo"]


def test_prints_are_still_captured_while_an_interrupted_parallel_tool_runs_on(kernel, server):
    server.queue(calls(("linger", {})), calls(("say", {})))
    kernel.run("%%tool --approve auto --parallel linger()\nwhile not os.path.exists('started'): time.sleep(0.01)")
    kernel.run("%%tool --approve auto say()\nprint('the answer')")
    cell = kernel.start("chat.ask('Go')")
    kernel.until(lambda: kernel.shows("running"))
    kernel.interrupt()
    kernel.finish(cell)
    kernel.run("chat.ask('Again')\nopen('started', 'w').close()\ntime.sleep(0.1)")
    assert server.last.results[-1] == "the answer"


def cities(*names):
    return calls(*[("weather", {"city": name}) for name in names])


def test_a_run_with_one_card_opens_few_widgets_and_saves_no_script(kernel, server):
    server.queue(calls(PARIS))
    before = len(kernel.messages)
    cell = kernel.start("%ask Weather?")
    kernel.until(lambda: any("application/javascript" in str(m["content"]) for m in kernel.messages[before:]))
    kernel.until(lambda: not any("application/javascript" in output for output in cell.outputs))  # while it waits
    kernel.press(approve := kernel.wait_for("Approve"))
    kernel.finish(cell)
    kernel.press(approve)
    kernel.run("import sys; sys.stderr.flush()")
    assert "No such comm" not in str([message["content"] for message in kernel.messages[before:]])
    assert sum(message["msg_type"] == "comm_open" for message in kernel.messages[before:]) <= 20


@pytest.mark.parametrize("refuses", [False, True], ids=["ignores them", "closes them"])
def test_a_page_that_draws_no_widgets_is_asked_by_text(kernel, server, ask, refuses):
    kernel.reload()
    kernel.draws, kernel.refuses = False, refuses
    kernel.run("hurry()")
    server.queue(cities("Paris", "Rome"), cities("Oslo"), "The end")
    cell = kernel.start(ask)
    for typed in ("e", "city=Bern", "all", "y"):
        kernel.type(typed)
    assert "The end" in kernel.finish(cell).html and kernel.value("ran") == ["Bern", "Rome", "Oslo"]


def test_a_page_that_closes_widgets_is_not_taken_for_one_that_has_gone(kernel, server):
    kernel.reload()
    kernel.refuses = True
    server.queue(Raw([lambda: time.sleep(1.5), *sse({"choices": [{"delta": {}, "finish_reason": "stop"}]})]))
    kernel.run("%ask Weather?", cell_id="a")
    kernel.run("%ask Weather?", cell_id="a")
    assert len(server.requests) == 2


@pytest.fixture
def at_second_card(kernel, server, ask):
    """The cell `prompt`, whose second call waits with an edit, and a cell that is queued behind it."""
    server.queue(cities("Paris", "Rome"))
    cells = kernel.start_together(prompt=ask, below="order.append('stale')")
    kernel.edit("city", "Bern", 1)
    kernel.click("Approve")
    kernel.until(lambda: kernel.shows("Sunny in Paris"))
    return cells


def test_running_a_cell_again_at_its_card_carries_on_and_aborts_only_what_was_queued_before(
    kernel, server, ask, at_second_card
):
    server.queue("The end")
    first, stale = at_second_card
    again, below = kernel.start_together(prompt=ask, below="order.append('below')")
    kernel.until(lambda: first.reply and any(WIDGET in output for output in again.outputs))
    kernel.click("Approve")
    assert [kernel.finish(cell).status for cell in (below, again, stale)] == ["ok", "ok", "aborted"]
    assert all(words in again.html for words in ("Sunny in Paris", "Sunny in Bern", "The end"))
    assert kernel.value("(ran, order)") == (["Paris", "Bern"], ["below"]) and len(server.requests) == 2
    failing, queued = kernel.start("input(); 1 / 0"), kernel.start("pass")
    kernel.type("")
    assert (kernel.finish(failing).status, kernel.finish(queued).status) == ("error", "aborted")


def test_run_all_at_a_card_runs_every_cell_and_asks_the_prompt_anew(kernel, server, ask, at_second_card):
    server.queue("The end")
    _, stale = at_second_card
    cells = kernel.start_together(above="order.append('above')", prompt=ask, below="order.append('below')")
    assert [kernel.finish(cell).status for cell in (*cells, stale)] == ["ok", "ok", "ok", "aborted"]
    assert kernel.value("(ran, order)") == (["Paris"], ["above", "below"])
    assert [request.turns for request in server.requests] == [[("user", "", "Weather?")]] * 2


@pytest.mark.parametrize("how", ["reloaded at a card", "reloaded in the answer", "closed in the answer"])
def test_a_run_that_its_page_lost_is_drawn_again_at_no_cost(kernel, server, how):
    gone = threading.Event()
    answer = sse({"choices": [{"delta": {"content": "The end"}, "finish_reason": "stop"}]})
    server.queue(calls(PARIS), Raw([lambda: gone.wait(30), *answer]))
    kernel.run("hurry()")
    lost = kernel.start("%ask Weather?", cell_id="a")
    kernel.wait_for("Approve")
    if "answer" in how:
        kernel.click("Approve")
        kernel.until(lambda: len(server.requests) == 2)
    kernel.synchronise()
    if "closed" in how:
        kernel.draws = False
        time.sleep(1.1)  # A page that has just spoken is not asked again.
    else:
        kernel.reload()
        kernel.synchronise()
    gone.set()
    assert kernel.finish(lost).status == ("ok" if "answer" in how else "error")
    kernel.draws = True
    kernel.run("presence.ANSWER_S = presence.DRAW_S = 10")
    cell = kernel.start("%ask Weather?", cell_id="a")
    if "card" in how:
        kernel.click("Approve")
    assert "Sunny in Paris" in kernel.finish(cell).html and "The end" in cell.html
    assert kernel.value("ran") == ["Paris"] and len(server.requests) == 2
    kernel.run("%ask Weather?", cell_id="a")  # It has been seen now, so this asks afresh.
    assert len(server.requests) == 3


def test_another_page_that_connects_does_not_take_the_card_away(kernel, server):
    server.queue(calls(PARIS))
    kernel.run("presence.ANSWER_S = 1")
    cell = kernel.start("%ask Weather?")
    kernel.wait_for("Approve")
    greeting = kernel.client.session.msg("kernel_info_request")
    greeting["header"]["session"] = "another tab"
    kernel.client.shell_channel.send(greeting)
    kernel.pause(1.5)
    kernel.click("Approve")
    assert kernel.finish(cell).status == "ok"


def test_always_allow_is_on_record_and_leaves_alone_a_card_with_a_reason(kernel, server):
    server.queue(cities(*"abcdefghijklmn"))
    cell = kernel.start("reply = chat.ask('Go')")
    kernel.edit("Reason", "not this one", 2)
    kernel.edit("city", "B", 1)
    kernel.click("Always allow")
    kernel.until(lambda: len(kernel.find(value="a")) == 0 and kernel.shows("Sunny in B"))
    assert kernel.find(description="Reason", value="not this one")
    kernel.click("Approve")
    kernel.finish(cell)
    assert kernel.value("[call.decided_by for call in reply.calls]") == ["person"] * 3 + ["always"] * 11


def test_decisions_and_edits_outlive_a_stop_and_can_still_be_undone(kernel, server):
    server.queue(cities("a", "b", "c", "d"))
    cell = kernel.start("chat.ask('Go')")
    kernel.edit("city", "B", 1)
    kernel.edit("city", "C", 2)
    kernel.click("Approve", 2)
    kernel.click("Reject", 3)
    kernel.wait_for("Undo", 1)
    kernel.click("Stop")
    kernel.finish(cell)
    cell = kernel.start("chat.resume()")
    kernel.wait_for("Undo", 1)
    assert kernel.find(value="B") and kernel.shows('(city="C")</code> <span>approved')
    kernel.click("Undo", 1)
    kernel.until(lambda: kernel.shows("<b>3 calls") and not kernel.shows("<b>2 calls"))
    kernel.click("Approve all", -1)
    assert kernel.finish(cell).status == "ok" and kernel.value("ran") == ["a", "B", "C", "d"]


def test_a_stopped_review_returns_with_its_edit(kernel, server):
    server.queue(calls(PARIS))
    cell = kernel.start("chat.tools = [tool(weather, approve='auto', review=True)]\nchat.ask('Go')")
    kernel.edit("result", "Mild")
    kernel.click("Stop")
    assert "Sunny" not in kernel.finish(cell).html
    cell = kernel.start("chat.resume()")
    kernel.click("Send")
    kernel.finish(cell)
    assert server.last.results[0].endswith("Mild") and kernel.value("ran") == ["Paris"]


def test_prints_show_as_they_come_and_outlast_an_interrupt(kernel, server):
    server.queue(calls(("train", {})))
    body = "print('gone')\nclear_output()\nbar = display('0%', display_id=True)\nbar.update('50%')\nprint('epoch', 1)"
    kernel.run(f"from IPython.display import clear_output\ndef train():\n    exec({body!r})\n    time.sleep(600)")
    cell = kernel.start("print('Before')\nchat.tools = [tool(train, approve='auto')]\nchat.ask('Go')")
    kernel.until(lambda: kernel.shows("epoch 1"))
    kernel.interrupt()
    assert "Before" in kernel.finish(cell).text and "interrupted\n    '50%'\n    epoch 1\n" in cell.text


def test_a_transcript_comes_back_after_something_else_clears_the_cell(kernel, server):
    server.queue(calls(PARIS), "The end")
    kernel.run("from IPython.display import clear_output")
    cell = kernel.start("chat.on_event = lambda event: hasattr(event, 'call') and clear_output()\nchat.ask('Go');")
    kernel.click("Approve")
    kernel.finish(cell)
    kernel.run("chat.on_event = None")
    assert cell.text.count("Sunny in Paris") == cell.text.count("test-model") == 1


def test_a_run_is_marked_while_it_is_out_of_the_conversation(kernel, server):
    cells = [kernel.run(f"%%ask\n{prompt}", cell_id=prompt) for prompt in ("First", "Second")]
    kernel.run("chat.undo()")
    assert ["no longer part of the conversation" in cell.html for cell in cells] == [False, True]


def test_a_cell_that_asks_in_a_loop_still_has_room_for_a_card(kernel, server):
    server.queue(*["Hello"] * 25, calls(PARIS))
    cell = kernel.start("for _ in range(26): chat.ask('Go')")
    kernel.until(lambda: any(WIDGET in output for output in cell.outputs[:50]))
    kernel.click("Approve")
    assert kernel.finish(cell).html.count("<p>Hello</p>") == 25


def test_a_tool_can_update_a_cells_display_and_a_bad_display_does_not_end_the_run(kernel, server):
    server.queue(calls(("report", {})), "The end")
    earlier = kernel.run("handle = display('old', display_id=True)")
    kernel.run("def report():\n    handle.update('new')\n    display({'a/b': object()}, raw=True)\n    return 1")
    cell = kernel.run("chat.tools = [tool(report, approve='auto')]\nchat.ask('Go');")
    assert "new" in earlier.text and "cannot be shown" in cell.text and "The end" in cell.html


def test_the_python_tool_shows_its_whole_code_and_has_no_always_allow(kernel, server):
    code = "\n".join(f"x = {number}" for number in range(60)) + "\nprint('so', 'far')\nx + 1"
    server.queue(calls(("python", {"code": code})))
    cell = kernel.start("%tools python\n%ask Go")
    kernel.wait_for("Reject")
    assert kernel.find(description="code", value=code, rows=62) and not kernel.find(description="Always allow")
    kernel.click("Approve")
    assert "\n    so far\n    60\n" in kernel.finish(cell).text and cell.text.count("so far") == 1
    assert "> python(x = 0 ↵ x = 1 ↵" in cell.text


def test_a_key_in_a_call_shows_nowhere_and_still_reaches_the_tool(kernel, server):
    server.queue(calls(*[("weather", {"city": f"{n} {KEY}"}) for n in "ab"], ("weather", {"city": "[hidden]"})), KEY)
    cell = kernel.start("chat.ask('Go');")
    kernel.edit("city", kernel.widgets[kernel.wait_for("city", 1)]["value"].replace("b ", "edited ", 1), 1)
    kernel.click("Edit as JSON")
    kernel.wait_for("arguments")
    kernel.click("Approve all")
    assert "edited [hidden]" in kernel.finish(cell).text  # The fixture looks for the key in every message.
    assert kernel.value("[city.replace(KEY, 'key') for city in ran]") == ["a key", "edited key", "[hidden]"]


def test_a_key_that_is_pasted_into_a_card_stays_in_no_widget_or_output(kernel, server):
    server.queue(calls(PARIS))
    cell = kernel.start("chat.ask('Go');")
    kernel.edit("city", KEY)
    kernel.until(lambda: KEY not in str(kernel.widgets))
    kernel.messages.clear()  # ipywidgets has echoed the edit to the page that made it.
    kernel.click("Approve")
    assert kernel.finish(cell).status == "ok" and kernel.value("ran == [KEY]")


def test_the_text_prompt_hides_a_key_and_says_that_the_tool_would_get_it(kernel, server):
    server.queue(calls(("weather", {"city": KEY})))
    cell = kernel.start("os.environ['NBTOOLS_UI'] = 'text'\nchat.ask('Go');")
    kernel.type("y")
    assert "[hidden] stands for one of your keys" in kernel.finish(cell).text and kernel.value("ran == [KEY]")


def test_exit_in_the_python_tool_ends_the_code_and_not_the_kernel(kernel, server):
    server.queue(calls(("python", {"code": "exit()\nran.append('after')"})))
    cell = kernel.start("%tools python\n%ask Go")
    kernel.click("Approve")
    assert "source" not in str(kernel.finish(cell).reply["payload"]) and "SystemExit" in server.last.results[0]
    assert kernel.value("ran") == []
