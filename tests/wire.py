"""A real HTTP server on loopback that answers in any of the three formats, and checks what it is asked."""

import hashlib
import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

APIS = ("chat", "messages", "responses")
KEY = "sk-test-0123456789abcdef"


@dataclass
class Say:
    """A reply, written in whichever format is asked for. A call is (name, arguments as a dict or raw text)."""

    text: str = ""
    calls: list = field(default_factory=list)
    input: int | None = 100  # None leaves usage out
    cached: int = 0
    output: int = 10
    cut: bool = False  # by the token limit
    usage: dict = field(default_factory=dict)  # more fields for the usage object
    thinking: str = ""
    signature: str = "signed"  # of that thinking


def calls(*pairs, **options):
    return Say(calls=list(pairs), **options)


@dataclass
class Raw:
    """Exact bytes. Among `chunks`, a function is called (to wait, say), and RESET drops the connection."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


RESET = object()


def sse(*events):
    return [f"data: {e if isinstance(e, str) else json.dumps(e, ensure_ascii=False)}\n\n".encode() for e in events]


def whole(body):
    """A reply that is not streamed."""
    return Raw([json.dumps(body).encode()], headers={"content-type": "application/json"})


def error(status, message, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw([body], status, {"content-type": "application/json", **headers})


def _pieces(text):
    return [text[i : i + 7] for i in range(0, len(text), 7)]


def _chat(say, calls):
    finish = "length" if say.cut else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": say.input, "completion_tokens": say.output} | say.usage
    usage = {} if say.input is None else {"usage": usage | {"prompt_tokens_details": {"cached_tokens": say.cached}}}
    wired = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls]
    message = {"role": "assistant", "content": say.text or None} | ({"tool_calls": wired} if wired else {})
    thought = {"reasoning_content": say.thinking} if say.thinking else {}
    message |= thought
    deltas = [{"role": "assistant", **thought}, *({"content": piece} for piece in _pieces(say.text))]
    for index, (id_, name, arguments) in enumerate(calls):
        deltas.append({"tool_calls": [{"index": index, "id": id_, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in _pieces(arguments)]
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], **usage}, "[DONE]"]
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], **usage}, events


def _loads(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}


def _messages(say, calls):
    stop = "max_tokens" if say.cut else "tool_use" if calls else "end_turn"
    start = end = {}
    if say.input is not None:
        start = {"input_tokens": say.input - say.cached, "cache_read_input_tokens": say.cached} | say.usage
        end = {"output_tokens": say.output}
    parts = []
    if say.thinking:
        block = {"type": "thinking", "thinking": "", "signature": say.signature}
        parts.append((block, "thinking_delta", "thinking", say.thinking))
    if say.text:
        parts.append(({"type": "text", "text": ""}, "text_delta", "text", say.text))
    for id_, name, arguments in calls:
        block = {"type": "tool_use", "id": id_, "name": name, "input": {}}
        parts.append((block, "input_json_delta", "partial_json", arguments))
    events, content = [{"type": "message_start", "message": {"usage": start}}], []
    for index, (block, kind, name, text) in enumerate(parts):
        content.append(block | ({"input": _loads(text)} if name == "partial_json" else {name: text}))
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for piece in _pieces(text):
            events.append({"type": "content_block_delta", "index": index, "delta": {"type": kind, name: piece}})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": end}, {"type": "message_stop"}]
    return {"type": "message", "content": content, "stop_reason": stop, "usage": start | end}, events


def _responses(say, calls):
    items = []
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": say.signature})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "status": "completed", "role": "assistant", "content": content})
    items += [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in calls]
    events = [{"type": "response.created", "response": {}}]
    for index, item in enumerate(items):
        kind, text = ("function_call_arguments", item["arguments"]) if "name" in item else ("output_text", say.text)
        if item["type"] == "reasoning":
            kind, text = "reasoning_summary_text", say.thinking
        events.append({"type": "response.output_item.added", "output_index": index, "item": item})
        events += [{"type": f"response.{kind}.delta", "output_index": index, "delta": p} for p in _pieces(text)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": say.input, "output_tokens": say.output} | say.usage
    usage = None if say.input is None else usage | {"input_tokens_details": {"cached_tokens": say.cached}}
    reply = {"status": "incomplete" if say.cut else "completed", "output": items, "usage": usage}
    return reply, [*events, {"type": f"response.{reply['status']}", "response": reply}]


def render(say, api, stream, turn=0):
    say = Say(say) if isinstance(say, str) else say
    texts = [(n, a if isinstance(a, str) else json.dumps(a, ensure_ascii=False)) for n, a in say.calls]
    numbered = [(f"call_{turn}_{index}", *call) for index, call in enumerate(texts)]
    body, events = {"chat": _chat, "messages": _messages, "responses": _responses}[api](say, numbered)
    return Raw(sse(*events)) if stream else whole(body)


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes

    def __post_init__(self):
        self.body = json.loads(self.raw)
        self.api = next((api for api in APIS[1:] if self.path.split("?")[0].endswith(api)), "chat")

    @property
    def turns(self):
        """The conversation in any format, as ("call", id, arguments), ("result", id, content) and (role, "", text)."""
        found = []
        for item in self.body.get("messages") or self.body["input"]:
            content = item.get("content")
            if item.get("role") == "tool":
                found.append(("result", item["tool_call_id"], content))
            elif item.get("type") == "function_call":
                found.append(("call", item["call_id"], json.loads(item["arguments"])))
            elif item.get("type") == "function_call_output":
                found.append(("result", item["call_id"], item["output"]))
            elif "role" in item:
                for block in [{"type": "text", "text": content}] if isinstance(content, str) else content or ():
                    if block["type"] == "tool_use":
                        found.append(("call", block["id"], block["input"]))
                    elif block["type"] == "tool_result":
                        found.append(("result", block["tool_use_id"], block["content"]))
                    elif "text" in block:
                        found.append((item["role"], "", block["text"]))
                for call in item.get("tool_calls", ()):
                    found.append(("call", call["id"], json.loads(call["function"]["arguments"])))
        return found

    @property
    def results(self):
        return [content for kind, _, content in self.turns if kind == "result"]

    @property
    def prompts(self):
        return [text for kind, _, text in self.turns if kind == "user"]

    @property
    def fault(self):
        """What a provider would refuse: each call needs one result, in order, before anything else is said."""
        for message in self.body["messages"] if self.api == "messages" else ():
            for block in message["content"]:
                if block.get("is_error") and not isinstance(block["content"], str):
                    return "all content must be type `text` if `is_error` is true"
        waiting = []
        for kind, id_, _ in self.turns:
            if kind == "call" and (not id_ or id_ in waiting):
                return f"a call's id is empty or used twice: {id_!r}"
            if kind == "call":
                waiting.append(id_)
            elif kind == "result" and waiting[:1] != [id_]:
                return f"result {id_} is out of order"
            elif kind == "result":
                waiting.pop(0)
            elif waiting and kind != "assistant":
                break
        return waiting and f"no result for {waiting}"


def _signature(body, messages):
    """A hash of all that Claude binds a thinking block to. Only the cache's markers may move."""

    def unmarked(blocks):
        if not isinstance(blocks, list):
            return blocks
        return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]

    said = [(message["role"], unmarked(message["content"])) for message in messages]
    return hashlib.sha256(
        json.dumps([unmarked(body.get("system")), unmarked(body.get("tools")), said]).encode()
    ).hexdigest()


def thinking_blocks(request):
    """The thinking in a Messages request, as (the index of its message, the block)."""
    messages = enumerate(request.body["messages"])
    return [(i, block) for i, message in messages for block in message["content"] if block["type"] == "thinking"]


def stale_thinking(request):
    """Claude's refusal of the first thinking block whose prefix has changed. Claude itself is a little more lenient."""
    for index, block in thinking_blocks(request):
        if block["signature"] != _signature(request.body, request.body["messages"][:index]):
            return (
                f"messages.{index}.content.0: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation."
            )
    return None


class Server:
    """Gives its queued replies in turn (text, Say, Raw, or a function of the Request), and then `default`.

    With `binds_thinking` set, every reply begins with thinking, and a Messages request with stale thinking is a fault.
    """

    binds_thinking = False

    def __init__(self):
        self.replies, self.requests, self.faults = [], [], []
        self.default, self.connections = "Done.", 0
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def queue(self, *replies):
        self.replies += replies

    @property
    def last(self):
        return self.requests[-1]

    def chat(self, *replies, model="test-model", **settings):
        from nbtools import Chat

        self.queue(*replies)
        return Chat(model, **{"base_url": self.url, "api_key": KEY} | settings)

    def answer(self, request):
        self.requests.append(request)
        bound = self.binds_thinking and request.api == "messages"
        if fault := request.fault or (bound and stale_thinking(request)):
            self.faults.append(fault)
            return error(400, fault)
        reply = self.replies.pop(0) if self.replies else self.default
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        if self.binds_thinking:
            reply = Say(reply) if isinstance(reply, str) else reply
            signature = _signature(request.body, request.body["messages"]) if bound else reply.signature
            reply = replace(reply, thinking=reply.thinking or "Let me think.", signature=signature)
        return render(reply, request.api, request.body.get("stream"), len(self.requests))

    def close(self):
        self._http.shutdown()
        self._http.server_close()


class Direct:
    """A model at the server, asked through `Model.respond` with no chat round it. Mended requests are sent again."""

    def __init__(self, server, name="test-model", api="chat", **setup):
        from nbtools.providers.base import Setup
        from nbtools.providers.endpoint import resolve
        from nbtools.providers.http_model import HttpModel
        from nbtools.providers.transport import Transport

        self.model = HttpModel(resolve(name, server.url, api, KEY), Transport())
        self.setup = Setup(**setup)

    def respond(self, messages="Go", **options):
        from nbtools import ProviderError
        from nbtools.messages import Message
        from nbtools.providers import base

        messages = [Message("user", messages)] if isinstance(messages, str) else messages
        for _ in range(30):
            try:
                return self.model.respond(base.Request(self.setup, messages, **options), base.Progress())
            except ProviderError as error:
                if not error.mended:
                    raise
        raise AssertionError("the mending goes round for ever")


class _Http(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner.connections += 1
        try:
            super().handle()
        except ConnectionError:
            return

    def do_POST(self):
        raw = self.rfile.read(size := int(self.headers["content-length"]))
        if len(raw) < size:
            raise ConnectionError("the client hung up")
        reply = self.server.owner.answer(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, raw))
        self.send_response(reply.status)
        for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.chunks:
            if chunk is RESET:
                self.close_connection = True
                return
            if callable(chunk):
                chunk()
            elif chunk:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass
