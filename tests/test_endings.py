"""Replies that look like an answer and are not, and slips that have one reading."""

import json

import pytest
from wire import Say, calls, whole

from nbtools import NbtoolsError, approve_all, tool
from nbtools.events import CallFinished, CallProposed, Notice


@tool(approve="auto")
def crates(port: str, limit: int = 10) -> str:
    return f"{limit} crates in {port}"


REAL = calls(("crates", {"port": "Oslo"}))
WRITTEN = json.dumps({"name": "crates", "arguments": {"port": "Oslo"}})


@pytest.mark.parametrize("text", [WRITTEN, f"```json\n{WRITTEN}\n```", f"<tool_call>\n{WRITTEN}\n</tool_call>\n"])
def test_a_call_written_as_text_is_asked_for_again_and_the_person_is_told(server, text):
    events = []
    reply = server.chat(text, REAL, "Ten.", tools=[crates], on_event=events.append).ask("Crates?")
    assert (reply.text, len(reply.calls)) == ("Ten.", 1)
    assert ["wrote a call to crates as text" in e.text for e in events if isinstance(e, Notice)] == [True]


def test_a_model_that_can_only_write_calls_is_asked_once(server, capsys):
    server.default = WRITTEN
    assert server.chat(tools=[crates]).ask("Crates?").text == WRITTEN
    assert len(server.requests) == 2 and "may not support tools" in capsys.readouterr().err


@pytest.mark.parametrize("text", [WRITTEN.replace("crates", "other"), f"Send this: {WRITTEN}", '{"name": "crates"}'])
def test_other_json_is_an_answer(server, text):
    assert server.chat(text, tools=[crates]).ask("Show me").text == text


@pytest.mark.parametrize("choice", ["required", "crates"])
def test_a_forced_call_that_did_not_come_is_asked_for_again(server, api, choice):
    reply = server.chat("I think ten.", REAL, "Ten.", tools=[crates], api=api).ask("Crates?", tool_choice=choice)
    assert reply.text == "Ten." and "You must call" in server.requests[1].prompts[-1]
    choices = [request.body["tool_choice"] for request in server.requests]
    assert choices[0] == choices[1] != choices[2]


def test_a_forced_call_that_never_comes_is_an_error_and_auto_lifts_it(server):
    chat = server.chat(tools=[crates], tool_choice="required")
    with pytest.raises(NbtoolsError, match="twice answered without calling"):
        chat.ask("Crates?")
    chat.tool_choice = "auto"
    assert chat.resume().text == "Done." and server.last.body["tool_choice"] == "auto"


def test_a_paused_turn_goes_on_with_no_new_prompt(server):
    paused = whole({"content": [{"type": "text", "text": "Let me search."}], "stop_reason": "pause_turn"})
    assert server.chat(paused, "Found it.", api="messages").ask("Find it").text == "Found it."
    assert server.last.prompts == ["Find it"]


def test_a_typed_answer_with_no_other_tool_takes_one_forced_request(server, api):
    chat = server.chat(*[calls(("final_answer", {"value": 3}))] * 2, api=api)
    assert chat.ask("How many?", output=int).value == chat.ask("And now?", output=int, tools=[crates]).value == 3
    forced, free = (request.body["tool_choice"] for request in server.requests)
    assert "auto" not in str(forced) and "auto" in str(free)


def test_a_slip_is_mended_before_anyone_is_asked_and_is_not_an_edit(server):
    seen, sent = [], {"port": "Oslo", "limit": "4"}
    approver = lambda call: seen.append(call.arguments) or approve_all(call)  # noqa: E731
    (record,) = (
        server.chat(calls(("crates", sent)), tools=[tool(crates, approve="ask")], approver=approver).ask("Go").calls
    )
    assert seen == [record.arguments] == [{"port": "Oslo", "limit": 4}] and record.proposed == sent
    assert (record.decision, server.last.results) == ("approved", ["4 crates in Oslo"])


def test_events_are_snapshots(server):
    events = []
    server.chat(REAL, Say("Ten."), tools=[crates], on_event=events.append).ask("Go")
    proposed, finished = (next(e.call for e in events if isinstance(e, kind)) for kind in (CallProposed, CallFinished))
    assert (proposed.status, proposed.sent, finished.status) == ("pending", None, "ok")
    with pytest.raises(AttributeError):
        finished.status = "error"


def test_a_typed_answer_waits_for_the_forced_call(server):
    answer = calls(("final_answer", {"value": 10}))
    reply = server.chat(answer, REAL, answer, tools=[crates]).ask("Crates?", output=int, tool_choice="crates")
    assert (reply.value, len(reply.calls)) == (10, 1) and "You must call crates" in server.last.results[0]
