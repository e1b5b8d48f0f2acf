"""What is sent in each format: after a change of model, for the cache, and with pictures."""

import base64
import json
import re
from itertools import pairwise
from pathlib import Path

import pytest
from wire import APIS, Direct, Raw, Say, calls

from nbtools import tool
from nbtools.messages import Media, Message, Proposal, Result

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
DATA = base64.b64encode(PNG).decode()
one = tool(lambda: 1, name="one", approve="auto")
ONE, ID = ("one", {}), "functions.one:0"


def whole(body):
    return Raw([json.dumps(body).encode()])


def signed(api):
    """A call with reasoning and a signature, and an id that other providers would refuse."""
    call = {"id": ID, "function": {"name": "one", "arguments": "{}"}, "extra_content": {"signature": "SEAL"}}
    thinking = {"type": "thinking", "thinking": "THOUGHT", "signature": "SEAL"}
    reasoning = {"type": "reasoning", "summary": [{"text": "THOUGHT"}], "encrypted_content": "SEAL"}
    bodies = {
        "chat": {"choices": [{"message": {"reasoning_content": "THOUGHT", "tool_calls": [call]}}]},
        "messages": {"content": [thinking, {"type": "tool_use", "id": ID, "name": "one", "input": {}}]},
        "responses": {"output": [reasoning, {"type": "function_call", "call_id": ID, "name": "one"}]},
    }
    return whole(bodies[api])


def private(request):
    return {word for word in ("SEAL", "THOUGHT", ID) if word.encode() in request.raw}


@pytest.mark.parametrize(("api", "other"), [(a, b) for a in APIS for b in APIS if a != b])
def test_a_conversation_moves_to_another_format_and_back(server, api, other):
    chat = server.chat(signed(api), signed(api), "First answer", tools=[one], api=api)
    chat.ask("First")
    assert chat.messages[1].reasoning == "THOUGHT"
    chat.api = other
    chat.ask("Second")
    assert not private(server.last)
    kinds = ["user", "call", "result", "call", "result", "assistant", "user"]
    assert [kind for kind, _, _ in server.last.turns] == kinds
    ids = {id_ for kind, id_, _ in server.last.turns if kind == "call"}
    assert len(ids) == 2 and all(re.fullmatch("[A-Za-z0-9]{9}", id_) for id_ in ids)
    chat.api = api
    chat.ask("Third")
    assert private(server.last) == {"SEAL", "THOUGHT", ID}


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        ("gemini-2.5-pro", "gemini-3-flash", True),
        ("gemini-2.5-pro", "claude-sonnet-4-5", False),
        ("databricks-claude-4", "databricks-gpt-5", False),
        ("us.anthropic.claude-4", "us.amazon.nova-2", False),
        ("@google/gemini-3", "@openai/gpt-5", False),
    ],
)
def test_behind_a_gateway_signatures_go_only_to_their_makers_models(server, api, before, after, kept):
    chat = server.chat(signed(api), model=before, tools=[one], api=api)
    chat.ask("First")
    chat.model = after
    chat.ask("Second")
    assert bool(private(server.last)) == kept


def test_signatures_do_not_go_to_another_endpoint(server, api):
    chat = server.chat(signed(api), tools=[one], api=api)
    chat.ask("First")
    chat.base_url = server.url.replace("/v1", "/other/v1")
    chat.ask("Second")
    assert not private(server.last)


def test_whole_reasoning_details_go_back_untouched(server):
    details = [{"type": "reasoning.text", "text": text, "signature": None, "index": 0} for text in ("a", "b")]
    chat = server.chat(whole({"choices": [{"message": {"content": "Hi", "reasoning_details": details}}]}))
    chat.ask("First")
    chat.ask("Second")
    assert server.last.body["messages"][1]["reasoning_details"] == details


MARK = b',"cache_control":{"type":"ephemeral"}'


def test_each_request_begins_with_the_bytes_of_the_last(server, api):
    chat = server.chat(signed(api), calls(ONE, ONE), tools=[one], system="Be brief", api=api)
    chat.ask("First", tool_choice="required")
    chat.ask("Second")
    bodies = [request.raw.replace(MARK, b"") for request in server.requests]
    assert len(bodies) == 4
    for earlier, later in pairwise(bodies):
        assert later.startswith(earlier[: earlier.rindex(b'],"tool_choice"')])


def test_cache_breakpoints_mark_the_fixed_part_and_the_ends_of_two_requests(server):
    server.chat(*[calls(ONE, ONE)] * 3, tools=[one], system="Be brief", api="messages").ask("Go")
    marked = [
        [i for i, message in enumerate(request.body["messages"]) if "cache_control" in message["content"][-1]]
        for request in server.requests
    ]
    assert marked == [[0], [0, 2], [2, 4], [4, 6]]
    assert "cache_control" in server.last.body["system"][0]
    assert server.last.raw.count(MARK) == 3


def test_cache_breakpoints_can_be_turned_off(server):
    server.chat(calls(ONE), tools=[one], api="messages", cache=False).ask("Go")
    assert b"cache_control" not in server.last.raw


def test_messages_marks_a_failed_result(server):
    server.chat(calls(ONE, ("two", {})), tools=[one], api="messages").ask("Go")
    assert [block.get("is_error") for block in server.last.body["messages"][2]["content"]] == [None, True]
    assert server.last.body["tools"][0]["input_schema"]["type"] == "object"


@pytest.mark.parametrize(("thinking", "limit"), [({"budget_tokens": 10_000}, 42_000), ("adaptive", 32_000)])
def test_the_default_limit_of_messages_leaves_room_for_thinking(server, thinking, limit):
    server.chat(api="messages", params={"thinking": thinking}).ask("Go")
    assert server.last.body["max_tokens"] == limit


def test_a_cut_off_answer_is_marked(server, api, stream):
    reply = server.chat(Say("Once upon", cut=True), api=api, stream=stream).ask("Go")
    assert (reply.text, reply.finish_reason) == ("Once upon", "length")


def test_a_refusal_is_marked(server, api):
    body = {
        "chat": {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]},
        "messages": {"content": [{"type": "text", "text": "No."}], "stop_reason": "refusal"},
        "responses": {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]},
    }[api]
    reply = server.chat(whole(body), api=api).ask("Go")
    assert (reply.text, reply.finish_reason) == ("No.", "refusal")


def pictures(api, blocks):
    wanted = {
        "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
        "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}", "detail": "auto"},
    }[api]
    return blocks.count(wanted)


def test_a_prompt_carries_tables_and_pictures(server, api):
    import pandas as pd

    Path("точка.png").write_bytes(PNG)
    server.chat(api=api, cache=False).ask("Look", pd.DataFrame({"город": ["Москва"]}), "точка.png", Path("точка.png"))
    (prompt,) = server.last.body.get("messages") or server.last.body["input"]
    assert pictures(api, prompt["content"]) == 2
    assert re.match("(?s)Look.*город.*Москва", server.last.prompts[0])


def test_a_result_carries_a_picture(server, api):
    draw = tool(lambda: PNG, name="draw", approve="auto")
    server.chat(calls(("draw", {}), ONE), tools=[draw, one], api=api).ask("Go")
    blocks = server.last.body["messages"][-1]["content"] if api == "chat" else server.last.results[0]
    assert pictures(api, blocks) == 1
    assert server.last.raw.count(DATA.encode()) == 1


PDF = Media("application/pdf", base64.b64encode(b"%PDF-1.4").decode())
PDF_PARTS = {
    "chat": {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF.url}},
    "messages": {"type": "document", "source": {"type": "base64", "media_type": PDF.media_type, "data": PDF.data}},
    "responses": {"type": "input_file", "filename": "document.pdf", "file_data": PDF.url},
}


def test_a_prompt_and_a_result_carry_a_pdf(server, api):
    call = (Proposal("a", "one", "{}"),)
    history = [
        Message("user", "Read", (PDF,)),
        Message("assistant", calls=call),
        Message("tool", calls=call, results=(Result("A PDF", (PDF,)),)),
    ]
    Direct(server, api=api, cache=False).respond(history)
    items = server.last.body.get("messages") or server.last.body["input"]
    assert items[0]["content"][1] == PDF_PARTS[api]
    assert (items[-1]["content"] if api == "chat" else server.last.results[0])[1] == PDF_PARTS[api]
