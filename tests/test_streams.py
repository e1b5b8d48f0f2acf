"""The readers under any chunking, an early end, garbage, and replies past the limits."""

import json
import subprocess
import sys
import zlib
from contextlib import suppress

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wire import Raw, Request, Say, calls, render, sse

from nbtools import Chat, ProviderError, Tool

texts = st.text(st.characters(codec="utf-8") | st.sampled_from('\r\n\u2028\ufeff"\\{}:я🙂'), max_size=20)
scalars = st.none() | st.booleans() | st.integers() | texts
arguments = st.dictionaries(st.sampled_from(["x", "y", "город"]), scalars | st.lists(scalars, max_size=2))
says = st.builds(Say, texts, st.lists(st.tuples(st.just("f"), arguments), max_size=3))


class Session:
    """A chat whose first reply is exactly these reads. Every request that it sends must be valid."""

    def __init__(self, api, chunks, status=200):
        self.ran, self.requests, self.first = [], [], httpx.Response(status, content=iter(chunks))
        definition = {"name": "f", "parameters": {"type": "object", "additionalProperties": True}}
        f = Tool.from_schema(definition, lambda **given: self.ran.append(given), approve="auto")
        self.chat = Chat("m", base_url="http://model.invalid", api=api, tools=[f], retries=0, journal=False)
        self.chat.http_client = httpx.Client(transport=httpx.MockTransport(self._answer))

    def _answer(self, sent):
        json.loads(sent.content, parse_constant=pytest.fail)
        self.requests.append(request := Request(sent.url.path, {}, sent.content))
        if len(self.requests) == 1:
            return self.first
        return httpx.Response(200, content=body("Done.", request.api, False))


def body(say, api, stream):
    return b"".join(render(say, api, stream).chunks)


@given(say=says, data=st.data(), ending=st.sampled_from([b"\n", b"\r\n", b"\r"]), mark=st.sampled_from(["", "\ufeff"]))
def test_any_chunking_gives_the_same_message_as_the_whole_reply(api, say, data, ending, mark):
    streamed = mark.encode() + body(say, api, True).replace(b"\n", ending)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(streamed)) | st.integers(0, 12), max_size=60)))
    chunks = [streamed[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    outcomes = []
    for session in (Session(api, chunks), Session(api, [body(say, api, False)])):
        tokens = session.chat.ask("Go").usage[0].tokens
        message = session.chat.messages[1]
        assert (message.text, session.ran) == (say.text, [given for _, given in say.calls])
        outcomes.append((tokens, message.finish_reason, session.requests[-1].turns))
    assert outcomes[0] == outcomes[1]


@pytest.mark.slow
def test_a_reply_that_ends_at_any_byte_runs_all_of_its_calls_or_none(api, stream):
    wanted = [{"x": "я", "y": 12}, {}]
    data = body(calls(("f", wanted[0]), ("f", "")), api, stream)
    session, outcomes = Session(api, []), []
    for end in range(len(data) + 1):
        session.ran.clear()
        session.requests.clear()
        session.chat.reset()
        session.first = httpx.Response(200, content=data[:end])
        try:
            session.chat.ask("Go")
        except ProviderError as error:
            assert (session.ran, error.retryable) == ([], True), data[:end]
        else:
            assert session.ran == wanted, data[:end]
        outcomes.append(bool(session.ran))
    assert outcomes[-1] and not any(outcomes[: data.rindex(b"_1")])  # up to the second call's id


# fmt: off
FIELDS = st.sampled_from([
    "type", "id", "index", "name", "text", "content", "error", "message", "usage", "cost", "delta", "status", "summary",
    "reasoning", "reasoning_details", "thinking", "signature", "refusal", "arguments", "input", "extra_content",
    "tool_calls", "function", "data", "is_byok", "cost_details", "upstream_inference_cost", "encrypted_content",
])
WORDS = st.sampled_from(["", "text", "thinking", "tool_use", "reasoning", "function_call", "error", "\ud83d", "\0"])
# fmt: on
junk = st.recursive(
    scalars | WORDS | st.floats() | st.just(10**400),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=5,
)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def check_whole(session):
    with suppress(ProviderError):
        session.chat.ask("Go")
    assert session.chat.ask("Again").text == "Done."
    assert not session.requests[-1].fault
    session.chat.save("chat.json")
    assert len(Chat.load("chat.json").messages) == len(session.chat.messages)
    session.chat.api = "messages" if session.chat.api == "chat" else "chat"
    assert session.chat.ask("Elsewhere").text == "Done."
    assert not session.requests[-1].fault


@settings(max_examples=100)
@pytest.mark.slow
@given(data=st.data())
def test_a_mutated_reply_raises_only_our_own_error_and_leaves_the_chat_whole(api, stream, data):
    chunks = render(Say("Hi", [("f", {"x": 1})]), api, stream).chunks
    events = [json.loads(chunk.removeprefix(b"data: ")) for chunk in chunks if b"[DONE]" not in chunk]
    for _ in range(data.draw(st.integers(1, 3))):
        places = list(containers(events))[1:]
        place = places[data.draw(st.integers(0, len(places) - 1))]
        if isinstance(place, list):
            place.append(data.draw(junk))
        elif (name := data.draw(st.sampled_from([*place, "type"]) | FIELDS)) in place and data.draw(st.booleans()):
            del place[name]
        else:
            place[name] = data.draw(junk)
    check_whole(Session(api, sse(*map(json.dumps, events)) if stream else [json.dumps(events[0]).encode()]))


@given(
    chunks=st.lists(
        st.binary(max_size=20)
        | st.sampled_from([b"data: ", b"event: error\n", b"\n\n", b"[DONE]", b"<html>", b"[" * 5000, b'{"a":' * 5000])
        | junk.map(lambda value: json.dumps(value).encode())
    ),
    status=st.sampled_from([200, 200, 302, 400, 500]),
)
def test_garbage_raises_only_our_own_error_and_leaves_the_chat_whole(api, chunks, status):
    check_whole(Session(api, chunks, status))


@pytest.mark.parametrize("value", ["NaN", "[" * 500 + "]" * 500], ids=["NaN", "deep"])
def test_a_reply_that_could_not_be_sent_back_is_refused(value):
    data = f'{{"content": [{{"type": "text", "text": "Hi", "extra": {value}}}]}}'
    with pytest.raises(ProviderError, match="nested too deeply, or holds a number that is not finite"):
        Session("messages", [data.encode()]).chat.ask("Go")


def test_a_character_split_between_deltas_is_joined():
    halves = [json.dumps({"choices": [{"delta": {"content": half}}]}) for half in ("\ud83d", "\ude42")]
    assert Session("chat", sse(*halves, "[DONE]")).chat.ask("Go").text == "🙂"


def test_a_stream_in_another_format_is_not_taken_for_an_empty_answer(api):
    other = "responses" if api == "chat" else "chat"
    with pytest.raises(ProviderError):
        Session(api, [body("Hello", other, True), *sse("[DONE]")]).chat.ask("Go")


def test_a_responses_call_that_never_finishes_is_not_dropped_in_silence():
    chunks = [*render(calls(("f", {})), "responses", True).chunks[:2], *render(Say(), "responses", True).chunks[-1:]]
    with pytest.raises(ProviderError, match="never finished"):
        Session("responses", chunks).chat.ask("Go")


@pytest.mark.parametrize(
    ("value", "said"),
    [('"' + "a" * 4_000_000 + '"', "limit of 4,000,000 characters"), ("[" * 65 + "]" * 65, "limit of 64 levels")],
    ids=["long", "deep"],
)
def test_arguments_past_a_limit_do_not_run_or_go_back(api, value, said):
    reply = json.loads(body(calls(("f", {})), api, False).replace(b'"{}"', b"{}").replace(b"{}", b'{"x": "@"}'))
    session = Session(api, [json.dumps(reply).replace('"@"', value).encode()])
    session.chat.ask("Go")
    assert not session.ran
    assert said in session.requests[-1].results[0]
    assert len(session.requests[-1].raw) < 2000


def packed(chunks):
    packer = zlib.compressobj(wbits=31)
    return [b"".join(map(packer.compress, chunks)) + packer.flush()]


def test_a_gzip_reply_is_read(server, stream):
    reply = Raw(packed(render("Hello", "chat", stream).chunks), headers={"content-encoding": "gzip"})
    assert server.chat(reply).ask("Go").text == "Hello"
    assert server.last.headers["accept-encoding"] == "gzip"


CAPPED = """
import resource, sys
from nbtools import Chat, ProviderError

resource.setrlimit(resource.RLIMIT_AS, (800_000_000, 800_000_000))
for _ in range(int(sys.argv[2])):
    try:
        Chat("m", base_url=sys.argv[1], journal=False).ask("Go")
    except ProviderError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on address space needs Linux")
@pytest.mark.slow
def test_a_reply_past_a_limit_is_refused_under_a_cap_on_memory(server):
    megabyte = b"a" * 1_000_000
    gigabyte = [megabyte] * 1000
    packer = zlib.compressobj(wbits=31)  # after a full flush, each block of the same input is the same
    start, block = (packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH) for part in (b'{"a":"', megabyte))
    bomb = [start + block * 1000]
    event, twice = "32,000,000 characters an event", {"content-encoding": "gzip, gzip"}
    cases = [
        (Raw([b"data: ", *gigabyte]), event),
        (Raw([b'{"a":"', *gigabyte]), event),
        (Raw([b" " * 1_000_000] * 1000), event),
        (Raw(gigabyte, status=500), event),
        (Raw(bomb, headers={"content-encoding": "gzip"}), event),
        (Raw(packed(bomb), headers=twice), "only gzip"),
        (Raw(sse({"choices": [{"delta": {"content": megabyte.decode()}}]}) * 1000), "16,000,000 characters"),
        (Raw(sse({"padding": megabyte.decode()}) * 1000), "256,000,000 a stream"),
        (Raw(sse({"choices": [{"delta": {"tool_calls": [{"index": i} for i in range(10_001)]}}]})), "10,000 calls"),
    ]
    server.queue(*[reply for reply, _ in cases])
    command = [sys.executable, "-c", CAPPED, server.url, str(len(cases))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert [said for (_, said), line in zip(cases, done.stdout.splitlines(), strict=True) if said not in line] == []
