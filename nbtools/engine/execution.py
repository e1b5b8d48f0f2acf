"""Runs the calls that the gate allowed, and has their results reviewed."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from .._util.text import redact
from ..calls import Approve, Reject, ToolCall
from ..errors import ApprovalRequired
from ..events import CallDecided, CallFinished
from ..messages import Result
from ..tools.running.invoke import Outcome, finish, invoke
from ..tools.running.outcomes import result_of
from .call_state import UNREVIEWED, CallState, withheld
from .clearance import Clearance
from .context import Context
from .run import Run

MAX_THREADS = 32


class Execution:
    """For the calls of one reply. When it ends, no call is left running."""

    def __init__(self, context: Context, run: Run, clearance: Clearance) -> None:
        self._context, self._run = context, run
        self._clearance = clearance
        self._questions, self._recording = clearance.questions, clearance.recording

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        stopped = [call for call in self._run.latest_calls if call.status == "running"]
        for call in stopped:
            call.interrupt()
        for call in stopped:
            self._context.emit(CallFinished(call.record))

    @staticmethod
    def may_overlap(call: CallState) -> bool:
        """A `once` tool runs alone and here: its intent is written just before, and no engine may retry it."""
        return call.tool.parallel and not call.tool.once

    async def one_by_one(self, calls: Iterable[CallState]) -> None:
        """On the caller's thread, so that a tool can use a connection made in a cell."""
        for call in calls:
            if await self._clearance.allows(call):
                self._start(call)
                await self._deliver(call, self._invocation(call)())

    async def together(self, calls: Iterable[CallState]) -> None:
        """All are decided first, and then those that were allowed overlap."""
        allowed = []
        try:
            for call in calls:
                if await self._clearance.allows(call):
                    allowed.append(call)
        except ApprovalRequired:  # that decision may be hours away, and those before it are made
            await self._overlap(allowed)
            raise
        await self._overlap(allowed)

    async def _overlap(self, calls: Sequence[CallState]) -> None:
        driver, executor = self._context.driver, self._context.settings.executor
        pool = executor or ThreadPoolExecutor(MAX_THREADS, "nbtools-tool")
        futures: dict[CallState, Future[Outcome]] = {}
        try:
            for call in calls:
                self._start(call)
                futures[call] = self._submit(call, pool)
                futures[call].add_done_callback(driver.wake)
            if waiting := [call for call in calls if inspect.iscoroutinefunction(call.tool.function)]:
                await driver.resolve(_finish_all([(futures[call], call.as_call()) for call in waiting]))
            for call, future in futures.items():
                await driver.until(future.done)
                await self._deliver(call, _outcome(future))
        finally:
            for call, future in futures.items():
                self._salvage(call, future)
            if not executor:
                pool.shutdown(wait=False)

    async def finish_reviews(self) -> None:
        """Those that were waiting when the run stopped."""
        for call in self._run.latest_calls:
            if call.unreviewed:
                await self._conclude(call)

    def _start(self, call: CallState) -> None:
        self._questions.started(call)
        self._context.emit(CallDecided(call.record))
        call.start()

    def _invocation(self, call: CallState) -> Callable[[], Outcome]:
        listener = partial(self._context.ui.output, call.record)
        tool, secrets = call.tool, self._context.secrets
        return partial(
            invoke, tool.bind(call.values), _as_running(call), tool.review, listener, secrets, tool.runs_code
        )

    def _submit(self, call: CallState, pool: Executor) -> Future[Outcome]:
        try:
            if isinstance(pool, ThreadPoolExecutor):
                return pool.submit(contextvars.copy_context().run, self._invocation(call))
            from ..tools.running.remote import submit

            return submit(pool, call.tool.bind(call.values), call.as_call(), call.tool.review)
        except Exception as error:  # it cannot be pickled, or the executor is shut
            failed: Future[Outcome] = Future()
            failed.set_exception(error)
            return failed

    def _salvage(self, call: CallState, future: Future[Outcome]) -> None:
        """After a stop: keep an outcome that is already in, and put back a call that had not begun."""
        if call.status != "running":
            return
        own_threads = self._context.settings.executor is None  # elsewhere, a cancelled job may still have begun
        if future.cancel() and own_threads:
            call.put_back()
        elif future.done() and not future.cancelled() and not inspect.isawaitable((outcome := _outcome(future)).value):
            self._take(call, outcome)
            if not call.unreviewed:
                self._recording.write(call)

    async def _deliver(self, call: CallState, outcome: Outcome) -> None:
        if inspect.isawaitable(outcome.value):
            await self._context.driver.resolve(finish(outcome, _as_running(call)))
        self._take(call, outcome)
        await self._conclude(call)

    def _take(self, call: CallState, outcome: Outcome) -> None:
        call.accept_own_changes()
        returned = not outcome.error
        result = result_of(outcome, self._context.settings.max_result_chars, self._context.secrets)
        if not returned:  # nobody knows how far it got, so the journal keeps no result
            call.operation = None
        if call.tool.review:
            call.hold(outcome, result)
        else:
            call.finish(outcome, result)
        self._journal(call, UNREVIEWED if call.tool.review else result)

    async def _conclude(self, call: CallState) -> None:
        released_here = bool(call.unreviewed) and await self._review(call)
        self._recording.write(call, released_here)
        self._context.emit(CallFinished(call.record))
        await self._questions.after(call)

    def _journal(self, call: CallState, result: Result) -> None:
        if call.operation:
            self._context.journal.finish(call.operation, result)

    async def _review(self, call: CallState) -> bool:
        """Says whether someone released the result here and now."""
        assert call.unreviewed
        context, result = self._context, call.unreviewed[1]
        recorded = self._recording.find(call)
        entry = recorded.entry if recorded and recorded.has_review(call.arguments) else None
        if entry and entry.review == "withheld":
            call.withhold(entry.result)
            return False
        if entry and entry.review == "replaced":
            call.substitute(entry.result.text, entry.result)
            return False
        released_before = bool(entry and entry.result == call.noted(result))
        decision = Approve() if released_before else await self._questions.review(call)
        if isinstance(decision, Approve):
            call.release()
        elif isinstance(decision, Reject):
            result = withheld(redact(decision.reason, context.secrets))
            call.withhold(call.noted(result))
        else:
            result = context.render(decision.result)
            result = replace(result, text=f"[Note: a person edited this result]\n{result.text}")
            call.substitute(decision.result, call.noted(result))
        self._journal(call, result)
        return isinstance(decision, Approve) and not released_before


def _as_running(call: CallState) -> ToolCall:
    return call.as_call(operation_id=call.operation and call.operation.id)


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:  # not from the tool: its worker died, or its value cannot be pickled
        (outcome := Outcome()).fail(error)
        return outcome


async def _finish_all(started: Sequence[tuple[Future[Outcome], ToolCall]]) -> None:
    """Async tools overlap on the caller's event loop."""

    async def one(future: Future[Outcome], call: ToolCall) -> None:
        with suppress(Exception):  # reported with the call
            await finish(await asyncio.wrap_future(future), call)

    await asyncio.gather(*(one(*pair) for pair in started))
