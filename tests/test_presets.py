"""Where a request goes, and which key goes with it. Presets are reached through a mock transport alone."""

import traceback

import httpx
import pytest
from support import Mock
from wire import KEY, Raw, calls, error

from nbtools import Chat, ProviderError, SettingError, tool
from nbtools.providers.presets import PRESETS

CHAT, OLD, NEW = "/chat/completions", "max_tokens", "max_completion_tokens"
EXPECTED = {
    "openai": ("https://api.openai.com/v1/responses", "max_output_tokens"),
    "anthropic": ("https://api.anthropic.com/v1/messages", OLD),
    "getapi": ("https://api.getapi.ru/v1" + CHAT, OLD),
    "rawrter": ("https://api.rawrter.com/v1" + CHAT, OLD),
    "openrouter": ("https://openrouter.ai/api/v1" + CHAT, OLD),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai" + CHAT, OLD),
    "deepseek": ("https://api.deepseek.com" + CHAT, OLD),
    "groq": ("https://api.groq.com/openai/v1" + CHAT, NEW),
    "mistral": ("https://api.mistral.ai/v1" + CHAT, OLD),
    "xai": ("https://api.x.ai/v1" + CHAT, NEW),
    "ollama": ("http://localhost:11434/v1" + CHAT, OLD),
    "llamacpp": ("http://localhost:8080/v1" + CHAT, OLD),
    "lmstudio": ("http://localhost:1234/v1" + CHAT, OLD),
    "vllm": ("http://localhost:8000/v1" + CHAT, OLD),
}


@pytest.fixture
def mock(monkeypatch):
    for name in EXPECTED:
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f"key-of-{name}")
    return Mock()


def auth(request):
    return {name: value for name, value in request.headers.items() if "key" in name or "auth" in name}


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_gives_the_url_the_key_and_the_limit_field(mock, name):
    url, limit = EXPECTED[name]
    request = mock.ask(f"{name}/maker/model:7b", max_tokens=50)
    key = {"x-api-key": "key-of-anthropic"} if name == "anthropic" else {"authorization": f"Bearer key-of-{name}"}
    assert (request.path, request.body["model"]) == (url, "maker/model:7b")
    assert auth(request) == ({} if "localhost" in url else key)
    assert {field: value for field, value in request.body.items() if field.startswith("max_")} == {limit: 50}
    assert ("stream_options" in request.body) == (url.endswith(CHAT) and name != "mistral")


def test_getapi_keeps_its_bearer_token_in_the_messages_format(mock):
    request = mock.ask("getapi/m", api="messages")
    assert (request.path, auth(request)) == (
        "https://api.getapi.ru/v1/messages",
        {"authorization": "Bearer key-of-getapi"},
    )
    assert request.headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize(("model", "field"), [("gpt-5-mini", NEW), ("o3", NEW), ("gpt-4o", OLD), ("gpt-oss-20b", OLD)])
def test_recent_openai_models_get_the_new_limit_field_behind_a_gateway(mock, model, field):
    assert mock.ask(f"getapi/{model}", max_tokens=5).body[field] == 5


@pytest.mark.parametrize(
    ("given", "api", "url"),
    [
        (" https://gw.invalid/v1/\n", None, "https://gw.invalid/v1" + CHAT),
        ("https://gw.invalid/v1/chat/completions/", None, "https://gw.invalid/v1" + CHAT),
        ("https://gw.invalid/v1/chat/completions", "responses", "https://gw.invalid/v1/responses"),
        ("https://gw.invalid/v1/messages", None, "https://gw.invalid/v1/messages"),
        ("https://gw.invalid/anthropic", "messages", "https://gw.invalid/anthropic/v1/messages"),
        ("https://gw.invalid/d/?api-version=1", None, f"https://gw.invalid/d{CHAT}?api-version=1"),
        ("https://api.openai.com.gw.invalid/v1", None, "https://api.openai.com.gw.invalid/v1" + CHAT),
        ("http://api.openai.com/v1", None, "http://api.openai.com/v1" + CHAT),
    ],
)
def test_a_base_url_works_as_pasted_and_takes_no_key_from_the_environment(mock, given, api, url):
    request = mock.ask("openai/gpt-4o", base_url=given, api=api)
    assert (request.path, request.body["model"], auth(request)) == (url, "openai/gpt-4o", {})


def test_a_presets_own_url_gets_its_own_key(mock):
    request = mock.ask("openai/gpt-4o", base_url="https://api.getapi.ru/v1/")
    assert auth(request) == {"authorization": "Bearer key-of-getapi"}


@pytest.mark.parametrize(
    "url", ["", "gw.invalid/v1", "ftp://gw.invalid", "http://gw.invalid:x", "http://a b", "http://["]
)
def test_an_unusable_base_url_is_refused(url):
    with pytest.raises(SettingError, match="must look like"):
        Chat("m", base_url=url)


@pytest.mark.parametrize(
    ("name", "value", "url"),
    [
        ("openai", "https://gw.invalid/v1/", "https://gw.invalid/v1/responses"),
        ("anthropic", "https://gw.invalid", "https://gw.invalid/v1/messages"),
        ("anthropic", "https://gw.invalid/v1", "https://gw.invalid/v1/messages"),
        ("openai", " ", EXPECTED["openai"][0]),
    ],
)
def test_a_vendors_base_url_variable_moves_its_preset_alone(mock, monkeypatch, name, value, url):
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", value)
    request = mock.ask(f"{name}/m")
    assert request.path == url
    assert f"key-of-{name}" in str(auth(request))
    assert mock.ask("groq/m").path == EXPECTED["groq"][0]


def test_a_bad_base_url_variable_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "gw.invalid")
    with pytest.raises(SettingError, match="OPENAI_BASE_URL must look like"):
        Chat("openai/m")


def test_a_key_with_stray_space_works(mock, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", " from-env\r\n")
    assert auth(mock.ask("groq/m")) == {"authorization": "Bearer from-env"}
    assert auth(mock.ask("groq/m", api_key="given\n")) == {"authorization": "Bearer given"}


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": f"{KEY}\nx"},
        {"api_key": f"{KEY}я"},
        {"headers": {"a": f"{KEY}\nx"}},
        {"headers": {f"ключ: {KEY}": ""}},
    ],
)
def test_an_unusable_key_or_header_is_refused_without_being_shown(settings):
    with pytest.raises(SettingError) as caught:
        Chat("groq/m", **settings)
    assert KEY not in str(caught.value)


def test_azure_needs_only_a_url_and_a_header(mock):
    request = mock.ask("deployment", base_url="https://x.invalid/openai/v1", headers={"API-Key": KEY})
    assert auth(request) == {"api-key": KEY}


@pytest.mark.parametrize("change", [{"model": "xai/m"}, {"base_url": "https://gw.invalid/v1"}])
def test_a_key_and_headers_do_not_follow_a_change_of_endpoint(mock, change):
    chat = mock.chat("groq/m", api_key=KEY, headers={"x-token": KEY})
    chat.set(**change)
    chat.ask("Hello")
    assert KEY not in str(mock.sent[-1].headers)


def test_a_redirect_is_not_followed(server):
    with httpx.Client(follow_redirects=True) as client, pytest.raises(ProviderError, match="Check the base URL"):
        server.chat(Raw([], 307, {"location": server.url + "/elsewhere"}), http_client=client).ask("Hello")
    assert len(server.requests) == 1


@pytest.mark.parametrize("padding", [0, 985, 1985])
@pytest.mark.parametrize("place", ["key", "header", "query"])
def test_a_key_that_the_provider_repeats_is_shown_nowhere(server, place, padding):
    settings = {
        "key": {},
        "header": {"api_key": None, "headers": {"Authorization": f"Token {KEY}"}},
        "query": {"api_key": None, "base_url": f"{server.url}?key={KEY}"},
    }[place]
    events, refusal = [], error(500, "x" * padding + KEY + " is wrong", retry_after="0")
    chat = server.chat(refusal, refusal, retries=1, on_event=events.append, **settings)
    with pytest.raises(ProviderError) as caught:
        chat.ask("Hello")
    shown = [*traceback.format_exception(caught.value), repr((caught.value, chat, chat.endpoint, events))]
    assert KEY[:10] not in "".join(shown)


one = tool(lambda: 1, name="one", approve="auto")


def moved_to(mock, model, *replies):
    mock.replies += [calls(("one", {})), *replies]
    chat = mock.chat("anthropic/m", tools=[one])
    chat.ask("First")
    chat.model = model
    chat.ask("Second")
    return mock.sent[-1].body["messages"]


def test_gemini_gets_its_placeholder_signature_on_another_models_calls(mock):
    (call,) = moved_to(mock, "gemini/m")[1]["tool_calls"]
    assert call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


def test_deepseek_gets_placeholder_reasoning_on_another_models_replies(mock):
    assert [m["reasoning_content"] for m in moved_to(mock, "deepseek/m") if m["role"] == "assistant"] == [" ", " "]


def test_mistral_never_gets_a_prompt_straight_after_a_result(mock):
    assert [m["role"] for m in moved_to(mock, "mistral/m", "")] == ["user", "assistant", "tool", "assistant", "user"]


def test_openrouter_is_asked_to_cache_for_claude_alone(mock):
    assert mock.ask("openrouter/anthropic/claude").body["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in mock.ask("openrouter/openai/gpt").body
