"""The limit on a reply under a budget, and conversations that are too long for the model."""

from itertools import pairwise

import pytest
from wire import Direct, Say, error, render, whole

from nbtools import Prices, ProviderError, SettingError
from nbtools.messages import Message
from nbtools.providers.failures import failure

FIELDS = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}


def limit(request):
    (found,) = [value for name, value in request.body.items() if name.startswith("max_")] or [None]
    return found


@pytest.mark.parametrize(
    ("own", "budget", "sent"), [(None, 700, 700), (500, 700, 500), (900, 700, 700), (None, 16, 16)]
)
@pytest.mark.parametrize("through_params", [False, True])
def test_the_lower_of_the_users_limit_and_the_budget_is_sent(server, api, own, budget, sent, through_params):
    setup = {"params": {FIELDS[api]: own}} if through_params else {"max_tokens": own}
    Direct(server, api=api, **setup).respond(token_budget=budget)
    assert server.last.body[FIELDS[api]] == limit(server.last) == sent


def test_a_limit_in_params_keeps_its_name_and_must_be_a_number(server):
    Direct(server, max_tokens=50, params={"max_completion_tokens": 900}).respond(token_budget=700)
    assert server.last.body["max_completion_tokens"] == limit(server.last) == 700
    with pytest.raises(SettingError, match="whole number"):
        Direct(server, params={"max_tokens": "900"}).respond()


def test_responses_gets_its_least_limit(server):
    Direct(server, api="responses", max_tokens=5).respond()
    assert limit(server.last) == 16


def test_a_changing_budget_changes_only_the_end_of_the_request(server, api):
    model = Direct(server, api=api, system="Be brief")
    for budget in (900, 800, 700):
        model.respond(token_budget=budget)
    for earlier, later in pairwise(request.raw for request in server.requests):
        assert earlier[:-4] == later[:-4] and earlier != later


@pytest.mark.parametrize(("budget", "thinking"), [(50_000, 10_000), (8000, 4000), (1500, 1024), (1024, None)])
def test_a_thinking_budget_stays_under_the_limit(server, budget, thinking):
    params = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    Direct(server, api="messages", params=params).respond(token_budget=budget)
    assert server.last.body.get("thinking", {}).get("budget_tokens") == thinking


@pytest.mark.parametrize(("name", "budget"), [("m", 600_000), ("gpt-6-luna", 200_000)])
def test_a_budget_beyond_the_models_reach_is_not_sent(server, api, name, budget):
    Direct(server, name, api).respond(token_budget=budget)
    assert limit(server.last) == (32_000 if api == "messages" else None)


TOO_HIGH = [
    (400, "max_tokens: {sent} > 8192, which is the maximum allowed number of output tokens for claude-x-20251001"),
    (400, "max_tokens is too large: {sent}. This model supports at most 8192 completion tokens."),
    (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    (400, "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`"),
    (400, "Invalid 'max_output_tokens': integer above maximum value. Expected a value <= 8192, but got {sent}."),
    (402, "Use fewer max_tokens. You requested up to {sent} tokens, but can only afford 8192."),
]  # fmt: skip


@pytest.mark.parametrize(("status", "words"), TOO_HIGH)
def test_the_highest_limit_is_learned_from_one_refusal(server, api, status, words):
    server.default = lambda r: error(status, words.format(sent=limit(r))) if limit(r) > 8192 else "Hi"
    model = Direct(server, api=api)
    for budget in (300_000, 299_000, 5000):
        model.respond(token_budget=budget)
    assert [limit(request) for request in server.requests[1:]] == [8192, 8192, 5000]


def test_a_generous_max_cost_does_not_end_a_run(server, api):
    server.default = lambda r: error(400, TOO_HIGH[1][1].format(sent=limit(r))) if limit(r) > 8192 else "Hi"
    chat = server.chat(api=api, max_cost=1, prices=Prices(input=1, output=5), retries=0)
    assert (chat.ask("First").text, chat.ask("Second").text, len(server.requests)) == ("Hi", "Hi", 3)


def test_a_refusal_that_gives_no_number_halves_the_limit(server):
    server.default = lambda request: error(400, "max_tokens is too large") if limit(request) > 20_000 else "Hi"
    Direct(server).respond(token_budget=64_000)
    assert [limit(request) for request in server.requests] == [64_000, 32_000, 16_000]


def test_the_users_own_limit_is_not_lowered(server, api):
    server.queue(error(400, TOO_HIGH[1][1].format(sent=9000)))
    with pytest.raises(ProviderError, match="too large"):
        Direct(server, api=api, max_tokens=9000).respond(token_budget=300_000)


CROWDED = [
    "'max_tokens' or 'max_completion_tokens' is too large: {sent}. This model's maximum context length is 32768 "
    "tokens and your request has {input} input tokens ({sent} > 32768 - {input}).",
    "This model's maximum context length is 32768 tokens. However, you requested {total} tokens "
    "({input} in the messages, {sent} in the completion).",
    "input length and `max_tokens` exceed context limit: {input} + {sent} > 32768, decrease input length",
    "Request too large for model `m` on tokens per minute (TPM): Limit 32768, Requested {total}, please reduce",
    "Please reduce the length of the messages or completion.",
]


@pytest.mark.parametrize("words", CROWDED)
def test_a_limit_that_crowds_out_the_input_is_lowered_and_a_full_window_is_too_long(server, api, words):
    def answer(request):
        size, sent = len(request.prompts[0]) // 4 + 200, limit(request) or 1
        refusal = error(413 if "TPM" in words else 400, words.format(sent=sent, input=size, total=size + sent))
        return refusal if size + sent > 32_768 else "Hi"

    server.default = answer
    model = Direct(server, api=api)
    for size in (5000, 10_000, 20_000):
        assert model.respond("four" * size, token_budget=100_000).text == "Hi"
    assert len(server.requests) == 4 or "{" not in words  # with no numbers, it takes several tries
    model.respond("four" * 5000, token_budget=2000)
    assert limit(server.last) == 2000
    with pytest.raises(ProviderError) as caught:
        model.respond("four" * 33_000, token_budget=100_000)
    assert caught.value.too_long


@pytest.mark.parametrize(
    ("details", "window"),
    [
        ({"message": "prompt is too long: 3333404 tokens > 200000 maximum"}, 200_000),
        ({"message": "This model's maximum context length is 128,000 tokens. However, your messages..."}, 128_000),
        ({"message": "Your input exceeds the context window of this model."}, None),
        ({"message": "Please reduce the length of the messages or completion."}, None),
        ({"message": "Over the limit of 272000 tokens.", "code": "context_length_exceeded"}, 272_000),
        ({"message": "input token count (9000) exceeds the maximum number of tokens allowed (8192)."}, 8192),
        ({"message": "This model's maximum prompt length is 131072 but the request contains 537812 tokens."}, 131_072),
        ({"message": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"}, 32_768),
        ({"message": "request (69716 tokens) exceeds the available context size (65536 tokens)"}, 65_536),
        ({"message": "the request exceeds the available context size, try increasing it", "n_ctx": 4096}, 4096),
        ({"message": "The decoder prompt (length 9000) is longer than the maximum model length of 8192."}, 8192),
        ({"message": "The input (516368 tokens) is longer than the model's context length (262144 tokens)."}, 262_144),
        ({"message": "Your request exceeded model token limit: 262144 (requested: 610128)"}, 262_144),
        ({"message": "Range of input length should be [1, 3072]"}, 3072),
        ({"message": "Input is too long for requested model."}, None),
    ],
)  # fmt: skip
def test_each_providers_way_to_say_too_long_is_understood(details, window):
    found = failure({"error": details}, 400)
    assert (found.too_long, found.window, found.retryable, found.fatal) == (True, window, False, False)


def ollama(count):
    return whole(
        {
            "system_fingerprint": "fp_ollama",
            "choices": [{"message": {"content": "Hi"}}],
            "usage": {"prompt_tokens": count, "completion_tokens": 1},
        }
    )


@pytest.mark.parametrize("prompt", ["boat " * 8000, "船" * 40_000, "1+2*" * 2500], ids=["words", "Chinese", "dense"])
def test_a_prompt_that_ollama_cut_is_too_long(server, prompt):
    server.queue(ollama(4096), render(Say("Hi", input=4096), "chat", True))
    with pytest.raises(ProviderError, match="OLLAMA_CONTEXT_LENGTH") as caught:
        Direct(server).respond(prompt)
    assert (caught.value.too_long, caught.value.window) == (True, 4096)
    assert Direct(server).respond(prompt).text == "Hi"  # other servers' counts are not second-guessed


def test_old_messages_that_ollama_dropped_are_noticed_at_once(server):
    server.queue(ollama(3900), ollama(4050), ollama(3500))
    model, messages = Direct(server), [Message("user", "harbourmaster " * 1300)]
    for prompt in ("boat " * 140, "boat " * 500):
        messages += [model.respond(messages), Message("user", prompt)]
    with pytest.raises(ProviderError) as caught:
        model.respond(messages)
    assert (caught.value.too_long, caught.value.window) == (True, 4096)
