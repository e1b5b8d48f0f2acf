"""What several test files need, other than the server in wire.py."""

import time

import httpx
from wire import Request, render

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
