"""Which failures are retried, after how long, and what the others say."""

import asyncio
import json
import socket
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from wire import RESET, Raw, Say, error, render, sse

from nbtools import Chat, ProviderError
from nbtools.events import Retrying, TextDelta


class Enough(Exception):
    pass


def first_wait(chat):
    """The wait that is announced, without sitting through it."""

    def stop(event):
        if isinstance(event, Retrying):
            raise Enough(event.wait_s)

    chat.on_event = stop
    with pytest.raises(Enough) as caught:
        chat.ask("Go")
    return caught.value.args[0]


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 529])
def test_a_passing_status_is_retried_as_often_as_allowed(server, status):
    busy = error(status, "Busy", retry_after="0")
    assert server.chat(busy, busy, "Hi").ask("Go").text == "Hi"
    chat = server.chat(busy, busy, "Later", retries=1)
    with pytest.raises(ProviderError, match=f"(?s)HTTP {status}: Busy.*resume"):
        chat.ask("Go")
    assert (chat.resume().text, len(chat.usage)) == ("Later", 3)
    assert chat.usage["finish_reason"].tolist() == ["error", "error", "stop"]
    assert (chat.total.iterations, chat.total.input_tokens, chat.total.uncounted) == (1, 100, 0)


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"retry_after": "7"}, 7, 7),
        ({"retry_after": "7", "retry_after_ms": "1500"}, 1.5, 1.5),
        ({"retry_after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0, 0),
        *[({"retry_after": value}, 0.375, 0.625) for value in ("", "soon", "-1", "nan", "1.2.3")],
    ],
)
def test_the_wait_follows_retry_after(server, headers, least, most):
    assert least <= first_wait(server.chat(error(429, "Busy", **headers))) <= most


def test_waits_grow_and_are_announced(server):
    events = []
    server.chat(error(500, "Busy", retry_after="0"), error(500, "Busy"), on_event=events.append).ask("Go")
    first, second = [event for event in events if isinstance(event, Retrying)]
    assert (first.reason, first.wait_s) == ("HTTP 500: Busy", 0)
    assert 0.75 <= second.wait_s <= 1.25


@pytest.mark.parametrize("value", ["3600", "date"])
def test_a_long_wait_is_left_to_the_person(server, value):
    value = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True) if value == "date" else value
    with pytest.raises(ProviderError, match=r"asks for a wait of 3,\d\d\d s"):
        server.chat(error(429, "Busy", retry_after=value)).ask("Go")


def test_a_broken_stream_is_retried_with_its_text_withdrawn_and_its_tokens_counted(server, api):
    usage = {"input_tokens": 70, "prompt_tokens": 70}
    reported = {
        "chat": [*sse({"choices": [], "usage": usage}), RESET],
        "messages": [*sse({"type": "message_start", "message": {"usage": usage}}), RESET],
        "responses": sse({"type": "response.failed", "response": {"usage": usage, "error": {"code": "server_error"}}}),
    }[api]
    events, partial = [], render(Say("Half", input=None), api, True).chunks[: 2 if api == "chat" else 3]
    chat = server.chat(Raw(partial + reported), "Whole", api=api, on_event=events.append)
    assert chat.ask("Go").text == "Whole"
    shown = [getattr(e, "text", "withdrawn") for e in events if isinstance(e, TextDelta | Retrying)]
    assert shown == ["Half", "withdrawn", "Whole"]
    rows = chat.usage[["iteration", "input_tokens", "finish_reason"]].values.tolist()
    assert rows == [[1, 70, "error"], [1, 100, "stop"]]


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", {"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}),
        ("chat", {"choices": [{"message": {"content": "Half"}, "finish_reason": "abort"}]}),
        ("chat", {"error": {"code": 503, "message": "No instance"}}),
        ("responses", {"status": "cancelled", "output": []}),
    ],
)
def test_a_failure_under_status_200_is_retried(server, api, body):
    assert first_wait(server.chat(Raw([json.dumps(body).encode()]), api=api)) > 0


def test_silence_is_a_timeout(server):
    over = threading.Event()
    with pytest.raises(ProviderError, match=r"timeout=0\.05") as caught:
        server.chat(Raw([lambda: over.wait(10)]), timeout=0.05, retries=0).ask("Go")
    over.set()
    assert caught.value.retryable


def body(status, value):
    return Raw([(value if isinstance(value, str) else json.dumps(value)).encode()], status)


PAGE = "<!DOCTYPE html><style>p {color: red}</style><h1>Sign in</h1><p>Try again</p>"
FINAL = {
    "key": (error(401, "Неверный ключ"), "Неверный ключ", "Check the key"),
    "access": (body(403, {"message": "Not here"}), "Not here", "may use this model"),
    "model": (body(404, {"detail": "No such model"}), "No such model", "model's name"),
    "credit": (body(402, {"error": "Pay"}), "Pay", "billing"),
    "quota": (body(429, {"error": {"message": "Over", "code": "insufficient_quota"}}), "Over", "billing"),
    "context": (error(400, "prompt is too long"), "prompt is too long", "Send less"),
    "context as 500": (error(500, "Exceeds the context size"), "Exceeds the context size", "Send less"),
    "size": (body(413, ""), "The reply was empty.", "Send less"),
    "page": (body(200, PAGE), "An HTML page came in place of a reply: Sign in Try again", "proxy"),
    "plain text": (body(200, "invalid token"), "invalid token", "Check"),
    "upstream": (body(400, {"error": {"message": "Failed", "metadata": {"raw": "Why"}}}), "Failed: Why", "Check"),
    "escapes": (error(400, "a\x1b[2Jb\ud83d"), "a\\u001b[2Jb\\ud83d", "Check"),
    "event": (Raw(sse({"error": {"message": "Bad schema"}})), "Bad schema", "Check"),
}


@pytest.mark.parametrize("case", FINAL)
def test_other_failures_raise_at_once_with_the_providers_words_and_what_to_try(server, api, case):
    reply, words, hint = FINAL[case]
    chat = server.chat(reply, api=api)
    with pytest.raises(ProviderError) as caught:
        chat.ask("Go")
    assert (caught.value.message, len(server.requests)) == (words, 1)
    assert hint in caught.value.hint
    assert chat.resume().text == "Done."


def test_our_own_words_in_a_failed_response_do_not_decide_its_kind(server):
    failed = {"instructions": "Mind the context window", "error": {"code": "server_error", "message": "Oops"}}
    assert first_wait(server.chat(Raw(sse({"type": "response.failed", "response": failed})), api="responses")) > 0


@pytest.fixture
def own_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        held.settimeout(10)
        yield held, f"http://127.0.0.1:{held.getsockname()[1]}/v1"


def test_a_refused_connection_has_no_row_and_is_worth_another_try(own_port):
    chat = Chat("m", base_url=own_port[1], retries=0)  # bound, but not listening
    with pytest.raises(ProviderError, match=r"(?s)Could not reach 127\.0\.0\.1.*server is running") as caught:
        chat.ask("Go")
    assert caught.value.retryable and chat.usage.empty


@pytest.mark.parametrize(
    ("api", "field", "words"),
    [
        ("chat", "stream_options", "Unknown field: stream_options"),
        ("responses", "include", "Encrypted content is not supported with this model."),
    ],
)
def test_an_optional_field_that_is_refused_is_dropped_for_every_row_and_run(server, api, field, words):
    import pandas as pd

    both = threading.Barrier(2, timeout=10)
    server.default = lambda request: (both.wait(), error(400, words))[1] if field in request.body else "Fine"
    chat = server.chat(api=api, retries=0)
    assert list(chat.map(pd.DataFrame({"n": [1, 2]}), "{{n}}").answer) == ["Fine", "Fine"]
    chat.ask("Go")
    assert [field in request.body for request in server.requests] == [True, True, False, False, False]


@pytest.mark.parametrize("how", ["interrupt", "cancel"])
def test_an_interrupted_request_closes_its_connection_and_is_counted(own_port, how):
    listener, url = own_port
    listener.listen()
    closed = threading.Event()

    def say_a_word_then_stall():
        with listener.accept()[0] as connection:
            connection.settimeout(10)
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + b"".join(render("Hi", "chat", True).chunks[:2]))
            while connection.recv(65536):
                pass
            closed.set()

    def stop(event):
        if isinstance(event, TextDelta) and how == "interrupt":
            raise KeyboardInterrupt
        if isinstance(event, TextDelta):
            asyncio.current_task().cancel()

    threading.Thread(target=say_a_word_then_stall, daemon=True).start()
    chat = Chat("m", base_url=url, on_event=stop)
    with pytest.raises(KeyboardInterrupt if how == "interrupt" else asyncio.CancelledError):
        chat.ask("Go") if how == "interrupt" else asyncio.run(chat.ask_async("Go"))
    assert closed.wait(10)
    assert list(chat.usage.finish_reason) == ["interrupted"]
