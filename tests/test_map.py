"""`chat.map`: a conversation for each row."""

import _thread
import asyncio
import gc
import io
import sqlite3
import threading
import time
import tracemalloc
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict

import pandas as pd
import polars as pl
import pytest
from PIL import Image
from pydantic import BaseModel, Field
from support import eventually
from wire import RESET, Raw, Say, calls, error

from nbtools import ApprovalRequired, Approve, Chat, LimitReached, Prices, ProviderError, SettingError, Stopped, tool
from nbtools.events import Retrying
from nbtools.testing import ScriptedModel, call

PRICES = Prices(input=10_000, output=0)  # 1.00 for the 100 tokens that the server reports


def frame(texts):
    return pd.DataFrame({"text": list(texts)})


def shout(request):
    return request.prompts[0].upper()


def listed(series):
    return [None if value is pd.NA else value for value in series]


def echo():
    return Chat(ScriptedModel(lambda turn: turn.prompt))


def test_each_row_gets_a_fresh_conversation_and_keeps_its_place(server, api):
    server.default = shout
    chat = server.chat("Hello", api=api, prices=PRICES)
    chat.ask("Hi")
    table = frame("абв").set_axis(pd.MultiIndex.from_tuples([("x", 2), ("x", 2), ("a", 1)]))
    result = chat.map(table, "say {{ text }}")
    assert result.index.equals(table.index) and list(result) == ["answer", "cost", "error"]
    assert result.answer.tolist() == ["SAY А", "SAY Б", "SAY В"]
    assert result.cost.tolist() == [1, 1, 1] and result.error.isna().all()
    assert [len(request.turns) for request in server.requests] == [1] * 4
    assert (len(chat.messages), len(chat.usage)) == (2, 4)


def test_as_many_requests_overlap_as_concurrency_says(server):
    barrier, flying, most = threading.Barrier(3, timeout=20), set(), []

    def answer(request):
        flying.add(request.prompts[0])
        most.append(len(flying))
        barrier.wait()
        flying.remove(request.prompts[0])
        return "ok"

    server.default = answer
    assert server.chat().map(frame("abcdefghi"), "{{text}}", concurrency=3).error.isna().all()
    assert max(most) == 3


@dataclass
class Label:
    mood: Literal["good", "bad"]
    stars: int
    day: date


class LabelDict(TypedDict):
    mood: str
    stars: int
    day: date


class LabelModel(BaseModel):
    mood: str
    stars: int = Field(ge=1)
    day: date


@pytest.mark.parametrize("kind", [Label, LabelDict, LabelModel])
def test_a_typed_answer_becomes_typed_columns(kind):
    model = ScriptedModel(call("final_answer", mood="good", stars=5, day="2024-02-29"))
    result = Chat(model).map(frame(["a", None]), "{{text}}", output=kind)
    assert result.dtypes.astype(str).tolist() == ["string", "Int64", "object", "Float64", "string"]
    assert result.iloc[0, :3].tolist() == ["good", 5, date(2024, 2, 29)]
    assert result.iloc[1, :3].isna().all()


def test_a_plain_type_fills_the_answer_column():
    result = Chat(ScriptedModel(call("final_answer", value=[1, 2]))).map(frame("ab"), "{{text}}", output=list[int])
    assert result.answer.tolist() == [[1, 2], [1, 2]]


def test_cells_go_in_whole_and_as_they_are():
    long = "я" * 50_000 + " {{id}} \\1"
    table = pd.DataFrame({"Текст отзыва ": [long], "id": [2**62 + 1], 0: [0.1 + 0.2]})
    answer = echo().map(table, r"\{{x}} {{Текст отзыва}} {{id}} {{0}}").answer[0]
    assert answer == "{{x}} " + long + " 4611686018427387905 0.30000000000000004"


@pytest.mark.parametrize(
    "cells", [["a", None], [1.5, float("nan")], pd.array([1, None], "Int64"), pd.to_datetime(["2024-02-29", None])]
)
def test_a_missing_value_is_that_rows_error(server, cells):
    result = server.chat().map(pd.DataFrame({"text": cells}), "{{text}}")
    assert listed(result.error) == [None, "The value of 'text' is missing"]
    assert len(server.requests) == 1


def test_a_row_is_named_by_its_label_as_people_write_it(server):
    chat = server.chat()
    chat.map(pd.DataFrame({"year": [2026], "city": ["Омск"], "x": [1]}).set_index(["year", "city"]), "{{x}}")
    assert list(chat.usage.row) == ["(2026, 'Омск')"]


def test_no_rows_give_an_empty_frame():
    assert echo().map(frame(""), "{{text}}").shape == (0, 3)


@pytest.mark.parametrize(
    ("table", "prompt", "options", "advice"),
    [
        (frame("a"), "{{txt}}", {}, "'txt' is not a column. The columns are: text"),
        (frame("a"), "Classify", {}, "names no column"),
        (frame("a"), "{{ {text} }}", {}, "names no column"),
        (frame("a"), None, {}, "must be text"),
        (frame("a").text, "{{text}}", {}, "to_frame"),
        (frame("a")[["text", "text"]], "{{text}}", {}, "more than one column"),
        (frame("a"), "{{text}}", {"concurrency": 0}, "from 1 to 256"),
        (frame("a"), "{{text}}", {"output": TypedDict("Bill", {"cost": int})}, "Rename that field"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(server, table, prompt, options, advice):
    with pytest.raises(SettingError, match=advice):
        server.chat().map(table, prompt, **options)
    assert not server.requests


def test_a_row_that_fails_does_not_sink_the_rest(server):
    replies = {"a": error(400, "Too long"), "b": Say("Half", cut=True), "c": calls(("nothing", {})), "d": "Fine"}
    server.default = lambda request: replies[request.prompts[0]]
    result = server.chat(max_iterations=2, prices=PRICES).map(frame("abcd"), "{{text}}", concurrency=1)
    assert listed(result.answer) == [None, "Half", None, "Fine"]
    assert result.cost.tolist() == [0, 1, 2, 1]
    assert all(word in text for word, text in zip(["Too long", "length", "max_iterations"], result.error, strict=False))


def test_an_error_that_every_row_would_meet_is_raised_with_the_rows_so_far(server):
    with pytest.raises(ProviderError, match="Bad key") as raised:
        server.chat("One", error(401, "Bad key")).map(frame("abcd"), "{{text}}", concurrency=1)
    assert listed(raised.value.partial.answer) == ["One", None, None, None]
    assert raised.value.partial.error[1:].str.contains("Bad key").all() and len(server.requests) == 2


@pytest.mark.parametrize("concurrency", [1, 4])
def test_one_budget_covers_the_job(server, concurrency):
    with pytest.raises(LimitReached) as raised:
        server.chat(prices=PRICES, max_cost=6.5).map(frame("a" * 20), "{{text}}", concurrency=concurrency)
    result = raised.value.partial
    assert result.cost.sum() == result.answer.count() == len(server.requests) == 6
    assert result.error.str.contains("max_cost").sum() == 14


def test_a_rate_limit_holds_back_every_worker(server):
    limited, waits, arrivals = threading.Event(), [], {}

    def answer(request):
        arrivals.setdefault(text := request.prompts[0], time.monotonic())
        return error(429, "Slow down", retry_after="0.5") if text == "a" and not waits else str(limited.wait(20))

    def on_event(event):
        if isinstance(event, Retrying):
            waits.append(event.wait_s)
            limited.set()

    server.default = answer
    result = server.chat(on_event=on_event).map(frame("abc"), "{{text}}", concurrency=2)
    assert result.answer.tolist() == ["True"] * 3 and waits == [0.5]
    assert arrivals["c"] >= arrivals["a"] + 0.5  # a lower bound, which a slow machine cannot break


class Interrupter:
    """Interrupts when three requests are under way, `times` times, and answers them only after that."""

    def __init__(self, times):
        self.times, self.released = times, threading.Event()
        self.barrier = threading.Barrier(3, self._interrupt, timeout=20)

    def _interrupt(self):
        for _ in range(self.times):
            seen = self.shown.getvalue().count("interrupt again")
            _thread.interrupt_main()
            if not seen:
                eventually(lambda: "interrupt again" in self.shown.getvalue())
        if self.times > 1:
            self.released.wait(20)

    def __call__(self, request):
        if request.prompts[0] in "cde" and not self.released.is_set():
            self.barrier.wait()
        return shout(request)


@pytest.mark.parametrize(("times", "done"), [(1, "ABCDE"), (2, "AB")], ids=["once", "twice"])
def test_an_interrupt_fails_the_job_and_a_new_chat_does_only_the_rest(server, monkeypatch, times, done):
    server.default = interrupter = Interrupter(times)
    interrupter.shown = io.StringIO()
    monkeypatch.setattr("sys.stderr", interrupter.shown)
    chat, table = server.chat(prices=PRICES), frame("abcdefg")
    with pytest.raises(KeyboardInterrupt, match=f"{len(done)} of 7 rows are done. Run the same map again") as raised:
        chat.map(table, "{{text}}", concurrency=3)
    interrupter.released.set()
    assert "".join(raised.value.partial.answer.dropna()) == done
    assert len(chat.usage) == len(server.requests) == 5 and chat.total.unpriced == 5 - len(done)
    for asked in (7 - len(done), 7):  # once it has finished, it is asked afresh
        server.requests.clear()
        assert "".join(server.chat().map(table, "{{text}}").answer) == "ABCDEFG"
        assert len(server.requests) == asked


def test_an_ask_that_is_interrupted_before_its_first_token_has_a_row(server):
    over = threading.Event()
    chat = server.chat(lambda request: (_thread.interrupt_main(), over.wait(20), "Late")[-1], prices=PRICES)
    with pytest.raises(KeyboardInterrupt):
        chat.ask("Go")
    over.set()
    assert chat.usage.finish_reason.tolist() == ["interrupted"] and "cost unknown" in str(chat.total)


def test_after_no_credit_a_row_goes_on_from_its_paid_reply_and_no_tool_runs_twice(server):
    ran, credit = [], [3]

    def answer(request):
        credit[0] -= 1
        if credit[0] < 0:
            return error(402, "No credit")
        return request.results[0] if request.results else calls(("f", {"text": request.prompts[0]}))

    server.default = answer
    settings = {"tools": [tool(lambda text: ran.append(text) or text * 2, name="f", approve="auto")], "prices": PRICES}
    with pytest.raises(ProviderError, match="1 of 3 rows are done"):
        server.chat(**settings).map(frame("abc"), "{{text}}", concurrency=1)
    credit[0] = 3
    result = server.chat(**settings).map(frame("abc"), "{{text}}")
    assert (result.answer.tolist(), result.cost.tolist(), ran) == (["aa", "bb", "cc"], [2, 2, 2], list("abc"))


@pytest.mark.parametrize("change", [{"system": "Be brief."}, {"model": "other"}, {"table": "abd"}])
def test_another_job_takes_nothing_from_an_unfinished_one(server, change):
    with pytest.raises(ProviderError):
        server.chat("Old", error(401, "Bad key")).map(frame("abc"), "{{text}}", concurrency=1)
    table = frame(change.pop("table", "abc"))
    assert set(server.chat(**change).map(table, "{{text}}").answer) == {"Done."}


def test_blips_are_retried_and_rows_that_the_provider_failed_are_all_that_is_asked_again(server, capsys):
    busy = error(503, "Busy", retry_after="0")
    chat = server.chat(busy, "A", busy, busy, "C", retries=1)
    assert listed(chat.map(frame("abc"), "{{text}}", concurrency=1).answer) == ["A", None, "C"]
    assert "retry only the 1 that the provider failed" in capsys.readouterr().err
    server.queue(Raw([RESET]))
    assert chat.map(frame("abc"), "{{text}}").answer.tolist() == ["A", "Done.", "C"]


def test_the_bar_shows_a_wait_and_tools_that_fail(server, capsys):
    server.queue(error(429, "Slow down", retry_after="0.05"))
    server.default = lambda request: "No idea" if request.results else calls(("f", {}))
    chat = server.chat(tools=[tool(lambda: 1 / 0, name="f", approve="auto")])
    chat.map(frame("abc").set_axis(["x", "y", "z"]), "{{text}}", concurrency=1)
    shown = capsys.readouterr().err
    assert "waiting 0.1 s (HTTP 429" in shown and "3 tool errors" in shown
    assert "3 tool calls failed" in shown and "The first was f: Error: ZeroDivisionError" in shown
    assert chat.calls.row.tolist() == list("xyz") and "".join(chat.usage.row) == "xxxyyzz"


def test_a_rows_refusal_that_echoes_insufficient_funds_fails_that_row_alone(server):
    chat = server.chat(error(400, "Invalid content: 'my card says insufficient funds'"))
    assert listed(chat.map(frame("ab"), "{{text}}", concurrency=1).answer) == [None, "Done."]


def test_equal_rows_have_their_own_replies_and_decisions_in_a_replay_file(server):
    serial, asked, ran = iter(range(100)), [], []
    server.default = lambda request: f"Answer {next(serial)}" if request.results else calls(("f", {}))
    settings = {"tools": [tool(lambda: ran.append(1), name="f")], "replay": "rows.jsonl"}
    chat = server.chat(approver=lambda call: asked.append(call) or Approve(), **settings)
    first = chat.map(frame("aaaa"), "{{text}}", concurrency=1).answer.tolist()
    assert len(set(first)) == len(asked) == len(ran) == 4
    assert server.chat(strict_replay=True, **settings).map(frame("aaaa"), "{{text}}").answer.tolist() == first


def test_a_row_that_was_cut_off_is_asked_again_and_not_replayed(server):
    chat = server.chat("Whole", Say("Ha", cut=True), "Half no more", replay="rows.jsonl")
    answers = [chat.map(frame("ab"), "{{text}}", concurrency=1).answer.tolist() for _ in range(3)]
    assert answers == [["Whole", "Ha"], *[["Whole", "Half no more"]] * 2] and len(server.requests) == 3


def test_memory_does_not_grow_with_results_that_nobody_holds():
    chat = with_tool(lambda text: text * 2_000_000, approver=lambda _: Approve(), max_result_chars=1000)
    chat.map(frame("a"), "{{text}}")
    tracemalloc.start()
    chat.map(frame("ab" * 15), "{{text}}")
    for _ in range(5):
        chat.ask("a"), chat.reset()
    gc.collect()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000 and peak < 30_000_000 and chat.calls.result[0].startswith("aaa")


def test_a_path_is_attached_and_a_file_name_gets_a_hint_before_anything_is_paid(server):
    Image.new("RGB", (4, 4)).save("a.png")
    with pytest.raises(SettingError, match=r"would not see the file.*map\(Path\)"):
        server.chat().map(frame(["a.png"]), "What is {{text}}?")
    assert not server.requests
    result = server.chat().map(frame([Path("a.png"), Path("gone.png")]), "What is {{text}}?")
    assert b"data:image/png" in server.last.raw and "Cannot attach gone.png" in result.error[1]


@pytest.mark.parametrize("lazy", [False, True])
def test_any_table_will_do(lazy):
    table = pl.DataFrame({"text": ["a", "b"], "n": [2**60 + 1, None], "unused": [[1], [2]]})
    result = echo().map(table.lazy() if lazy else table, "{{text}} {{n}}")
    assert listed(result.answer) == [f"a {2**60 + 1}", None]


def test_the_manuals_recipe_is_right_for_an_index_with_duplicates():
    table = frame("abc").set_axis([7, 7, 3])
    assert pd.concat([table, echo().map(table, "{{text}}")], axis=1).eval("text == answer").tolist() == [True] * 3


def test_a_dry_run_gives_the_checked_calls_of_the_first_reply_and_runs_nothing(server, api):
    ran = []

    @tool(approve="auto")
    def refund(amount: int):
        ran.append(amount)

    replies = {"a": calls(("refund", {"amount": "4"}), ("refund", {"amount": 5})), "b": "No need."}
    replies["c"] = calls(("refund", {"amount": "all"}))
    server.default = lambda request: replies[request.prompts[0]]
    chat = server.chat(tools=[refund], api=api, prices=PRICES)
    result = chat.map(frame("abc"), "{{text}}", dry_run=True)
    assert [[call.arguments for call in row] for row in result.calls] == [[{"amount": 4}, {"amount": 5}], [], []]
    assert listed(result.answer) == [None, "No need.", None] and result.cost.tolist() == [1, 1, 1]
    assert result.error.isna().tolist() == [True, True, False] and "refund: Not run" in result.error[2]
    assert not ran and sorted(chat.calls.status) == ["invalid", "skipped", "skipped"]


def with_tool(function, **settings):
    model = ScriptedModel(lambda turn: call("f", text=turn.prompt), lambda turn: turn.texts[0])
    return Chat(model, tools=[tool(function, name="f")], **settings)


def test_approvals_and_tools_take_turns_on_the_callers_thread():
    connection, steps = sqlite3.connect(":memory:"), []

    def approver(proposed):
        steps.append(threading.get_ident())
        return Approve()

    def upper(text: str):
        steps.append(threading.get_ident())
        return connection.execute("select upper(?)", [text]).fetchone()[0]

    chat = with_tool(upper, approver=approver)
    assert chat.map(frame("abcdef"), "{{text}}").answer.tolist() == list("ABCDEF")
    assert steps == [threading.get_ident()] * 12 and len(chat.calls) == 6
    connection.close()


def test_async_tools_do_not_overlap_either():
    steps = []

    async def nap(text: str):
        steps.append("in")
        await asyncio.sleep(0.01)
        steps.append("out")

    with_tool(nap, approver=lambda _: Approve()).map(frame("abc"), "{{text}}")
    assert steps == ["in", "out"] * 3


def test_stop_fails_the_job_with_the_rows_so_far():
    def approver(proposed):
        if proposed.arguments == {"text": "b"}:
            raise Stopped
        return Approve()

    with pytest.raises(Stopped) as raised:
        with_tool(lambda text: text, approver=approver).map(frame("abc"), "{{text}}", concurrency=1)
    assert listed(raised.value.partial.error) == [None, "Stopped", "Not finished. Stopped"]


def test_with_nobody_to_approve_the_job_ends_and_nothing_runs():
    chat = with_tool(lambda text: text)
    with pytest.raises(ApprovalRequired) as raised:
        chat.map(frame("a" * 50), "{{text}}")
    assert raised.value.partial.error.notna().all() and set(chat.calls.status) == {"skipped"}


@pytest.mark.slow
def test_ten_thousand_rows_print_only_a_throttled_bar(capsys):
    chat = Chat(ScriptedModel(lambda turn: turn.prompt), prices=Prices(input=1, output=1))
    result = chat.map(frame(map(str, range(10_000))), "{{text}}")
    assert result.answer.tolist() == [str(n) for n in range(10_000)]
    shown = "".join(capsys.readouterr())
    assert "10000/10000" in shown and chat.total.money in shown
    assert shown.count("\n") == 1 and shown.count("\r") < 1000


def test_an_unfinished_job_gives_no_rows_to_a_tool_that_is_bound_to_someone_else():
    def balance(customer, text):
        if text == "b" and customer == "Ann":
            raise KeyboardInterrupt
        return customer

    with pytest.raises(KeyboardInterrupt):
        with_tool(partial(balance, "Ann"), approver=lambda _: Approve()).map(frame("ab"), "{{text}}", concurrency=1)
    result = with_tool(partial(balance, "Bob"), approver=lambda _: Approve()).map(frame("ab"), "{{text}}")
    assert result.answer.tolist() == ["Bob", "Bob"]


def test_equal_rows_in_separate_chunks_share_no_approval():
    asked, table = [], frame("aaaa")
    chat = with_tool(lambda text: text, approver=lambda call: asked.append(call) or Approve(), replay="rows.jsonl")
    for _ in range(2):
        for start in range(4):
            chat.map(table[start : start + 1], "{{text}}")
    assert len(asked) == 4


def test_a_review_that_was_interrupted_returns_when_the_job_is_run_again():
    def interrupt(*_):
        raise KeyboardInterrupt

    chat = with_tool(lambda text: print("ran") or text, approver=lambda _: Approve(), reviewer=interrupt)
    chat.tools = [tool(chat.tools[0], review=True)]
    with pytest.raises(KeyboardInterrupt):
        chat.map(frame("a"), "{{text}}")
    chat.reviewer = lambda *_: Approve()
    assert chat.map(frame("a"), "{{text}}").answer.tolist() == ["a"] and len(chat.usage) == 2


def test_equal_rows_replay_from_a_file_that_has_one_reply_for_them_all(server):
    server.chat("Old", replay="rows.jsonl").map(frame("a"), "{{text}}")
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text().replace(', "occurrence": 0', ""))  # as 0.1.0 wrote it
    assert set(server.chat(replay="rows.jsonl", strict_replay=True).map(frame("aaa"), "{{text}}").answer) == {"Old"}
