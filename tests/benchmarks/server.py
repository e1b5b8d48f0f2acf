"""A scripted server that streams in all three formats. Stdlib only; binds 127.0.0.1.

Usage: python server.py [lifetime_seconds]   (prints its port, exits by itself)

The model name is "<scenario>-<n>"; the reply is picked by the number of tool
results in the request, so the server keeps no conversation state.

    loop-N  N sequential tool calls, then text
    text-N  N text deltas
    prose-N N deltas of Markdown, with no two paragraphs alike
    args-N  one tool call whose arguments arrive in N 20-byte fragments
    par-N   N calls to `nap` in one reply, then text

GET /stats returns and resets the counters.
"""

import functools
import json
import re
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FRAGMENT = 20
MARK = "RESULT:"  # starts every tool result, so the server can see it come back
MODEL = re.compile(rb'"model": ?"((?:loop|text|prose|args|par)-\d{1,6})"')
stats = Counter()


def script(model):
    """Return (tool rounds, final text deltas); a round is a list of (name, arguments)."""
    kind, n = model.split("-")
    n = int(n)
    done = ["All", " done", "."]
    if kind == "loop":
        return [[(f"tool_{i % 10}", {"query": f"item {i}", "limit": i})] for i in range(n)], done
    if kind == "text":
        return [], [f"w{i % 100:02d}," for i in range(n)]
    if kind == "prose":
        return [], [
            ["Some ", "**bold** ", "words, ", "`code` ", f"{i}.\n\n" if i % 50 == 4 else "more. "][i % 5]
            for i in range(n)
        ]
    if kind == "args":
        text = "".join(f"row {i:06d} of data. " for i in range(n))
        return [[("save", {"text": text[: n * FRAGMENT - len('{"text": ""}')]})]], done
    return [[("nap", {"n": i}) for i in range(n)]], done


def chat_events(model, calls, text):
    base = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1700000000, "model": model}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in text)]
    for index, (id_, name, pieces) in enumerate(calls):
        first = {"id": id_, "type": "function", "function": {"name": name, "arguments": ""}}
        parts = [first, *({"function": {"arguments": piece}} for piece in pieces)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    for delta, finish in [*((delta, None) for delta in deltas), ({}, "tool_calls" if calls else "stop")]:
        yield {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    yield {**base, "choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}


def messages_events(model, calls, text):
    yield {"type": "message_start", "message": {"model": model, "usage": {"input_tokens": 10}}}
    blocks = [({"type": "tool_use", "id": id_, "name": name, "input": {}}, pieces) for id_, name, pieces in calls]
    kind, field = ("input_json_delta", "partial_json") if calls else ("text_delta", "text")
    for index, (block, pieces) in enumerate(blocks or [({"type": "text", "text": ""}, text)]):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for piece in pieces:
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def responses_events(model, calls, text):
    yield {"type": "response.created", "response": {"model": model}}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "".join(text)}]}
    items = [({"type": "function_call", "call_id": i, "name": n, "arguments": "".join(p)}, p) for i, n, p in calls]
    kind = "function_call_arguments" if calls else "output_text"
    for index, (item, pieces) in enumerate(items := items or [(said, text)]):
        place = {"output_index": index, "item_id": f"item_{index}", "sequence_number": 1}
        yield {"type": "response.output_item.added", **place, "item": {"type": item["type"], "name": item.get("name")}}
        yield from ({"type": f"response.{kind}.delta", **place, "delta": piece} for piece in pieces)
        yield {"type": "response.output_item.done", **place, "item": item}
    output, usage = [item for item, _ in items], {"input_tokens": 10, "output_tokens": 5}
    yield {"type": "response.completed", "response": {"status": "completed", "output": output, "usage": usage}}


FORMATS = {"completions": chat_events, "messages": messages_events, "responses": responses_events}


def render(api, model, calls, text):
    """One whole HTTP response, with one transfer chunk for each event."""
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {json.dumps(event, separators=(',', ':'))}\n\n"
        for event in FORMATS[api](model, calls, text)
    ]
    chunks = [line.encode() for line in lines] + [b"data: [DONE]\n\n"] * (api == "completions")
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n\r\n"


@functools.cache
def replies(api, model):
    """Map the number of tool results received so far to the next response."""
    rounds, text = script(model)
    out, seen = {}, 0
    for calls in rounds:
        raws = [(f"call_{seen + i}", name, json.dumps(args)) for i, (name, args) in enumerate(calls)]
        cut = [(id_, name, [raw[j : j + FRAGMENT] for j in range(0, len(raw), FRAGMENT)]) for id_, name, raw in raws]
        out[seen] = render(api, model, cut, [])
        seen += len(calls)
    out[seen] = render(api, model, [], text)
    return out


@functools.cache
def unstreamed(model):
    """For clients that do not stream a batch."""
    *_, last = chat_events(model, [], [])
    message = {"role": "assistant", "content": "".join(script(model)[1])}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    body = json.dumps(last | {"object": "chat.completion", "choices": choices}).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    counted = False

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        model = MODEL.search(body)
        reply = model and replies(self.path.rpartition("/")[2], model[1].decode()).get(body.count(MARK.encode()))
        if reply and not re.search(rb'"stream": ?true', body):
            reply = model[1].startswith(b"text") and unstreamed(model[1].decode())
        if not reply:
            self.send_error(400, "off script")
            return
        stats.update(requests=1, connections=int(not self.counted), bytes=len(body))
        self.counted = True
        self.wfile.write(reply)

    def do_GET(self):
        if self.path.startswith("/prepare/"):  # render outside anybody's timed region
            for api in FORMATS:
                replies(api, self.path.removeprefix("/prepare/"))
        body = json.dumps(stats).encode()
        stats.clear()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    timer = threading.Timer(float(sys.argv[1]) if len(sys.argv) > 1 else 1800, server.shutdown)
    timer.daemon = True
    timer.start()
    print(server.server_port, flush=True)
    server.serve_forever()
