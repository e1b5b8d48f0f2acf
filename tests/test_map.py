"""`chat.map`: a conversation for each row."""

import _thread
import asyncio
import sqlite3
import threading
import time
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import pandas as pd
import pytest
from pydantic import BaseModel, Field
from wire import Say, calls, error

from nbtools import ApprovalRequired, Approve, Chat, Prices, ProviderError, SettingError, Stopped, tool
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


def test_no_rows_give_an_empty_frame():
    assert echo().map(frame(""), "{{text}}").shape == (0, 3)


@pytest.mark.parametrize(
    ("table", "prompt", "options", "advice"),
    [
        (frame("a"), "{{txt}}", {}, "'txt' is not a column. The columns are: text"),
        (frame("a"), "Classify", {}, "names no column"),
        (frame("a"), "{{ {text} }}", {}, "Only a name"),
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
    result = server.chat(prices=PRICES, max_cost=6.5).map(frame("a" * 20), "{{text}}", concurrency=concurrency)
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


def test_interrupt_keeps_the_finished_rows_and_replay_does_only_the_rest(server):
    released = threading.Event()

    def interrupt(request):
        _thread.interrupt_main()
        return str(released.wait(20))

    server.default = shout
    first = server.chat(shout, shout, interrupt, replay="rows.jsonl").map(frame("abcd"), "{{text}}", concurrency=1)
    released.set()
    assert listed(first.answer) == ["A", "B", None, None]
    assert listed(first.error) == [None, None, *["Not finished. Interrupted"] * 2]
    server.requests.clear()
    second = server.chat(replay="rows.jsonl", prices=PRICES).map(frame("abcd"), "{{text}}")
    assert (second.answer.tolist(), second.cost.tolist()) == (list("ABCD"), [0, 0, 1, 1])
    assert sorted(request.prompts[0] for request in server.requests) == ["c", "d"]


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


def test_stop_returns_the_rows_so_far():
    def approver(proposed):
        if proposed.arguments == {"text": "b"}:
            raise Stopped
        return Approve()

    result = with_tool(lambda text: text, approver=approver).map(frame("abc"), "{{text}}", concurrency=1)
    assert listed(result.error) == [None, "Stopped", "Not finished. Stopped"]


def test_with_nobody_to_approve_the_job_ends_and_nothing_runs():
    chat = with_tool(lambda text: text)
    with pytest.raises(ApprovalRequired) as raised:
        chat.map(frame("a" * 50), "{{text}}")
    assert raised.value.partial.error.notna().all() and set(chat.calls.status) == {"skipped"}


def test_ten_thousand_rows_print_only_a_throttled_bar(capsys):
    chat = Chat(ScriptedModel(lambda turn: turn.prompt), prices=Prices(input=1, output=1))
    result = chat.map(frame(map(str, range(10_000))), "{{text}}")
    assert result.answer.tolist() == [str(n) for n in range(10_000)]
    shown = "".join(capsys.readouterr())
    assert "10000/10000" in shown and chat.total.money in shown
    assert shown.count("\n") == 1 and shown.count("\r") < 1000
