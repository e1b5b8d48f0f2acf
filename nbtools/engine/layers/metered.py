"""The innermost layer: one attempt at the model, and its row of usage."""

import time
from collections import deque
from dataclasses import replace

from ..._util.threads import spawn
from ...events import Delta
from ...messages import Message
from ...providers.base import Progress, Request
from ...usage.rows import BROKEN, Tokens
from ..accounting import record_usage, usage_row
from ..context import Context
from ..response import Response
from ..run import Run

NOTHING_USED = Tokens(0, 0, 0, 0, 0)
LONGEST_REPLY = 128_000  # tokens
HIDDEN_RATE = 1000  # tokens a second; no model that hides its reasoning comes near it


class Metered:
    """The request blocks a thread of its own, so that the caller's stays free for events, clicks and Interrupt."""

    def __init__(self, context: Context, run: Run) -> None:
        self._context, self._run = context, run

    async def respond(self, request: Request) -> Response:
        context, driver = self._context, self._context.driver
        deltas: deque[Delta] = deque()

        def pass_on(delta: Delta) -> None:
            deltas.append(delta)
            driver.wake()

        watched = request.purpose == "reply" and (context.ui.wants_deltas or context.settings.on_event)
        progress = Progress(pass_on if watched else None)
        context.model.prepare()
        start = time.perf_counter()
        future = spawn(lambda: context.model.respond(request, progress))
        future.add_done_callback(driver.wake)
        message = Message("assistant", finish_reason="interrupted")
        try:
            while not future.done() or deltas:
                await driver.until(lambda: deltas or future.done())
                while deltas:
                    context.emit(deltas.popleft())
            message = Message("assistant", finish_reason="error") if future.exception() else future.result()
        finally:
            if not future.done():
                progress.abandoned = True
                progress.hang_up()
            if message.finish_reason == "interrupted" and request.purpose == "reply":
                self._run.interrupted_text = "".join(progress.text).encode(errors="replace").decode()
            tokens = _used(progress, message)
            if progress.sent or not future.done():
                self._count(request, message, tokens, progress, start)
        return Response(future.result(), tokens)

    def _count(self, request: Request, message: Message, tokens: Tokens, progress: Progress, start: float) -> None:
        first_token = progress.first_token if request.setup.stream else None
        row = usage_row(
            self._context,
            self._run,
            request,
            Response(message, tokens),
            latency_s=time.perf_counter() - start,
            first_token_s=first_token and first_token - start,
            most_output=_most_output(request, message, progress, start) if tokens.output is None else 0,
        )
        self._context.journal.add_usage(row)
        record_usage(self._context, self._run, request, row)


def _most_output(request: Request, message: Message, progress: Progress, start: float) -> int:
    """Each character that came may have been a token, and a reply that broke off may have had more that never came."""
    if message.finish_reason not in BROKEN:
        return progress.size
    now = time.perf_counter()
    if not request.setup.stream or now - start >= request.setup.timeout:  # the provider may have gone on to the end
        return request.setup.max_tokens or LONGEST_REPLY
    return progress.size + int(HIDDEN_RATE * ((progress.first_token or now) - start))


def _used(progress: Progress, message: Message) -> Tokens:
    if progress.refused:
        return NOTHING_USED
    tokens = progress.tokens()
    if message.finish_reason in BROKEN and (tokens.output or 0) < progress.size // 8:
        return replace(tokens, output=None, reasoning=None)  # that count came before the text did
    return tokens
