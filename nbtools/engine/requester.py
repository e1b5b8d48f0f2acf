"""Gets the model's next message: from the replay file, or within the budget and with retries. Counts each attempt."""

import random
import time
from collections import deque
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from .._util.text import Json, digest, dumps, shorten
from ..errors import ProviderError, StorageError
from ..events import Delta, Notice, Retrying, UsageCounted
from ..messages import Message, estimate_tokens
from ..providers.base import Progress, Request, Setup
from ..providers.formats.choices import for_iteration
from ..providers.selection import select
from ..providers.transport import Transport
from ..storage.replay import RecordedReply
from ..usage.budget import Budget
from ..usage.ledger import Weights, weigh
from ..usage.rows import Tokens, Usage
from . import answers as output
from .context import Context
from .run import Run

if TYPE_CHECKING:
    pass

MAX_WAIT = 120  # seconds; a longer Retry-After is left to the person


class Requester:
    def __init__(self, context: Context, transport: Transport, definitions: list[Json]) -> None:
        self.context, self._transport = context, transport
        settings = self._settings = context.settings
        self._model = select(
            settings.model,
            base_url=settings.base_url,
            api=settings.api,
            api_key=settings.api_key,
            headers=settings.headers,
            http_client=settings.http_client,
            transport=transport,
        )
        self._tariff = replace(self._model.tariff, prices=settings.prices)
        params = settings.params or {}
        self._setup = Setup(
            definitions,
            settings.system,
            settings.max_tokens,
            settings.reasoning_effort,
            params,
            settings.stream,
            settings.cache,
            settings.timeout,
        )
        limit, measured = settings.max_cost, context.ledger.measured
        self._budget = None if limit is None else Budget(limit, self._tariff, self._model.name, measured)
        self._fixed = [((d["name"], "definition"), estimate_tokens(dumps(d))) for d in definitions]
        self._fixed.append((("", "system"), estimate_tokens(settings.system or "")))
        by_name = {definition["name"]: definition for definition in definitions}
        self._asked = context.replay and digest(self._model.name, settings.system, by_name, settings.max_tokens, params)
        if context.replay is None:
            self._model.prepare()  # a missing key is said before the run begins
        self._not_before = 0.0  # shared by the rows of a `map`, so that a rate limit slows them all
        self._told_live = not (context.replay and context.replay.replies)

    async def next(self, run: Run) -> Message:
        choice = for_iteration(run.tool_choice, run.iteration)
        if run.output and choice == "none":  # no tool may run, but the answer is itself a call
            choice = output.NAME
        weights, replay = weigh(self._fixed, run.messages), self.context.replay
        if replay is None:
            run.request, run.replayed = "", False
            return (await self._live(run, choice, weights))[0]
        request = digest(self._asked, choice, [message.digest for message in run.messages])
        if recorded := replay.replies.get(request):
            message = replace(recorded.message, run=run.number)
            self._count(run, weights, recorded.tokens, message, time.perf_counter(), None)
        else:
            self._go_live(run)
            replay.check_writable()
            message, tokens = await self._live(run, choice, weights)
            prompt = shorten(run.messages[-1].text, 200)
            entry = RecordedReply("reply", request, prompt, replace(message, run=0), tokens)
            replay.record(entry, self.context.secrets)
        run.request, run.replayed = request, bool(recorded)
        return message

    def _go_live(self, run: Run) -> None:
        assert self.context.replay
        why = "a tool's result differs from the recording" if run.replayed else "this request is not in the recording"
        if self._settings.strict_replay:
            raise StorageError(f"{self.context.replay.path}: {why}, and strict_replay forbids going live.")
        if not self._told_live:
            self._told_live = True
            self.context.emit(Notice(f"Going live: {why} ({self.context.replay.path.name})."))

    async def _live(self, run: Run, choice: str | Json, weights: Weights) -> tuple[Message, Tokens]:
        failures, resume_at = 0, 0.0
        while True:
            while time.monotonic() < max(resume_at, self._not_before):
                await self.context.runner.pause()
            try:
                with self._budget.holding(sum(weights.values())) if self._budget else nullcontext():
                    return await self._attempt(run, choice, weights)
            except ProviderError as raised:
                error = raised
            if error.mended:
                continue
            wait = 0.5 * 2 ** min(failures, 6) * random.uniform(0.75, 1.25)
            wait = wait if error.retry_after is None else error.retry_after
            if wait > MAX_WAIT:
                error.hint = f"The provider asks for a wait of {wait:,.0f} s. After that, resume."
            if not error.retryable or failures >= self._settings.retries or wait > MAX_WAIT:
                raise error
            failures, resume_at = failures + 1, time.monotonic() + wait
            if error.status == 429:
                self._not_before = max(self._not_before, resume_at)
            self.context.emit(Retrying(shorten(str(error).partition("\n")[0], 200), wait))

    async def _attempt(self, run: Run, choice: str | Json, weights: Weights) -> tuple[Message, Tokens]:
        """The request blocks a thread of its own, so this one stays free for events, clicks and Interrupt."""
        context, settings = self.context, self._settings
        self._model.prepare()
        deltas: deque[Delta] = deque()

        def pass_on(delta: Delta) -> None:
            deltas.append(delta)
            context.runner.wake()

        reader = Progress(pass_on if context.ui.wants_deltas or settings.on_event else None)
        start, message = time.perf_counter(), None
        future = context.runner.spawn(lambda: self._model.respond(Request(self._setup, run.messages, choice), reader))
        try:
            while not future.done() or deltas:
                await context.runner.pause()
                while deltas:
                    context.emit(deltas.popleft())
            message = replace(future.result(), run=run.number)
        finally:
            if not future.done():
                reader.abandoned = True
                reader.hang_up()
            tokens = reader.tokens()
            # A failed attempt gets a row if it may have been charged for.
            if message or tokens != Tokens() or reader.first_token:
                ending = "error" if future.done() and not reader.abandoned and future.exception() else "interrupted"
                self._count(run, weights, tokens, message or Message("assistant", finish_reason=ending), start, reader)
        return message, tokens

    def _count(
        self, run: Run, weights: Weights, tokens: Tokens, message: Message, start: float, reader: Progress | None
    ) -> None:
        """With no `reader`, the reply was replayed."""
        context, latency = self.context, time.perf_counter() - start
        row = Usage(
            run=run.number,
            iteration=run.iteration + 1,
            started=datetime.now(UTC) - timedelta(seconds=latency),
            provider=self._model.provider,
            model=self._model.name,
            tokens=tokens,
            tariff=self._tariff if reader else replace(self._tariff, basis="replayed"),
            latency_s=latency,
            first_token_s=reader.first_token - start
            if reader and reader.first_token and self._settings.stream
            else None,
            tool_calls=len(message.calls),
            finish_reason=message.finish_reason,
        )
        run.usage.append(row)
        context.ledger.usage.append(row)
        context.ledger.share_out(tokens.input or 0, weights)
        if reader:
            context.journal.add_usage(row)
            if self._budget:
                self._budget.charge(sum(weights.values()), row, reader.size // 4)
        context.emit(UsageCounted(row))
