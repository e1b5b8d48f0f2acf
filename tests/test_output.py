"""Typed answers."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import pandas as pd
import pytest
from pydantic import BaseModel, Field, RootModel
from wire import Say, calls

from nbtools import LimitReached, NbtoolsError, ToolDefinitionError, tool


@dataclass
class Trip:
    city: str
    day: date


class Score(BaseModel):
    points: int = Field(alias="Points", ge=0)


class Tree(BaseModel):
    children: list["Tree"] = []


one = tool(lambda: 1, name="one", approve="auto")
TRIP, VALUE = {"city": "Москва", "day": "2027-01-02"}, Trip("Москва", date(2027, 1, 2))


def answer(arguments):
    return calls(("final_answer", arguments))


def test_a_typed_answer_follows_tool_calls_and_the_conversation_goes_on(server, api, stream):
    chat = server.chat(calls(("one", {})), answer(TRIP), "Plain", tools=[one], api=api, stream=stream)
    reply = chat.ask("Where?", output=Trip)
    assert (reply.value, reply.finish_reason, [call.name for call in reply.calls]) == (VALUE, "stop", ["one"])
    after = chat.ask("And then?")
    assert (after.text, after.value, len(server.last.body["tools"])) == ("Plain", None, 1)


@pytest.mark.parametrize(
    ("kind", "arguments", "value"),
    [
        (int, {"value": 0}, 0),
        (bool, {"value": False}, False),
        (int | None, {"value": None}, None),
        (Literal["да", "нет"], {"value": "да"}, "да"),
        (list[Trip], {"value": [TRIP]}, [VALUE]),
        (dict[str, int], {"value": {"value": 1}}, {"value": 1}),
        (Score, {"Points": 3}, Score(Points=3)),
        (Tree, {"children": [{}]}, Tree(children=[Tree()])),
    ],
)
def test_the_value_has_the_type_that_was_asked_for(server, kind, arguments, value):
    found = server.chat(answer(arguments)).ask("Go", output=kind).value
    assert (found, type(found), len(server.requests)) == (value, type(value), 1)


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        (answer(TRIP | {"day": "last week"}), "day"),
        (calls(("final_answer", TRIP), cut=True), "cut off"),
        (calls(("final_answer", TRIP), ("one", {})), "no other call"),
    ],
)
def test_a_wrong_answer_is_sent_back_to_be_mended(server, api, wrong, told):
    assert server.chat(wrong, answer(TRIP), tools=[one], api=api).ask("Go", output=Trip).value == VALUE
    assert told in server.last.results[0]


@pytest.mark.parametrize("text", ["[1]", '{"value": [1]}', "```json\r\n[1]\r\n```\n"])
def test_json_written_as_text_is_accepted(server, text):
    assert server.chat(text).ask("Go", output=list[int]).value == [1]


def test_prose_is_answered_with_a_reminder_up_to_the_limit(server, api):
    chat = server.chat("Seven", "7 or so", answer({"value": 7}), api=api, max_iterations=2)
    with pytest.raises(LimitReached):
        chat.ask("Go", output=int)
    assert chat.resume().value == 7
    assert "final_answer" in server.last.prompts[-1]


def test_text_that_was_cut_off_is_never_the_value(server, api):
    with pytest.raises(NbtoolsError, match="ended by length"):
        server.chat(Say("12", cut=True), api=api).ask("Go", output=int)


def test_a_root_model_fills_a_column_of_a_map(server):
    result = server.chat(answer(TRIP)).map(pd.DataFrame({"q": ["Where?"]}), "{{q}}", output=RootModel[Trip])
    assert list(result["root"]) == [VALUE]


def test_with_tools_forbidden_the_answer_itself_is_forced(server, api):
    server.chat(answer(TRIP), tools=[one], tool_choice="none", api=api).ask("Go", output=Trip)
    assert "final_answer" in str(server.last.body["tool_choice"])


@pytest.mark.parametrize("kind", [type("Opaque", (), {}), 5, {"type": "object"}])
def test_a_type_that_json_cannot_hold_is_refused_before_any_request(server, kind):
    with pytest.raises(ToolDefinitionError, match="output="):
        server.chat().ask("Go", output=kind)
    assert not server.requests
