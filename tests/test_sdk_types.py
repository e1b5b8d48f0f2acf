"""Requests against the request types of OpenAI's and Anthropic's own SDKs."""

import collections.abc
from dataclasses import replace
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pytest
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035
from wire import Direct, calls

from nbtools import tool
from nbtools.messages import Media, Message, Result

pytestmark = pytest.mark.slow  # the SDKs take seconds to import


def request_type(api, stream):
    from anthropic.types import message_create_params as messages
    from openai.types.chat import completion_create_params as chat
    from openai.types.responses import response_create_params as responses

    module, name = {
        "chat": (chat, "CompletionCreateParams"),
        "messages": (messages, "MessageCreateParams"),
        "responses": (responses, "ResponseCreateParams"),
    }[api]
    return getattr(module, name + ("Streaming" if stream else "NonStreaming"))


@cache
def fields(kind):
    return get_type_hints(kind, include_extras=True)


def faults(value, kind, path="body"):
    """Where a value is not of a type. Pydantic would let unknown fields pass, and read iterables only on demand."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return []
    if origin in (Required, NotRequired, Annotated):
        return faults(value, arguments[0], path)
    if origin in (Union, UnionType):
        return min((faults(value, option, path) for option in arguments), key=len)
    if origin is Literal:
        return [] if value in arguments else [f"{path} is {value!r}"]
    if is_typeddict(kind) and isinstance(value, dict):
        known = fields(kind)
        found = [f"{path}.{n} is missing" for n, k in known.items() if get_origin(k) is Required and n not in value]
        for name, child in value.items():
            found += faults(child, known[name], f"{path}.{name}") if name in known else [f"{path}.{name} is unknown"]
        return found
    if origin is dict and isinstance(value, dict):
        return [fault for name, child in value.items() for fault in faults(child, arguments[1], f"{path}.{name}")]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        return [fault for index, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}.{index}")]
    return [] if type(value) is kind else [f"{path} is not {kind}"]


def weather(город: str, days: int = 1):
    """The forecast."""


TOOLS = [tool(weather).definition, tool(lambda: 1, name="one").definition]
MEDIA = (Media("image/png", "AAAA"), Media("application/pdf", "JVBERi0="))


@pytest.mark.parametrize("effort", [None, "off", "high"])
@pytest.mark.parametrize("age", [0, 1], ids=["current", "older"])
def test_every_kind_of_request_is_one_that_the_sdk_could_send(server, api, stream, effort, age):
    name = ["claude-sonnet-5-6", "claude-haiku-4-5"][age] if api == "messages" else ["gpt-6-luna", "gpt-4o"][age]
    model = Direct(server, name, api, tools=TOOLS, system="Be brief", stream=stream, reasoning_effort=effort)
    thinking = "" if api == "chat" else "Hm"  # OpenAI's own Chat Completions shows none
    server.queue(calls(("one", {}), ("two", "{"), text="Looking", thinking=thinking))
    history = [Message("user", "A summary"), Message("user", "Look", MEDIA)]
    reply = model.respond(history, tool_choice="required")
    results = (Result("Here", MEDIA), Result("No", is_error=True))
    step = [reply, Message("tool", calls=reply.calls, results=results, origin=reply.origin)]
    history += [*step, *(replace(message, origin="another") for message in step)]
    model.respond(history, tool_choice="one", token_budget=5000)
    model.respond([*history, Message("assistant", "Half", finish_reason="interrupted")], tool_choice="none")
    model.respond(history[1:], preferred_tool="one", token_budget=600_000)
    assert [faults(request.body, request_type(api, stream)) for request in server.requests] == [[]] * 4


def test_an_unknown_or_missing_field_fails_at_any_depth(server, api):
    Direct(server, api=api, tools=TOOLS).respond()
    body, kind = server.last.body, request_type(api, True)
    first, *_ = body["tools"]
    assert faults(body | {"colour": 1}, kind) == ["body.colour is unknown"]
    assert faults(body | {"tools": [first | {"colour": 1}]}, kind)
    assert faults(body | {"tools": [{}]}, kind)
    assert faults(body | {"stream": "yes"}, kind)
