"""The innermost layer: one attempt at the model, and its row of usage."""

import time
from collections import deque
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ..._util.threads import spawn
from ...events import Delta, UsageCounted
from ...messages import Message
from ...providers.base import Progress, Request
from ...usage.attribution import weigh
from ...usage.rows import Tokens, Usage
from ..context import Context
from ..run import Run
from .base import Response

NOTHING_USED = Tokens(0, 0, 0, 0, 0)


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
            return Response(future.result(), progress.tokens())
        finally:
            if not future.done():
                progress.abandoned = True
                progress.hang_up()
            if message.finish_reason == "interrupted" and request.purpose == "reply":
                self._run.interrupted_text = "".join(progress.text).encode(errors="replace").decode()
            if progress.sent or not future.done():
                self._count(request, message, progress, start)

    def _count(self, request: Request, message: Message, progress: Progress, start: float) -> None:
        tokens = NOTHING_USED if progress.refused else progress.tokens()
        broken = message.finish_reason in ("error", "interrupted")
        if broken and (tokens.output or 0) < progress.size // 8:  # that count came before the text did
            tokens = replace(tokens, output=None, reasoning=None)
        streamed = request.setup.stream and progress.first_token
        row = usage_row(self._context, self._run, request, message, tokens, time.perf_counter() - start)
        row = replace(row, first_token_s=streamed - start if streamed else None, streamed_chars=progress.size)
        self._context.journal.add_usage(row)
        count(self._context, self._run, request, row)


def usage_row(context: Context, run: Run, request: Request, message: Message, tokens: Tokens, seconds: float) -> Usage:
    summarised = request.purpose == "summary" and message.finish_reason not in ("error", "interrupted")
    return Usage(
        run=run.number,
        iteration=run.iteration + 1,
        started=datetime.now(UTC) - timedelta(seconds=seconds),
        provider=context.model.provider,
        model=context.model.name,
        tokens=tokens,
        tariff=context.tariff,
        latency_s=seconds,
        first_token_s=None,
        tool_calls=len(message.calls),
        finish_reason="summary" if summarised else message.finish_reason,
        notebook=run.origin.notebook,
        cell=run.origin.cell,
        row=run.origin.row,
        weights=weigh(request.setup.weights, request.messages, message),
    )


def count(context: Context, run: Run, request: Request, row: Usage) -> None:
    run.usage.append(row)
    context.memory.ledger.usage.append(row)
    if row.tokens.input and request.purpose == "reply":
        run.gauge = run.gauge.after(request.size, row.tokens.input)
    context.emit(UsageCounted(row, context.window))
