"""Asking for thinking, reading it, and sending it back only where it is still valid."""

import json
from dataclasses import dataclass, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Mock
from wire import Direct, Raw, Say, calls, error, sse, stale_thinking, thinking_blocks, whole

from nbtools import Chat, ProviderError, tool
from nbtools.events import ReasoningDelta, TextDelta
from nbtools.messages import Message, Result
from nbtools.providers.formats.think_tags import ThinkTags
from nbtools.providers.presets import PRESETS

CLAUDE = "claude-sonnet-5-6"
one = tool(lambda: 1, name="one", approve="auto")
two = tool(lambda: 2, name="two", approve="auto")
ONE = ("one", {})


@dataclass
class Place:
    city: str


@pytest.fixture
def claude(server):
    server.binds_thinking = True
    return server.chat(model=CLAUDE, api="messages", tools=[one], system="Be brief")


def kept(server):
    """Which messages of the last request hold thinking."""
    return [index for index, _ in thinking_blocks(server.last)]


def test_thinking_goes_back_while_nothing_before_it_changes(server, claude, stream):
    claude.stream = stream
    server.queue(calls(ONE))
    claude.ask("First")
    claude.ask("Second")
    assert kept(server) == [1, 3]


@pytest.mark.parametrize(
    "change",
    [{"tools": [one, two]}, {"tools": []}, {"system": "Be thorough"}, {"params": {"tools": [{"name": "web_search"}]}}],
    ids=["a tool added", "no tools", "system", "params"],
)
def test_a_changed_prefix_costs_the_old_thinking_and_no_request(server, claude, change):
    claude.ask("First")
    claude.set(**change)
    claude.ask("Second")
    assert kept(server) == []
    claude.ask("Third")
    assert (kept(server), len(server.requests)) == ([3], 3)


def test_a_typed_answer_in_between_leaves_earlier_thinking_valid(server, claude):
    server.queue("Hi", calls(("final_answer", {"city": "Oslo"})))
    claude.ask("First")
    assert claude.ask("Where?", output=Place).value == Place("Oslo")
    claude.ask("Third")
    assert kept(server) == [1]


def test_thinking_stays_valid_through_undo_and_a_saved_file(server, claude):
    claude.ask("First")
    claude.ask("Second")
    claude.undo()
    claude.save("chat.json")
    for system, wanted in [("Be brief", [1]), ("Changed", [])]:
        settings = {"base_url": server.url, "api": "messages", "tools": [one], "system": system}
        Chat.load("chat.json", CLAUDE, **settings).ask("Again")
        assert kept(server) == wanted


def test_stubs_and_summaries_in_the_middle_of_a_tool_loop_are_accepted(server):
    server.binds_thinking = True
    server.default = calls(ONE)
    model = Direct(server, CLAUDE, "messages", tools=[one.definition])
    messages = [Message("user", "Go")]

    def step():
        reply = model.respond(messages)
        messages.extend([reply, Message("tool", calls=reply.calls, results=(Result("1"),), origin=reply.origin)])
        return kept(server)

    assert [step() for _ in range(4)] == [[], [1], [1, 3], [1, 3, 5]]
    messages[4] = replace(messages[4], results=(Result("A stub"),))
    assert [step(), step()] == [[1, 3], [1, 3, 9]]
    messages[:5] = [Message("user", "A summary"), Message("user", "Go")]
    assert [step(), step()] == [[], [10]]


def test_a_conversation_goes_on_after_it_is_compacted(server, claude):
    for prompt in ("First", "Second", "Third"):
        claude.ask(prompt * 200)
    claude.compact()
    claude.ask("Fourth")
    assert "First" * 200 not in server.last.prompts and kept(server) == []
    claude.ask("Fifth")
    assert len(kept(server)) == 1


def test_the_fake_refuses_stale_thinking(server, claude):
    claude.ask("First")
    claude.ask("Second")
    assert not stale_thinking(server.last)
    server.last.body["system"][0]["text"] = "Changed"
    assert "bound to a different conversation" in stale_thinking(server.last)


def test_a_deployment_of_any_name_is_found_to_bind_thinking_by_one_refusal(server, claude):
    claude.model = "our-deployment"
    for system in "ABC":
        claude.system = system
        claude.ask("Go")
    assert (len(server.faults), len(server.requests)) == (1, 4)
    server.faults.clear()


def test_thinking_that_is_refused_for_another_reason_is_left_out_too(server, claude):
    claude.ask("First")
    server.queue(error(400, "messages.1.content.0: Invalid `signature` in `thinking` block"))
    assert claude.ask("Second").text == "Done."
    assert kept(server) == []


def test_an_older_model_gets_its_thinking_back_whatever_changed(server):
    chat = server.chat(Say("Hi", thinking="Hm"), model="claude-haiku-4-5", api="messages")
    chat.ask("First")
    chat.system = "Changed"
    chat.ask("Second")
    assert kept(server) == [1]


def test_claude_behind_a_chat_gateway_gets_no_stale_thinking(server):
    details = [{"type": "reasoning.text", "text": "Hm", "signature": "SEAL"}]
    reply = whole({"choices": [{"message": {"content": "Hi", "reasoning_details": details}}]})
    chat = server.chat(reply, model="anthropic/claude-sonnet-5.6")
    chat.ask("First")
    chat.ask("Second")
    assert b"SEAL" in server.last.raw
    chat.system = "Changed"
    chat.ask("Third")
    assert b"SEAL" not in server.last.raw


def asked(request):
    return {name: request.body[name] for name in request.body.keys() & THINKING_FIELDS}


THINKING_FIELDS = {"thinking", "output_config", "reasoning", "reasoning_effort"}
ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}


@pytest.mark.parametrize(
    ("model", "effort", "wanted"),
    [
        ("groq/m", None, {}),
        ("groq/m", "high", {"reasoning_effort": "high"}),
        ("groq/m", "off", {"reasoning_effort": "none"}),
        ("deepseek/deepseek-v4-flash", "off", {"thinking": {"type": "disabled"}}),
        ("openai/gpt-4o", None, {}),
        ("openai/gpt-6-luna", None, {"reasoning": {"summary": "auto"}}),
        ("openai/gpt-6-luna", "low", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai/gpt-6-luna", "off", {"reasoning": {"effort": "none"}}),
        ("anthropic/claude-opus-4-8", None, {}),
        ("anthropic/claude-opus-4-8", "medium", ADAPTIVE | {"output_config": {"effort": "medium"}}),
        ("anthropic/claude-sonnet-5-6", None, ADAPTIVE),
        ("anthropic/claude-haiku-5-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-haiku-4-5-20251001", "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
    ],
)
def test_an_effort_goes_in_each_formats_terms_and_hidden_thinking_is_asked_for(model, effort, wanted):
    assert asked(Mock().ask(model, api_key="k", reasoning_effort=effort)) == wanted


def test_params_add_to_an_effort_and_replace_the_kind_of_thinking():
    params = {"output_config": {"format": "f"}, "thinking": {"type": "disabled"}}
    request = Mock().ask(f"anthropic/{CLAUDE}", api_key="k", reasoning_effort="low", params=params)
    assert asked(request) == params | {"output_config": {"effort": "low", "format": "f"}}


NO_DISABLED = '"thinking.type.disabled" is not supported for this model. Use "thinking.type.adaptive" instead.'
NO_BETWEEN = '"thinking.type.between_tools" is not supported for this model.'
NO_NONE = "Unsupported value: 'reasoning_effort' does not support 'none' with this model."
UNVERIFIED = "Your organization must be verified to generate reasoning summaries."


@pytest.mark.parametrize(
    ("api", "effort", "refusals", "wanted"),
    [
        ("messages", "off", [NO_DISABLED], {"thinking": {"type": "between_tools"}}),
        ("messages", "off", [NO_DISABLED, NO_BETWEEN], ADAPTIVE | {"output_config": {"effort": "low"}}),
        (
            "messages",
            "low",
            ["adaptive thinking is not supported on this model"],
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        ("chat", "off", [NO_NONE], {"reasoning_effort": "minimal"}),
        ("chat", "high", ['"tiny" does not support thinking'], {}),
        ("responses", "high", [UNVERIFIED], {"reasoning": {"effort": "high"}}),
    ],
)
def test_a_refused_way_to_ask_for_thinking_gives_way_to_the_next(server, api, effort, refusals, wanted):
    chat = server.chat(*[error(400, words) for words in refusals], api=api, reasoning_effort=effort, retries=0)
    chat.ask("First")
    chat.ask("Second")
    assert [asked(request) for request in server.requests[len(refusals) :]] == [wanted, wanted]


def test_an_effort_is_not_given_up_for_a_temperature(server):
    refusal = error(400, "`temperature` may only be set to 1 when thinking is enabled or in adaptive thinking mode.")
    with pytest.raises(ProviderError, match="temperature"):
        server.chat(refusal, api="messages", reasoning_effort="high", params={"temperature": 0}).ask("Go")


def test_claude_has_room_to_think_by_default(server):
    server.default = lambda request: Say("Done", cut=request.body["max_tokens"] < 40_000)
    assert server.chat(model=CLAUDE, api="messages").ask("Go").finish_reason == "stop"


@pytest.mark.parametrize("reasoning", ["", "Hm"])
def test_deepseek_gets_reasoning_on_each_of_its_own_calls(reasoning):
    mock = Mock(calls(ONE, thinking=reasoning))
    request = mock.ask("deepseek/deepseek-v4-flash", api_key="k", tools=[one])
    assert request.body["messages"][1]["reasoning_content"] == (reasoning or " ")


def test_think_tags_are_reasoning_on_screen_and_in_the_message(server, api, stream):
    events = []
    said = "\n<think>Is 1 < 2?</think>\n\nYes, <think> is a tag."
    chat = server.chat(said, api=api, stream=stream, on_event=events.append)
    assert chat.ask("Go").text == "Yes, <think> is a tag."
    assert chat.messages[1].reasoning == "Is 1 < 2?"
    assert "".join(e.text for e in events if isinstance(e, ReasoningDelta)) == "Is 1 < 2?"
    assert "".join(e.text for e in events if isinstance(e, TextDelta)) == "Yes, <think> is a tag."
    chat.ask("Again")
    assert ("assistant", "", said) in server.last.turns  # its maker gets it back as it was written


def test_a_typed_answer_may_follow_think_tags(server, api):
    chat = server.chat("<think>Hm</think>" + json.dumps({"city": "Oslo"}), api=api)
    assert (chat.ask("Where?", output=Place).value, len(server.requests)) == (Place("Oslo"), 1)


@pytest.mark.parametrize("text", ["<", "<thi", " \n", "<thing>", " a"])
def test_text_that_only_looks_like_a_tag_is_kept(server, api, text):
    assert server.chat(text, api=api).ask("Go").text == text


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "/", "th", " ", "a"])), st.integers(1, 9))
def test_tags_are_read_the_same_wherever_the_stream_is_cut(parts, size):
    text = "".join(parts) + "."
    tags, reasoning, answer = ThinkTags(), "", ""
    for start in range(0, len(text), size):
        piece = text[start : start + size]
        thought, said = ("", piece) if answer else tags.feed(piece)
        reasoning += thought
        answer += said
    assert (reasoning.strip(), answer) == ThinkTags().split(text)


@pytest.mark.parametrize(("shown", "reasoning", "output"), [("", 49, 54), ("Hm", 49, 54), ("Hm", 6, 5), ("", 4, 5)])
def test_reasoning_that_a_gateway_left_out_of_the_output_is_counted(server, stream, shown, reasoning, output):
    usage = {"total_tokens": 33, "completion_tokens_details": {"reasoning_tokens": reasoning}}
    reply = server.chat(Say("Hi", input=28, output=5, usage=usage, thinking=shown), stream=stream).ask("Go")
    assert reply.usage[0].tokens.output == output


def _gemini_config(request):
    return request.body.get("extra_body", {}).get("google", {}).get("thinking_config")


@pytest.mark.parametrize(
    ("model", "settings", "config", "effort"),
    [
        ("gemini-3-flash", {}, {}, None),
        ("gemini-3-flash", {"reasoning_effort": "high"}, {"thinking_level": "high"}, None),
        ("gemini-2.5-pro", {"reasoning_effort": "low"}, {"thinking_budget": 1024}, None),
        ("gemini-2.5-flash", {"reasoning_effort": "off"}, None, "none"),
        ("gemini-3-flash", {"params": {"reasoning_effort": "minimal"}}, None, "minimal"),
        ("gemini-2.0-flash", {}, None, None),
    ],
)
def test_gemini_is_asked_for_its_summary_and_never_in_two_ways(model, settings, config, effort):
    sent = Mock().ask(f"gemini/{model}", api_key="k" * 20, **settings)
    assert _gemini_config(sent) == (None if config is None else {"include_thoughts": True, **config})
    assert sent.body.get("reasoning_effort") == effort


def _gemini(server, monkeypatch, *replies, **settings):
    monkeypatch.setitem(PRESETS, "gemini", replace(PRESETS["gemini"], url=server.url))
    server.queue(*replies)
    return Chat("gemini/gemini-3-pro", api_key="k" * 20, **settings)


def test_gemini_takes_the_next_way_of_asking_that_it_accepts(server, monkeypatch):
    refusals = [
        error(400, "Budget 0 is invalid. This model only works in thinking mode."),
        error(400, "Thinking level MINIMAL is not supported for this model. Please retry with other thinking level."),
    ]
    chat = _gemini(server, monkeypatch, *refusals, reasoning_effort="off")
    chat.ask("Go")
    assert [request.body["reasoning_effort"] for request in server.requests] == ["none", "minimal", "low"]
    server.queue(error(400, "Thinking level is not supported for this model."))
    chat.reasoning_effort = "high"
    chat.ask("Again")
    assert (_gemini_config(server.last), server.last.body["reasoning_effort"]) == (None, "high")


def test_geminis_summary_is_reasoning_and_does_not_go_back(server, monkeypatch, stream):
    flag = {"extra_content": {"google": {"thought": True}}}
    deltas = [{"content": "<thought>Plan", **flag}, {"content": " it.", **flag}, {"content": "</thought>Yes."}]
    reply = Raw(sse(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]"))
    if not stream:
        reply = whole({"choices": [{"message": {"content": "<thought>Plan it.</thought>Yes.", **flag}}]})
    events = []
    chat = _gemini(server, monkeypatch, reply, "<thought> is a tag.", stream=stream, on_event=events.append)
    assert (chat.ask("Go").text, chat.messages[-1].reasoning) == ("Yes.", "Plan it.")
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Yes."
    assert chat.ask("Again").text == "<thought> is a tag."
    assert server.last.body["messages"][1] == {"role": "assistant", "content": "Yes."}
