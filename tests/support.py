"""What several test files need, other than the server in wire.py."""

import math
import threading
import time

import httpx
from wire import Request, Say, render

from nbtools import Chat, approve_all
from nbtools.testing import ScriptedModel


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def run_calls(tools, *calls, approver=approve_all, **settings):
    """The records of these calls, which a scripted model makes in one reply."""
    return Chat(ScriptedModel(calls, "Done"), tools=tools, approver=approver, **settings).ask("Go").calls


class Mock:
    """Stands in for any host, with no network. Gives its replies in turn (text or Say), then "Done."."""

    def __init__(self, *replies):
        self.replies, self.sent = list(replies), []
        self.client = httpx.Client(transport=httpx.MockTransport(self._answer))

    def chat(self, model, **settings):
        return Chat(model, http_client=self.client, **settings)

    def ask(self, model, **settings):
        self.chat(model, **settings).ask("Hello")
        return self.sent[-1]

    def _answer(self, sent):
        request = Request(str(sent.url), dict(sent.headers), sent.content)
        self.sent.append(request)
        reply = self.replies.pop(0) if self.replies else "Done."
        raw = render(reply, request.api, request.body.get("stream"))
        return httpx.Response(200, headers=raw.headers, content=b"".join(raw.chunks))


def output_limit(request):
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    return next((request.body[name] for name in names if name in request.body), math.inf)


class Bill:
    """A model that obeys a request's output limit, and keeps the true bill. `length` is how much it would write."""

    OVERHEAD = 30  # tokens in each request that no client can see

    def __init__(self, prices, length=None):
        self.prices, self.length, self.total, self.requests = prices, length, 0, 0
        self.input_error = (self.OVERHEAD + 10) * prices.input / 1e6  # for a short first request
        self._lock = threading.Lock()

    def __call__(self, request):
        return self.charge(request, self.length(request))

    def input(self, request):
        return self.OVERHEAD + sum(len(str(content)) for *_, content in request.turns) // 4

    def charge(self, request, wanted, calls=()):
        written = min(wanted, output_limit(request))
        with self._lock:
            self.total += self.prices.charge(self.input(request), 0, 0, written)
            self.requests += 1
        return Say("word " * min(written, 5), list(calls), self.input(request), output=written, cut=written < wanted)
