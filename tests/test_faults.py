"""Faults that users of other clients have reported."""

import json

import pytest
from wire import Raw, Say, calls, error, render, sse, whole

from nbtools import Prices, ProviderError, Tool, tool


@pytest.fixture
def ran():
    return []


@pytest.fixture
def start(server, ran):
    """A chat whose tools `f` and `get_time` take any arguments, and note them in `ran`."""

    def named(name):
        definition = {"name": name, "parameters": {"type": "object", "additionalProperties": True}}
        return Tool.from_schema(definition, lambda **given: ran.append((name, given)) or len(ran), approve="auto")

    return lambda *replies, **settings: server.chat(*replies, **{"tools": [named("f"), named("get_time")]} | settings)


def piece(name=None, arguments=None, **fields):
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return {"choices": [{"delta": {"tool_calls": [fields | ({"function": function} if function else {})]}}]}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def end(reason="tool_calls"):
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


def edited(say, api, stream, *changes):
    data = b"".join(render(say, api, stream).chunks)
    for old, new in changes:
        data = data.replace(old.encode(), new.encode())
    return Raw([data])


X1, X2 = ("f", {"x": 1}), ("f", {"x": 2})
FRAGMENTS = {
    "1 no index": ([piece("f", '{"x"', id="a"), piece(None, ":1}"), piece("f", '{"x":2}', id="b")], [X1, X2]),
    "2 one index": ([piece("f", '{"x":1}', id="a", index=0), piece("f", '{"x":2}', id="b", index=0)], [X1, X2]),
    "3 name repeated": ([piece("f", "{", id="a", index=0), piece("f", "}", index=0)], [("f", {})]),
    "4 name in pieces": ([piece("get_", id="a", index=0), piece("time", index=0)], [("get_time", {})]),
    "5 id repeated": ([piece("f", '{"x"', id="a", index=0), piece("", ":1}", id="a", index=0)], [X1]),
    "first index 1, empty id": ([piece("f", '{"x"', id="", index=1), piece("", ":1}", id="", index=1)], [X1]),
    "whole call repeated": ([piece("f", '{"x":1}', id="a", index=0)] * 2, [X1]),
    "no ids": ([piece("f", '{"x":1}', index=0), piece("f", '{"x":2}', index=0)], [X1, X2]),
    "no ids, name first": (
        [piece("f", '{"x":1}'), piece("get_time", ""), piece(None, "{}")],
        [X1, ("get_time", {})],
    ),
    **{
        f"interleaved by {key}": (
            [
                *[piece("f", '{"x":', **{key: mark}) for mark in marks],
                *[piece(None, f"{x}}}", **{key: mark}) for x, mark in enumerate(marks, 1)],
            ],
            [X1, X2],
        )
        for key, marks in (("index", (0, 1)), ("id", "ab"))
    },
}


@pytest.mark.parametrize("case", FRAGMENTS)
def test_fragments_gather_into_the_right_calls(server, start, ran, case):
    events, wanted = FRAGMENTS[case]
    start(Raw(sse(*events, end()))).ask("Go")
    assert ran == wanted
    sent = server.last.body["messages"][1]["tool_calls"]
    assert [(c["type"], c["function"]["name"]) for c in sent] == [("function", name) for name, _ in wanted]
    assert case[0] != "5" or sent[0]["id"] == "a"


def with_arguments(api, value):
    return {
        "chat": {
            "choices": [{"message": {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": value}}]}}]
        },
        "messages": {"content": [{"type": "tool_use", "id": "a", "name": "f", "input": value}]},
        "responses": {"output": [{"type": "function_call", "call_id": "a", "name": "f", "arguments": value}]},
    }[api]


@pytest.mark.parametrize(("value", "wanted"), [({"x": 1}, {"x": 1}), ('{"x":1}', {"x": 1}), (None, {}), ("null", {})])
def test_arguments_may_be_an_object_a_string_or_null(server, start, ran, api, value, wanted):
    start(whole(with_arguments(api, value)), api=api).ask("Go")
    assert ran == [("f", wanted)]
    assert ("call", "a", wanted) in server.last.turns  # which reads a string, except in Messages


def test_no_arguments_at_all_are_an_empty_object(server, start, ran, api, stream):
    start(calls(("f", "")), api=api, stream=stream).ask("Go")
    assert ran == [("f", {})]
    assert server.last.turns[1][2] == {}


def test_null_arguments_still_meet_the_schema(server, start, api):
    start(whole(with_arguments(api, None)), api=api, tools=[tool(lambda x: x, name="f", approve="auto")]).ask("Go")
    assert "'x' is a required property" in server.last.results[0]


def test_calls_run_whatever_the_finish_reason(start, ran, api, stream):
    changes = [('reason": "tool_calls"', 'reason": "stop"'), ('reason": "tool_use"', 'reason": "end_turn"')]
    start(edited(calls(X1), api, stream, *changes), api=api).ask("Go")
    assert ran == [X1]


def test_no_calls_end_the_loop_whatever_the_finish_reason(server, start, api, stream):
    chat = start(edited(Say(), api, stream, ('"stop"', '"tool_calls"'), ('"end_turn"', '"tool_use"')), api=api)
    assert (chat.ask("Go").finish_reason, len(server.requests)) == ("stop", 1)
    chat.ask("Again")
    assert [turn[0] for turn in server.last.turns] == ["user", "user"]  # an empty reply would be refused


@pytest.mark.parametrize("arguments", ['{"path":"a","text":"he', '{"path":"a"}', ""], ids=["raw", "patched", "empty"])
def test_a_call_cut_off_by_the_token_limit_does_not_run(server, start, ran, api, stream, arguments):
    start(calls(X1, ("f", arguments), cut=True), api=api, stream=stream).ask("Go")
    assert ran == [X1]
    assert "cut off" in server.last.results[1]
    assert [turn[2] for turn in server.last.turns if turn[0] == "call"] == [{"x": 1}, {}]


def test_a_responses_call_marked_incomplete_does_not_run(start, ran):
    body = with_arguments("responses", "")
    body["output"][0]["status"] = "incomplete"
    start(whole(body | {"status": "completed"}), api="responses").ask("Go")
    assert not ran


def test_broken_json_is_answered_and_replaced(server, start, ran, api):
    start(calls(("f", '{"x":"a')), api=api).ask("Go")
    assert not ran
    assert "not valid JSON" in server.last.results[0]
    assert server.last.turns[1][2] == {}


def test_a_stream_that_ends_in_mid_call_runs_nothing(start, ran, api):
    with pytest.raises(ProviderError, match="ended before the reply was complete"):
        start(Raw(render(calls(("f", "")), api, True).chunks[:2]), api=api, retries=0).ask("Go")
    assert not ran


def test_clashing_ids_are_renamed_in_call_and_result(server, start, ran, api, stream):
    start(edited(calls(X1, X2), api, stream, ("call_0_0", "a"), ("call_0_1", "a")), api=api).ask("Go")
    assert (ran, server.last.results) == ([X1, X2], ["1", "2"])
    assert len({id_ for kind, id_, _ in server.last.turns if kind == "call"}) == 2


def test_usage_is_read_after_the_finish_reason(start):
    usage = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 2}}
    tokens = start(Raw(sse(delta(content="a"), end("stop"), usage))).ask("Go").usage[0].tokens
    assert (tokens.input, tokens.output) == (1, 2)


RUNNING = {
    "chat": lambda n: end("stop") | {"usage": {"prompt_tokens": 5, "completion_tokens": n}, "x_groq": None},
    "messages": lambda n: {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"output_tokens": n},
    },
    "responses": lambda n: {"type": "response.completed", "response": {"output": [], "usage": {"output_tokens": n}}},
}


def test_the_latest_running_total_wins(start, api):
    assert start(Raw(sse(*map(RUNNING[api], (1, 2, 3)))), api=api).ask("Go").usage[0].tokens.output == 3


def test_comments_are_skipped(start, api):
    chunks = [part for chunk in render("Hello there", api, True).chunks for part in (b": wait\n\n", chunk)]
    assert start(Raw(chunks), api=api).ask("Go").text == "Hello there"


@pytest.mark.parametrize("ending", ["\r", "\n", "\r\n"])
def test_any_line_ending_and_no_space_after_the_colon(start, api, ending):
    (data,) = edited("Hello there", api, True, ("\n", ending), ("data: ", "data:")).chunks
    assert start(Raw([bytes([byte]) for byte in data]), api=api).ask("Go").text == "Hello there"


def test_unicode_separators_do_not_end_a_line(start, api):
    assert start("a\u2028b\u2029c\x85d", api=api).ask("Go").text == "a\u2028b\u2029c\x85d"


def test_an_error_event_is_raised_or_retried_without_its_partial_text(start, api):
    event = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    failing = Raw([*render("Half an answer", api, True).chunks[:3], b"event: error\n", *sse(event)])
    with pytest.raises(ProviderError, match="Overloaded"):
        start(failing, api=api, retries=0).ask("Go")
    assert start(failing, "Whole", api=api).ask("Go").text == "Whole"


SIGNED = {"google": {"thought_signature": "c2ln"}}


@pytest.mark.parametrize(
    "events",
    [
        [piece("f", "{}", id="a", extra_content=SIGNED)],
        [piece("f", "{}", id="a", index=0), piece(index=0, extra_content=SIGNED)],
    ],
    ids=["with the call", "on its own"],
)
def test_a_thought_signature_goes_back_on_its_call(server, start, events):
    start(Raw(sse(*events, piece("f", "{}", id="b"), end()))).ask("Go")
    assert [call.get("extra_content") for call in server.last.body["messages"][1]["tool_calls"]] == [SIGNED, None]


def test_an_error_may_be_wrapped_in_an_array(start, api):
    with pytest.raises(ProviderError) as caught:
        start(Raw([b'[{"error": {"code": 400, "message": "No signature"}}]'], 400), api=api).ask("Go")
    assert caught.value.message == "No signature"


def test_reasoning_content_goes_back_on_its_message(server, start):
    start(Raw(sse(delta(reasoning_content="Let "), delta(reasoning_content="me"), piece("f", id="a"), end()))).ask("Go")
    assert server.last.body["messages"][1]["reasoning_content"] == "Let me"


def test_thinking_blocks_go_back_unchanged_and_in_order(server, start):
    blocks = [
        {"type": "thinking", "thinking": ""},
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
    ]
    events = [{"type": "content_block_start", "index": i, "content_block": block} for i, block in enumerate(blocks)]
    events.insert(
        1, {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "s"}}
    )
    start(Raw(sse(*events, {"type": "message_stop"})), api="messages").ask("Go")
    assert server.last.body["messages"][1]["content"] == [blocks[0] | {"signature": "s"}, *blocks[1:]]


@pytest.mark.parametrize("sealed", [{"encrypted_content": "gAAA"}, {}], ids=["encrypted", "only an id"])
def test_responses_reasoning_goes_back_encrypted_or_not_at_all(server, start, sealed):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []} | sealed
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
    start(whole({"output": [thought, call | {"id": "fc_1"}]}), api="responses").ask("Go")
    assert (server.last.body["store"], server.last.body["include"]) == (False, ["reasoning.encrypted_content"])
    assert server.last.body["input"][1:-1] == ([thought, call | {"id": "fc_1"}] if sealed else [call])


def test_an_interrupt_leaves_no_call_unanswered(server, start, api):
    def f(x: int):
        raise KeyboardInterrupt

    chat = start(calls(X1, X2), api=api, tools=[tool(f, approve="auto")])
    with pytest.raises(KeyboardInterrupt):
        chat.ask("Go")
    chat.ask("Something else")
    first, second = server.last.results
    assert "interrupted" in first.lower()
    assert second.startswith("Not run")


def test_a_forced_choice_lets_the_model_answer(server, start, api):
    server.default = lambda request: "Done" if "auto" in str(request.body["tool_choice"]) else calls(X1)
    assert len(start(api=api, tool_choice="required").ask("Go").calls) == 1


def test_arrays_have_items_and_rarer_keywords_are_checked_here(server, start, api):
    def f(p: tuple[int, int]): ...

    above = {"name": "g", "parameters": {"properties": {"n": {"type": "number", "exclusiveMinimum": 0}}}}
    start(calls(("g", {"n": 0})), api=api, tools=[f, Tool.from_schema(above, lambda n: n)]).ask("Go")
    sent = json.dumps(server.last.body["tools"])
    assert '"items": {"type": "integer"}' in sent
    assert '"prefixItems"' not in sent and '"exclusiveMinimum"' not in sent
    assert "less than or equal to the minimum" in server.last.results[0]


def test_cached_tokens_are_charged_once(start, api, stream):
    prices = Prices(input=10, output=0, cache_read=1)
    reply = start(Say("Hi", input=100, cached=90), api=api, stream=stream, prices=prices).ask("Go")
    assert reply.cost == pytest.approx((10 * 10 + 90 * 1) / 1e6)


def test_a_retry_does_not_run_a_tool_again(server, start, ran, api):
    start(calls(X1), error(500, "Oops", retry_after="0"), api=api).ask("Go")
    assert ran == [X1]
    assert server.requests[1].raw == server.requests[2].raw


def test_an_invented_name_goes_back_in_a_form_that_providers_accept(server, start, ran, api):
    start(calls(("get.time", {})), api=api).ask("Go")
    assert not ran
    assert b'"name":"get.time"' not in server.last.raw
    assert "no tool named get.time" in server.last.results[0]
