"""Each request goes on from the history of the last one, and is still what a fresh start would write."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wire import APIS, Direct, Raw, error

from nbtools.messages import Media, Message, Proposal, Result
from nbtools.providers.base import Request, Setup
from nbtools.providers.endpoint import resolve
from nbtools.providers.formats import format_of
from nbtools.providers.formats.writer import Writer
from nbtools.providers.rules import Rules

CALL = Proposal("id", "f", "{}")
STRICT = Rules(binds_thinking=True, user_after_tool=False, user_after_user=False)


def writer(api="messages"):
    return format_of(api).writer(resolve("m", "http://127.0.0.1/v1", api), STRICT, Setup())


@given(st.lists(st.sampled_from(["user", "stop", "pause", "empty", "call", "rewind", "edit"]), max_size=12))
def test_a_history_that_grows_or_changes_is_written_as_if_anew(steps):
    kept, messages = writer(), [Message("user", "Go")]
    for number, step in enumerate(steps):
        written = kept.write(Request(kept.setup, messages))
        fresh = writer().write(Request(kept.setup, messages))
        assert (written.body, written.history.digest()) == (fresh.body, fresh.history.digest())
        assert written.history.replies == sum(message.role == "assistant" for message in messages)
        blocks = [{"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "text", "text": "Hi"}]
        if step == "rewind":
            messages = messages[: len(messages) // 2 + 1]
        elif step == "edit":
            messages[0] = Message("user", f"Go {number}")
        elif step == "user":
            messages.append(Message("user", "More"))
        elif step == "call":
            messages += [Message("assistant", calls=(CALL,)), Message("tool", calls=(CALL,), results=(Result("1"),))]
        elif step == "empty":
            messages.append(Message("assistant"))
        else:
            messages.append(kept.accept(Message("assistant", "Hi", finish_reason=step, native=blocks), written))


@pytest.mark.parametrize("api", APIS)
def test_a_request_looks_only_at_its_new_messages(api, monkeypatch):
    kept = writer(api)
    messages = [Message(role, "Hi") for role in ["user", "assistant"] * 100 + ["user"]]
    kept.write(Request(kept.setup, messages[:-2]))
    seen, encoded = [], Writer._encoded
    monkeypatch.setattr(Writer, "_encoded", lambda *given: seen.append(given[2]) or encoded(*given))
    kept.write(Request(kept.setup, messages))
    assert seen == [199, 200]


@pytest.mark.parametrize("api", APIS)
def test_an_error_result_with_a_picture_is_accepted(server, api):
    failed = Result("Error: no such button", (Media("image/png", "AAAA"),), is_error=True)
    step = [Message("assistant", calls=(CALL,)), Message("tool", calls=(CALL,), results=(failed,))]
    assert Direct(server, api=api).respond([Message("user", "Go"), *step]).text == "Done."
    assert b"no such button" in server.last.raw and b"AAAA" in server.last.raw


def test_a_refused_limit_is_lowered_wherever_the_provider_puts_its_reason(server):
    inner = {"message": "Param Incorrect", "param": "max_tokens is too large: 32000. It supports at most 16384."}
    server.queue(Raw([json.dumps({"error": inner}).encode()], 400, {}))
    server.queue(error(400, "payload validation: max_completion_tokens is limited to 8192 for qwen3-coder-30b"))
    Direct(server, api="messages").respond()
    assert [request.body["max_tokens"] for request in server.requests] == [32_000, 16_384, 8192]
