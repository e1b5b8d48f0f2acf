"""The loop, through `Chat` and real HTTP."""

import asyncio
import sqlite3
import threading

import pytest
from wire import Raw, Say, calls, error, sse

from nbtools import Chat, LimitReached, ProviderError, SettingError, current_call, tool
from nbtools.testing import ScriptedModel, call


@tool(approve="auto")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


ADD = ("add", {"a": 1, "b": 2})


def test_a_tool_round_trip(server, api, stream):
    chat = server.chat(calls(ADD, ("add", {"a": 3, "b": 4})), "3 and 7", tools=[add], api=api, stream=stream)
    reply = chat.ask("Sums?")
    assert (reply.text, reply.finish_reason) == ("3 and 7", "stop")
    assert [record.result for record in reply.calls] == [3, 7]
    assert server.last.results == ["3", "7"]
    assert server.last.body["tools"] == server.requests[0].body["tools"]
    assert chat.usage[["run", "iteration", "tool_calls"]].values.tolist() == [[1, 1, 2], [1, 2, 0]]
    assert server.connections == 1


def test_ask_async_does_the_same_and_leaves_the_event_loop_free(server, api):
    free = threading.Event()
    chat = server.chat(lambda _: calls(ADD) if free.wait(10) else "blocked", "3", tools=[add], api=api)

    async def main():
        asyncio.get_running_loop().call_later(0.05, free.set)
        return await chat.ask_async("Sum?")

    assert asyncio.run(main()).text == "3"
    assert server.last.results == ["3"]


@pytest.mark.parametrize(
    ("proposed", "told"),
    [
        (("subtract", {}), "no tool named subtract. The tools are: add"),
        (("add", '{"a": 1,'), "not valid JSON"),
        (("add", "[1, 2]"), "not a JSON object"),
        (("add", {"a": "one", "b": 2}), "a: 'one' is not of type 'integer'"),
        (("add", {"a": 1}), "'b' is a required property"),
        (("add", {"a": 1, "b": 2, "c": 3}), "'c' was unexpected"),
        (("add", '{"a": NaN, "b": 2}'), "NaN is not a finite number"),
    ],
)
def test_a_bad_call_becomes_a_result_that_lets_the_model_mend_it(server, proposed, told):
    reply = server.chat(calls(proposed), calls(ADD), "3", tools=[add]).ask("Sum?")
    assert told in server.last.results[0]
    assert [record.status for record in reply.calls] == ["invalid", "ok"]


def test_the_model_gets_a_short_error_and_the_person_the_traceback(server, capsys):
    def divide(by: int):
        return 1 / by

    reply = server.chat(calls(("divide", {"by": 0})), tools=[tool(divide, approve="auto")]).ask("Go")
    assert server.last.results == ["Error: ZeroDivisionError: division by zero"]
    assert reply.calls[0].status == "error"
    shown = capsys.readouterr().err
    assert "return 1 / by" in shown and "nbtools/tools" not in shown


def test_the_iteration_limit_stops_the_run_and_resume_gives_as_many_again(server):
    chat = server.chat(*[calls(ADD)] * 3, "Finally", tools=[add], max_iterations=2)
    with pytest.raises(LimitReached, match="max_iterations"):
        chat.ask("Go")
    assert len(server.requests) == 2
    reply = chat.resume()
    assert (reply.text, len(reply.calls)) == ("Finally", 3)
    assert chat.usage[["run", "iteration"]].values.tolist() == [[1, 1], [1, 2], [1, 3], [1, 4]]
    with pytest.raises(SettingError, match="no stopped run"):
        chat.resume()


def test_a_prompt_that_nothing_answered_is_resumed_or_replaced_but_never_doubled(server):
    chat = server.chat(error(400, "no"), error(400, "no"), "Yes")
    for attempt in (lambda: chat.ask("First"), chat.resume):
        with pytest.raises(ProviderError):
            attempt()
    chat.ask("Second")
    assert [request.prompts for request in server.requests] == [["First"], ["First"], ["Second"]]


def test_an_interrupt_in_a_tool_gives_every_call_a_result_and_resume_runs_only_the_rest(server, api):
    ran = []

    @tool(approve="auto")
    def work(n: int):
        ran.append(n)
        if n == 2:
            raise KeyboardInterrupt

    chat = server.chat(calls(*[("work", {"n": n}) for n in (1, 2, 3)]), tools=[work], api=api)
    with pytest.raises(KeyboardInterrupt):
        chat.ask("Go")
    assert list(chat.calls.status) == ["ok", "interrupted", "pending"]
    assert len(chat.messages[-1].results) == 3
    chat.resume()
    assert ran == [1, 2, 3]
    assert "may have partly acted" in server.last.results[1]


def test_a_new_prompt_skips_the_calls_that_were_pending(server):
    def stop(call):
        raise KeyboardInterrupt

    chat = server.chat(calls(ADD), tools=[tool(add, approve="ask")], approver=stop)
    with pytest.raises(KeyboardInterrupt):
        chat.ask("Go")
    chat.ask("Never mind")
    assert server.last.results[0].startswith("Not run")
    assert list(chat.calls.status) == ["skipped"]


def test_tools_run_on_the_callers_thread(server):
    db = sqlite3.connect(":memory:")
    query = tool(lambda: db.execute("SELECT 42"), name="query", approve="auto")
    server.chat(calls(("query", {})), tools=[query]).ask("Go")
    assert server.last.results == ["[[42]]"]


@pytest.mark.parametrize("waits", [False, True], ids=["threads", "async"])
def test_only_neighbouring_parallel_calls_overlap(server, waits):
    log, both, both_async = [], threading.Barrier(2, timeout=10), asyncio.Barrier(2)

    def meet(n: int):
        both.wait()
        log.append(n)
        return current_call().arguments["n"]

    async def meet_async(n: int):
        await asyncio.wait_for(both_async.wait(), 10)
        log.append(n)
        return current_call().arguments["n"]

    tools = [tool(meet_async if waits else meet, name="meet", approve="auto", parallel=True)]
    tools.append(tool(lambda: log.append("alone"), name="alone", approve="auto"))
    pair = [("meet", {"n": 1}), ("meet", {"n": 2})]
    server.chat(calls(*pair, ("alone", {}), *pair), tools=tools).ask("Go")
    assert log.index("alone") == 2 and len(log) == 5
    assert server.last.results[:2] == server.last.results[3:] == ["1", "2"]


def test_async_tools_keep_one_event_loop_from_call_to_call(server):
    @tool(approve="auto")
    async def where():
        await asyncio.sleep(0)
        return asyncio.get_running_loop()

    first, second = server.chat(calls(("where", {})), calls(("where", {})), tools=[where]).ask("Go").calls
    assert first.result is second.result and not first.result.is_closed()


def test_events_come_in_order_on_the_callers_thread_while_the_stream_is_open(server):
    seen, first = [], threading.Event()

    def on_event(event):
        seen.append((type(event).__name__, threading.current_thread()))
        if type(event).__name__ == "TextDelta":
            first.set()

    rest = sse({"choices": [{"delta": {"content": "!"}, "finish_reason": "stop"}]})
    held = Raw([*sse({"choices": [{"delta": {"content": "3"}}]}), lambda: seen.append(first.wait(10)), *rest])
    server.chat(calls(("add", '{"a":1}')), calls(ADD), held, tools=[add], on_event=on_event).ask("Go")
    seen.remove(True)
    assert {thread for _, thread in seen} == {threading.current_thread()}
    assert [name for name, _ in seen if name != "ArgumentsDelta"] == [
        *("RunStarted", "UsageCounted", "Replied", "CallProposed", "CallFinished"),
        *("UsageCounted", "Replied", "CallProposed", "CallDecided", "CallFinished"),
        *("TextDelta", "TextDelta", "UsageCounted", "Replied"),
    ]


def test_a_chat_refuses_a_second_run_at_the_same_time(server):
    chat = server.chat(calls(("again", {})), tools=[tool(lambda: chat.ask("Inner"), name="again", approve="auto")])
    chat.ask("Outer")
    assert "in the middle of a run" in server.last.results[0]
    assert server.last.prompts == ["Outer"]


def test_undo_drops_the_last_run_and_keeps_its_cost(server):
    chat = server.chat("One", calls(ADD), Say("Two"), tools=[add])
    chat.ask("First")
    chat.ask("Second")
    chat.undo()
    chat.ask("Third")
    assert server.last.prompts == ["First", "Third"]
    assert list(chat.usage.run) == [1, 2, 2, 3]


def test_a_forced_choice_must_name_a_tool(server):
    with pytest.raises(SettingError, match="The tools are: add"):
        server.chat(tools=[add], tool_choice="ad").ask("Go")
    assert not server.requests


def test_the_scripted_model_answers_from_real_results_and_is_labelled():
    chat = Chat(ScriptedModel(call("add", a=20, b=22), lambda turn: f"{turn.prompt} {turn.result}"), tools=[add])
    assert chat.ask("It is").text == "It is 42"
    assert set(chat.usage.provider) == set(chat.usage.cost_source) == {"scripted"}
    with pytest.raises(SettingError, match="all 2 of its replies"):
        chat.ask("More")


def test_with_no_model_or_key_the_error_says_what_to_type():
    with pytest.raises(SettingError, match=r"%model local"):
        Chat().ask("Hi")
    with pytest.raises(SettingError, match="GETAPI_API_KEY"):
        Chat("getapi/gpt-4.1-mini").ask("Hi")


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [("max_iteration", 3, "Did you mean max_iterations"), ("max_cost", "1", "a number"), ("retries", -1, "0 or more")],
)
def test_a_bad_setting_is_refused_when_it_is_set(name, value, said):
    with pytest.raises(SettingError, match=said):
        setattr(Chat(), name, value)
