"""A real model behind a real server, such as llama.cpp's. These hold the protocol, not the model's wisdom."""

import json
import os
import re

import httpx
import pytest
from conftest import need

from nbtools import Approve, Chat, LimitReached, tool
from nbtools.testing import ScriptedModel, call

pytestmark = pytest.mark.live


def own_counts(raw):
    """The server's last word on each count, as (input, output)."""
    pairs = re.findall(r'"(\w+_tokens)":\s*(\d+)', raw)
    said = {name: int(value) for name, value in pairs}
    if "prompt_tokens" in said:
        return [said["prompt_tokens"], said["completion_tokens"]]
    return [said["input_tokens"] + said.get("cache_read_input_tokens", 0), said["output_tokens"]]


def test_a_real_model_calls_a_tool_through_approval(api, stream):
    url = os.environ.get("NBTOOLS_LIVE_URL")
    need(url, "NBTOOLS_LIVE_URL names no model server")
    asked, ran, replies = [], [], []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        ran.append(city)
        return "18 degrees and sunny"

    def approver(call):
        asked.append(call.arguments["city"])
        return Approve()

    def keep(response):
        response.read()
        replies.append(response)

    with httpx.Client(event_hooks={"response": [keep]}) as client:
        chat = Chat("live", base_url=url, api=api, stream=stream, tools=[get_weather], approver=approver)
        chat.set(tool_choice="required", max_iterations=2, max_tokens=64, timeout=60, http_client=client)
        try:
            chat.ask("What is the weather in Paris?")
        except LimitReached:  # a tiny model may go on calling
            assert len(chat.usage) == 2

    assert ran == asked
    assert "Paris" in ran[0]
    assert [response.status_code for response in replies] == [200, 200]
    second = json.dumps(json.loads(replies[1].request.content))
    assert "18 degrees and sunny" in second
    assert second.count(chat.calls.call_id[0]) >= 2  # on the call and on its result
    assert chat.usage[["input_tokens", "output_tokens"]].values.tolist() == [own_counts(r.text) for r in replies]


def test_a_real_servers_refusal_teaches_its_window_and_the_conversation_goes_on():
    url = os.environ.get("NBTOOLS_LIVE_URL")
    need(url, "NBTOOLS_LIVE_URL names no model server")
    page = tool(lambda n: "The ship left the harbour at dawn. " * 150, name="page", approve="auto")
    chat = Chat(ScriptedModel(*[call("page", n=n) for n in range(6)], "Read."), tools=[page])
    chat.ask("Read the log.")
    chat.set(model="live", base_url=url, max_tokens=8, tool_choice="none")
    chat.ask("When did the ship leave?"), chat.ask("From where?")
    refused, *answered = chat.usage[chat.usage.model == "live"].itertuples()
    assert refused.finish_reason == "error" and [0 < row.input_tokens < 4096 for row in answered] == [True, True]
