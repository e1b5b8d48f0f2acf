"""Requests that a provider would refuse: written right at once where we know, and mended once where it tells us."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field
from support import Mock
from wire import Direct, Raw, Say, calls, error, render, sse, whole

from nbtools import ProviderError, Tool, approve_all, tool
from nbtools.messages import Message, Proposal
from nbtools.providers.failures import failure, is_bad_key
from nbtools.providers.formats.definitions import Definitions
from nbtools.providers.formats.values import escape_controls
from nbtools.providers.rules import Rules

one = tool(lambda: 1, name="one", approve="auto")
two = tool(lambda: 2, name="two", approve="auto")
ONE = ("one", {})
CLAUDE_UNFORCED = 'tool_choice: type "tool" and "any" are not supported for this model.'
DEEPSEEK_UNFORCED = "Thinking mode does not support this tool_choice"


def choice(request):
    sent = request.body["tool_choice"]
    return sent if isinstance(sent, str) else sent.get("name") or sent.get("function", {}).get("name") or sent["type"]


@pytest.mark.parametrize(
    ("model", "settings", "sent", "told"),
    [
        ("anthropic/claude-sonnet-5-6", {}, "auto", True),
        ("anthropic/claude-opus-7", {}, "auto", True),
        ("openrouter/anthropic/claude-opus-5.5", {}, "auto", True),
        ("anthropic/claude-opus-5-20260901", {}, "one", False),
        ("anthropic/claude-haiku-5-5", {}, "one", False),
        ("anthropic/claude-haiku-4-5", {"reasoning_effort": "low"}, "auto", True),
        ("deepseek/deepseek-v4-pro", {}, "auto", True),
        ("deepseek/deepseek-v4-pro", {"reasoning_effort": "off"}, "one", False),
        ("ollama/qwen3", {}, "auto", True),
        ("llamacpp/m", {}, "required", True),
        ("llamacpp/m", {"tools": [one]}, "required", False),
    ],
)
def test_a_model_that_cannot_be_forced_is_told_in_words(model, settings, sent, told):
    mock = Mock(calls(ONE))
    mock.ask(model, **{"api_key": "k", "tools": [one, two], "tool_choice": "one"} | settings)
    first, second = mock.sent
    assert choice(first) == sent
    assert first.prompts[1:] == (["Call the tool one now. Do not answer in text."] if told else [])
    assert second.prompts == ["Hello"]


@pytest.mark.parametrize("words", [CLAUDE_UNFORCED, DEEPSEEK_UNFORCED])
def test_a_refused_choice_is_put_into_words_from_then_on(server, api, words):
    chat = server.chat(error(400, words), calls(ONE), "Hi", calls(ONE), api=api, tools=[one], retries=0)
    for prompt in ("First", "Second"):
        assert chat.ask(prompt, tool_choice="required").calls[0].result == 1
    assert [choice(request) for request in server.requests[1:]] == ["auto"] * 4
    assert "Call one of the tools" in server.requests[3].prompts[-1]


def test_a_choices_options_outlast_its_forcing(server):
    model = Direct(server, "claude-opus-5-6", "messages", tools=[one.definition])
    model.respond(tool_choice={"type": "any", "disable_parallel_tool_use": True})
    assert server.last.body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}


@pytest.mark.parametrize(
    ("name", "setup", "sent"),
    [
        ("m", {}, "required"),
        ("m", {"tools": [one.definition, two.definition]}, "one"),
        ("m", {"params": {"tools": [{"type": "web_search"}]}}, "auto"),
        ("claude-sonnet-5-6", {}, "auto"),
    ],
)
def test_a_preferred_tool_is_forced_where_it_can_be_and_never_asked_for_in_words(server, name, setup, sent):
    Direct(server, name, **{"tools": [one.definition]} | setup).respond(preferred_tool="one")
    assert [(choice(request), request.prompts) for request in server.requests] == [(sent, ["Go"])]


def test_a_typed_answer_with_no_other_tool_takes_one_request(server, api):
    server.default = lambda request: "Four" if choice(request) == "auto" else calls(("final_answer", {"value": 4}))
    assert (server.chat(api=api).ask("2 + 2?", output=int).value, len(server.requests)) == (4, 1)


def test_rows_that_meet_the_same_refusal_together_are_all_mended(server):
    together = threading.Barrier(6)

    def answer(request):
        if "stream_options" in request.body:
            together.wait(10)
            return error(400, "Unknown field: stream_options")
        return error(400, DEEPSEEK_UNFORCED) if choice(request) != "auto" else "Hi"

    server.default = answer
    model = Direct(server, tools=[one.definition])
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: model.respond(preferred_tool="one").text, range(6)))
    assert replies == ["Hi"] * 6
    before = len(server.requests)
    model.respond(preferred_tool="one")
    assert len(server.requests) == before + 1


TOOLS_AND_EFFORT = (
    "Function tools with reasoning_effort are not supported for gpt-5.6-luna in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
NEW_LIMIT = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."


@pytest.mark.parametrize(
    "words",
    [
        CLAUDE_UNFORCED,
        DEEPSEEK_UNFORCED,
        TOOLS_AND_EFFORT,
        NEW_LIMIT,
        "Invalid `signature` in `thinking` block",
        "Unsupported parameter: 'reasoning_effort'",
        "max_tokens is too large",
        "Conversation roles must alternate",
    ],
)
def test_a_refusal_that_mending_does_not_cure_is_raised_in_the_end(server, api, words):
    server.default = error(400, words)
    model = Direct(server, api=api, tools=[one.definition], reasoning_effort="off")
    with pytest.raises(ProviderError):
        model.respond(tool_choice="one", token_budget=100_000)
    assert len({request.raw for request in server.requests}) == len(server.requests) < 9


WORDS = [
    "max_tokens",
    "too large",
    "context length is",
    "Request too large Limit",
    ", Requested",
    "tool_choice invalid",
]


@given(st.lists(st.sampled_from(WORDS) | st.integers(0, 10**6).map(str) | st.just("9" * 5000), max_size=7))
def test_whatever_a_refusal_says_the_mending_ends_and_the_limit_stays_usable(server, api, words):
    server.default = error(400, " ".join(words))
    with pytest.raises(ProviderError):
        Direct(server, api=api, tools=[one.definition]).respond(tool_choice="one", token_budget=50_000)
    assert all(900 <= value <= 50_000 for name, value in server.last.body.items() if name.startswith("max_"))


@pytest.mark.parametrize("url", ["https://api.openai.com/v1", "https://ours.openai.azure.com/openai/v1"])
def test_recent_gpt_models_get_their_tools_through_responses(url):
    settings = {"base_url": url, "api_key": "k", "tools": [one]}
    assert Mock().ask("gpt-6-luna", **settings).path == url + "/responses"
    assert Mock().ask("gpt-4o", **settings).path == url + "/chat/completions"
    assert Mock().ask("gpt-6-luna", api="chat", **settings).path == url + "/chat/completions"


def deployment(request):
    """As Azure answers for a recent GPT model, under a name that does not tell which."""
    if request.api == "chat" and "max_tokens" in request.body:
        return error(400, NEW_LIMIT)
    if request.api == "chat" and request.body.get("tools") and request.body.get("reasoning_effort") != "none":
        return error(400, TOOLS_AND_EFFORT)
    return "Hi" if request.results or "tools" not in request.body else calls(ONE)


def test_a_deployment_of_any_name_works_as_written(server):
    server.default = deployment
    chat = server.chat(model="ours", max_tokens=500, retries=0)
    chat.ask("First")
    assert server.last.body["max_completion_tokens"] == 500
    assert chat.ask("Second", tools=[one]).calls[0].result == 1
    assert [request.api for request in server.requests] == ["chat"] * 3 + ["responses"] * 2


@pytest.mark.parametrize("settings", [{"api": "chat"}, {}], ids=["named", "the only one"])
def test_where_chat_completions_must_do_the_model_does_not_reason(server, settings):
    server.default = lambda request: deployment(request) if request.api == "chat" else error(404, "Not found")
    assert server.chat(tools=[one], **settings).ask("Go").text == "Hi"
    with pytest.raises(ProviderError, match="use /v1/responses"):  # an effort that was asked for is not given up
        server.chat(tools=[one], reasoning_effort="high", **settings).ask("Go")


def aliases(request):
    (definition,) = request.body["tools"]
    return definition.get("input_schema") or definition["function"]["parameters"]


def test_parameter_names_that_claude_refuses_are_aliased_on_the_wire_alone(server, stream):
    def weather(город: str, days: int):
        return f"{город} {days}"

    def answer(request):
        alias, days = aliases(request)["required"]
        assert alias.isascii() and "город" in aliases(request)["properties"][alias]["description"]
        return calls(("weather", {alias: "Омск", days: 2}))

    shown = []
    chat = server.chat(answer, api="messages", stream=stream, tools=[weather])
    chat.approver = lambda call: shown.append(call.arguments) or approve_all(call)
    assert chat.ask("Go").calls[0].result == "Омск 2"
    assert shown == [{"город": "Омск", "days": 2}]
    assert list(server.last.turns[1][2]) == aliases(server.last)["required"]


def test_a_gateway_that_refuses_a_name_gets_an_alias(server):
    search = Tool.from_schema({"name": "search", "parameters": {"properties": {"$top": {}}}}, dict)
    refusal = error(400, "tools.0.custom.input_schema.properties: Property keys should match pattern '^[a-z]$'")
    server.chat(refusal, tools=[search]).ask("Go")
    first, second = (next(iter(aliases(request)["properties"])) for request in server.requests)
    assert first == "$top" and second.startswith("top_")


@given(st.lists(st.text(max_size=80), unique=True, max_size=6))
def test_any_names_at_any_depth_come_back_from_their_aliases(names):
    inner = {"properties": {name: {} for name in names}}
    parameters = {"properties": {"rows[]": {"items": {"anyOf": [inner]}}}}
    definitions = Definitions([{"parameters": parameters}], Rules(takes_any_key=False))
    ((rows, schema),) = definitions.sent[0]["parameters"]["properties"].items()
    sent = list(schema["items"]["anyOf"][0]["properties"])
    assert all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", key) for key in [rows, *sent])
    call = Proposal("a", "f", json.dumps({rows: [{key: index for index, key in enumerate(sent)}]}))
    (restored,) = definitions.restore((call,))
    assert json.loads(restored.arguments) == {"rows[]": [{name: index for index, name in enumerate(names)}]}


def with_pattern(pattern):
    def find(code: Annotated[str, Field(pattern=pattern)]): ...

    return tool(find, approve="auto")


@pytest.mark.parametrize("pattern", ["[0-9]+", "^[0-9]", r"^\d$", r"^\p{Lu}+$"])
def test_a_pattern_that_servers_refuse_goes_as_words_and_is_still_checked(server, pattern):
    reply = server.chat(calls(("find", {"code": "x"})), tools=[with_pattern(pattern)]).ask("Go")
    code = aliases(server.last)["properties"]["code"]
    assert "pattern" not in code and pattern in code["description"]
    assert reply.calls[0].status == "invalid"


def test_a_plain_pattern_is_sent_until_it_is_refused(server):
    refusal = error(400, "Failed to initialize samplers: failed to parse grammar")
    server.chat(refusal, tools=[with_pattern("^[0-9]+$")]).ask("Go")
    assert [aliases(request)["properties"]["code"].get("pattern") for request in server.requests] == ["^[0-9]+$", None]


GENERATIONS = ['{"name": "one", "arguments": {"x": 1}}', '<function=one{"x": 1}</function>']


@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_call_that_groq_rejects_goes_back_to_the_model(server, stream, generation):
    body = {"error": {"message": "x is not allowed", "code": "tool_use_failed", "failed_generation": generation}}
    rejected = Raw(sse(body)) if stream else Raw([json.dumps(body).encode()], 400)
    reply = server.chat(rejected, rejected, calls(ONE), tools=[one], retries=0).ask("Go")
    assert [call.status for call in reply.calls] == ["invalid", "invalid", "ok"]
    assert "x is not allowed" in server.last.results[0] and generation in server.last.results[0]
    assert len({call.id for call in reply.calls}) == 3


def test_half_an_answer_that_groq_gives_up_on_is_asked_for_again(server):
    ending = {"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"error": "over capacity"}}
    server.queue(Raw(sse({"choices": [{"delta": {"content": "Half"}}]}, ending, "[DONE]")))
    with pytest.raises(ProviderError, match="over capacity") as caught:
        Direct(server).respond()
    assert caught.value.retryable


def stopped(say, reason, stream=True):
    data = b"".join(render(say, "messages", stream).chunks)
    return Raw([data.replace(b'"stop_reason": "tool_use"', b'"stop_reason": "%s"' % reason.encode())])


def test_no_call_of_a_refused_reply_runs(server, stream):
    chat = server.chat(stopped(calls(ONE, ONE), "refusal", stream), api="messages", tools=[one])
    reply = chat.ask("Go")
    assert (reply.finish_reason, len(reply.calls), len(server.requests)) == ("refusal", 0, 1)
    chat.ask("Something else")


def test_no_call_of_a_reply_that_failed_its_schema_runs(server, stream):
    first = stopped(calls(ONE, ONE), "schema_enforcement_failed", stream)
    reply = server.chat(first, calls(ONE), api="messages", tools=[one]).ask("Go")
    assert [call.status for call in reply.calls] == ["invalid", "invalid", "ok"]


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "boats"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


def roles(request):
    return [item["role"] for item in request.body.get("messages") or request.body["input"] if "role" in item]


@pytest.mark.parametrize("text", [[], [{"type": "text", "text": "Let me search."}]], ids=["silent", "with text"])
def test_a_paused_reply_goes_back_as_it_is_until_it_is_finished(server, text):
    server.queue(whole({"content": [*text, SEARCH], "stop_reason": "pause_turn"}))
    server.queue(whole({"content": [FOUND, {"type": "text", "text": "Two."}], "stop_reason": "end_turn"}))
    model, prompt = Direct(server, api="messages"), Message("user", "Go")
    paused = model.respond([prompt])
    assert paused.finish_reason == "pause"
    rest = model.respond([prompt, paused])
    assert server.last.body["messages"][1:] == [{"role": "assistant", "content": [*text, SEARCH]}]
    model.respond([prompt, paused, rest, prompt])
    assert roles(server.last) == ["user", "assistant", "assistant", "user"]
    model.respond([prompt, paused, prompt])  # a search with no result would be refused
    assert b"srvtoolu_1" not in server.last.raw
    Direct(server, api="chat").respond([prompt, paused, rest, prompt])
    assert "assistant assistant" not in " ".join(roles(server.last))


def test_a_run_goes_on_after_a_pause(server):
    paused = whole({"content": [{"type": "text", "text": "Let me search."}, SEARCH], "stop_reason": "pause_turn"})
    assert server.chat(paused, "Two boats.", api="messages").ask("Go").text == "Two boats."
    assert roles(server.last) == ["user", "assistant"]


def test_an_interrupted_reply_is_never_the_last_message(server, api):
    history = [Message("user", "Go"), Message("assistant", "Once upon ", finish_reason="interrupted")]
    Direct(server, api=api).respond(history)
    assert [text for _, _, text in server.last.turns] == ["Go", "Once upon ", "Continue."]
    Direct(server, api=api).respond([*history, Message("user", "Stop")])
    assert [text for _, _, text in server.last.turns] == ["Go", "Once upon ", "Stop"]


def test_a_template_that_wants_roles_to_alternate_gets_that(server):
    server.queue(error(500, "Conversation roles must alternate user/assistant/user/assistant/..."))
    Direct(server).respond([Message("user", "A summary"), Message("user", "Go")])
    assert [roles(request) for request in server.requests] == [["user", "user"], ["user", "assistant", "user"]]


def test_a_raw_newline_in_a_json_string_is_read_as_one(server, api):
    echo = tool(lambda text: text, name="echo", approve="auto")
    reply = server.chat(calls(("echo", '{\n"text": "a\r\n\t\\"b\\\\"}')), api=api, tools=[echo]).ask("Go")
    assert reply.calls[0].result == 'a\r\n\t"b\\'
    assert server.last.turns[1][2] == {"text": 'a\r\n\t"b\\'}


@given(st.text('"\\n\n\t\0a ', max_size=12))
def test_escaping_never_guesses(inside):
    text = f'{{"k":\n"{inside}"}}'
    try:
        wanted = json.loads(text, strict=False)
    except ValueError:
        assert escape_controls(text) == text
    else:
        assert json.loads(escape_controls(text)) == wanted


@pytest.mark.parametrize(
    ("status", "advice", "retried"), [(500, "false", False), (409, "", True), (400, "true", True), (503, "", True)]
)
def test_retries_follow_the_vendors_sdks(server, status, advice, retried):
    server.queue(error(status, "No", x_should_retry=advice))
    with pytest.raises(ProviderError) as caught:
        Direct(server).respond()
    assert (caught.value.retryable, caught.value.fatal) == (retried, False)


@pytest.mark.parametrize(("header", "cost"), [("0.25", 0.25), ("0.0", None), ("None", None), ("nan", None)])
def test_a_cost_in_litellms_header_is_reported(server, header, cost):
    raw = render(Say("Hi"), "chat", False)
    raw.headers["x-litellm-response-cost"] = header
    assert server.chat(raw).ask("Go").usage[0].tokens.reported_cost == cost


@pytest.mark.parametrize(
    ("status", "body", "fatal"),
    [
        (400, {"message": "Flagged input: 'declined for insufficient funds'"}, False),
        (None, {"message": "Flagged input: 'declined for insufficient funds'"}, False),
        (422, {"message": "Bad field", "input": "my credit balance, and the context window"}, False),
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}, True),
        (400, {"message": "Stopped", "code": "billing_hard_limit_reached"}, True),
        (429, {"message": "Over", "code": "insufficient_quota"}, True),
        (404, {"message": "No endpoints found that support image input"}, False),
    ],
)
def test_only_a_failure_that_any_prompt_would_meet_is_fatal(status, body, fatal):
    found = failure({"error": body}, status)
    assert (found.fatal, "billing" in found.hint, found.too_long) == (fatal, fatal, False)


@pytest.mark.parametrize(
    ("status", "body", "bad"),
    [
        (401, {"message": "invalid x-api-key"}, True),
        (None, {"message": "invalid x-api-key", "type": "authentication_error"}, True),
        (400, {"message": "API key not valid. Please pass a valid API key."}, True),
        (400, {"message": "Flagged input: 'incorrect API key'"}, False),
    ],
)
def test_a_refused_key_can_be_told_from_other_failures(status, body, bad):
    found = failure({"error": body}, status)
    assert (is_bad_key(found), found.fatal) == (bad, bad)
