"""The two gateways' documented exchanges, and `tool_choice`."""

import json
from typing import Literal

import pytest
from wire import KEY, Raw, calls, sse

from nbtools import SettingError, Tool, approve_all, tool

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Получить текущую погоду в городе",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}
CALL = {"id": "call_example", "type": "function", "function": {"name": "get_weather", "arguments": '{"city":"Москва"}'}}
REPLY = {"role": "assistant", "content": None, "tool_calls": [CALL]}
get_weather = Tool.from_schema(WEATHER, lambda city: {"city": city, "temperature_c": 18}, approve="auto")
MOSCOW = ("get_weather", {"city": "Москва"})


def test_the_getapi_exchange(server, stream):
    if stream:
        first = Raw(sse({"choices": [{"delta": REPLY | {"tool_calls": [CALL | {"index": 0}]}}]}, "[DONE]"))
    else:
        first = Raw([json.dumps({"choices": [{"message": REPLY, "finish_reason": "tool_calls"}]}).encode()])
    chat = server.chat(first, "В Москве 18 °C.", model="gpt-4.1-mini", tools=[get_weather], max_tokens=256)
    chat.stream = stream
    assert chat.ask("Какая погода в Москве?").text == "В Москве 18 °C."

    fixed = {"model": "gpt-4.1-mini", "stream": stream, "max_tokens": 256, "tools": [WEATHER], "tool_choice": "auto"}
    fixed |= {"stream_options": {"include_usage": True}} if stream else {}
    question = {"role": "user", "content": "Какая погода в Москве?"}
    result = {"role": "tool", "tool_call_id": "call_example", "content": '{"city":"Москва","temperature_c":18}'}
    assert [request.body for request in server.requests] == [
        fixed | {"messages": [question]},
        fixed | {"messages": [question, REPLY, result]},
    ]
    assert {(r.path, r.headers["authorization"]) for r in server.requests} == {
        ("/v1/chat/completions", f"Bearer {KEY}")
    }


def test_the_rawrter_exchange(server, stream):
    def get_current_weather(location: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> dict:
        """Текущая погода."""
        return {"location": location, "unit": unit}

    both = [{"location": "Москва"}, {"location": "Boston", "unit": "fahrenheit"}]
    first = calls(*[("get_current_weather", arguments) for arguments in both])
    chat = server.chat(first, "Тепло.", model="gpt-4o", tools=[get_current_weather], approver=approve_all)
    chat.stream = stream
    assert chat.ask("Погода?").text == "Тепло."
    parameters = server.last.body["tools"][0]["function"]["parameters"]
    assert parameters["required"] == ["location"]
    assert parameters["properties"]["unit"]["enum"] == ["celsius", "fahrenheit"]
    assert [json.loads(result) for result in server.last.results] == [both[0] | {"unit": "celsius"}, both[1]]


def test_non_ascii_text_goes_out_unescaped(server, api, stream):
    server.chat(calls(MOSCOW), tools=[get_weather], system="Кратко 🙂", api=api, stream=stream).ask("Погода?")
    assert b"\\u" not in server.last.raw
    assert all(word.encode() in server.last.raw for word in ("Кратко 🙂", "Погода?", "Получить", "Москва"))


AUTO = {"chat": "auto", "messages": {"type": "auto"}, "responses": "auto"}
NONE = {"chat": "none", "messages": {"type": "none"}, "responses": "none"}
REQUIRED = {"chat": "required", "messages": {"type": "any"}, "responses": "required"}
NAMED = {
    "chat": {"type": "function", "function": {"name": "get_weather"}},
    "messages": {"type": "tool", "name": "get_weather"},
    "responses": {"type": "function", "name": "get_weather"},
}


@pytest.mark.parametrize(
    ("given", "first", "later"),
    [
        *[(given, AUTO, AUTO) for given in ("auto", {"type": "auto"})],
        *[(given, NONE, NONE) for given in ("none", {"type": "none"})],
        *[(given, REQUIRED, AUTO) for given in ("required", {"type": "any"})],
        *[(given, NAMED, AUTO) for given in ("get_weather", *NAMED.values())],
    ],
)
def test_tool_choice_goes_in_the_formats_own_form_and_forces_once(server, api, given, first, later):
    server.chat(calls(MOSCOW), tools=[get_weather], tool_choice=given, api=api).ask("Погода?")
    assert [request.body["tool_choice"] for request in server.requests] == [first[api], later[api]]


SINGLE, ALLOWED = {"disable_parallel_tool_use": True}, {"type": "allowed_tools"}


@pytest.mark.parametrize(
    ("api", "given", "later"),
    [
        ("messages", NAMED["messages"] | SINGLE, {"type": "auto"} | SINGLE),
        ("responses", ALLOWED | {"mode": "required", "tools": []}, ALLOWED | {"mode": "auto", "tools": []}),
        (
            "chat",
            ALLOWED | {"allowed_tools": {"mode": "required", "tools": []}},
            ALLOWED | {"allowed_tools": {"mode": "auto", "tools": []}},
        ),
    ],
)
def test_an_object_form_keeps_its_options_when_it_stops_forcing(server, api, given, later):
    server.chat(calls(MOSCOW), tools=[get_weather], tool_choice=given, api=api).ask("Погода?")
    assert [request.body["tool_choice"] for request in server.requests] == [given, later]


def test_with_no_tools_neither_tools_nor_a_choice_is_sent(server, api):
    server.chat(api=api).ask("Hello")
    assert not server.last.body.keys() & {"tools", "tool_choice"}


def test_params_set_remove_and_extend_fields(server):
    params = {"temperature": 0, "store": None, "tools": [{"type": "web_search"}]}
    server.chat(api="responses", tools=[tool(lambda: 1, name="one")], params=params).ask("Hello")
    assert (server.last.body["temperature"], "store" in server.last.body) == (0, False)
    assert [definition["type"] for definition in server.last.body["tools"]] == ["function", "web_search"]


@pytest.mark.parametrize("name", ["messages", "input", "tool_choice"])
def test_params_cannot_double_a_field_that_the_loop_writes(server, name):
    with pytest.raises(SettingError, match="params cannot hold"):
        server.chat(params={name: "required"}).ask("Hello")
