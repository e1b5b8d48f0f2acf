"""Runs calls that the gate allowed, and turns their outcomes into results."""

import asyncio
import contextvars
import inspect
from collections.abc import Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from ..calls import Approve, Reject
from ..events import CallDecided, CallFinished
from ..messages import Result
from ..tools.invoke import Outcome, finish, invoke
from ..tools.outcomes import result_of
from ..tools.results import render
from .approval import Gate
from .context import Step

MAX_THREADS = 32
INTERRUPTED = Result("Interrupted: the tool was stopped while it ran, and may have partly acted.", is_error=True)
UNREVIEWED = Result("Withheld: the tool ran, but its result was not released.")


class Execution:
    def __init__(self, gate: Gate) -> None:
        self.gate, self.context = gate, gate.context

    async def alone(self, step: Step) -> None:
        """On the caller's thread, so that the tool can use a connection made in a cell."""
        self._start(step)
        call = step.call(operation_id=step.operation and step.operation.id)
        outcome = invoke(step.tool.bind(step.values), call, step.tool.review)
        if inspect.isawaitable(outcome.value):
            await self.context.runner.resolve(finish(outcome, call))
        await self._deliver(step, outcome)

    async def together(self, steps: Sequence[Step]) -> None:
        runner, executor = self.context.runner, self.context.settings.executor
        pool = executor or ThreadPoolExecutor(MAX_THREADS, "nbtools-tool")
        try:
            for step in steps:
                self._start(step)
                step.future = self._submit(step, pool)
                step.future.add_done_callback(runner.wake)
            if any(inspect.iscoroutinefunction(step.tool.function) for step in steps):
                await runner.resolve(_finish_all(steps))
            for step in steps:
                assert step.future
                await runner.until(step.future.done)
                if inspect.isawaitable((outcome := _outcome(step.future)).value):
                    await runner.resolve(finish(outcome, step.call()))
                await self._deliver(step, outcome)
        finally:
            for step in steps:
                self._salvage(step)
            if not executor:
                pool.shutdown(wait=False)

    def _submit(self, step: Step, pool: Executor) -> Future[Outcome]:
        function, call = step.tool.bind(step.values), step.call()
        try:
            if isinstance(pool, ThreadPoolExecutor):
                return pool.submit(contextvars.copy_context().run, invoke, function, call, step.tool.review)
            from ..tools.remote import submit

            return submit(pool, function, call)
        except Exception as error:  # it cannot be pickled, or the executor is shut
            failed: Future[Outcome] = Future()
            failed.set_exception(error)
            return failed

    def _salvage(self, step: Step) -> None:
        """After an interrupt: keep a result that is already in, and put back a call that had not begun."""
        if step.record.status != "running" or step.future is None:
            return
        own_threads = self.context.settings.executor is None  # elsewhere, a cancelled job may still have begun
        if step.future.cancel() and own_threads:
            step.record.status, step.record.sent = "pending", None
        elif step.future.done() and not step.future.cancelled() and not step.tool.review:
            outcome = _outcome(step.future)
            if not inspect.isawaitable(outcome.value):
                self._keep(
                    step, outcome, result_of(outcome, self.context.settings.max_result_chars, self.context.secrets)
                )

    def _start(self, step: Step) -> None:
        self.context.emit(CallDecided(step.record))
        step.record.sent, step.record.status = (step.noted(INTERRUPTED), "running")  # true until the tool returns

    async def _deliver(self, step: Step, outcome: Outcome) -> None:
        succeeded = not outcome.error
        result = result_of(outcome, self.context.settings.max_result_chars, self.context.secrets)
        step.record.duration_s = outcome.duration_s
        reviewed = False
        if step.tool.review:
            self._store(step, succeeded, UNREVIEWED)
            step.record.status, step.record.sent = "withheld", step.noted(UNREVIEWED)
            result, reviewed = await self._review(step, outcome, result)
        else:
            self._keep(step, outcome, result)
        step.failed = not succeeded
        self._store(step, succeeded, result)
        self.gate.recording.write(step, reviewed)
        self.context.emit(CallFinished(step.record))

    def _store(self, step: Step, succeeded: bool, result: Result) -> None:
        if step.operation and succeeded:  # after an exception, nobody knows how far it got
            self.context.journal.finish(step.operation, result)

    def _keep(self, step: Step, outcome: Outcome, result: Result) -> None:
        record = step.record
        record.result, record.duration_s = result.text if outcome.error else outcome.value, outcome.duration_s
        record.printed, record.traceback = outcome.printed, outcome.traceback
        record.sent, record.status = step.noted(result), "error" if result.is_error else "ok"

    async def _review(self, step: Step, outcome: Outcome, result: Result) -> tuple[Result, bool]:
        """What may leave, and whether it was released here and now. Nothing else of the outcome is kept."""
        record, recorded = step.record, self.gate.recording.review(step)
        if recorded and (recorded.review == "replaced" or recorded.review == "withheld"):
            step.review = record.status = recorded.review
            record.sent, record.result = recorded.result, recorded.result.text
            return recorded.result, False
        known = bool(recorded and recorded.result == step.noted(result))
        shown = outcome.printed + outcome.traceback
        decision = Approve() if known else await self.gate.asker.review(step, result, shown)
        if isinstance(decision, Approve):
            step.review = "approved"
            self._keep(step, outcome, result)
            return result, not known
        if isinstance(decision, Reject):
            reason = f" Reason: {decision.reason}" if decision.reason else ""
            result = Result(f"Withheld: the tool ran, but a person did not release its result.{reason}")
            record.result = result.text
        else:
            result = render(decision.result, self.context.settings.max_result_chars)
            result = replace(result, text=f"[Note: a person edited this result]\n{result.text}")
            record.result, record.status = decision.result, "replaced"
        step.review, record.sent = "withheld" if isinstance(decision, Reject) else "replaced", step.noted(result)
        return result, False


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:  # not from the tool: its worker died, or its value cannot be pickled
        (outcome := Outcome()).fail(error)
        return outcome


async def _finish_all(steps: Sequence[Step]) -> None:
    """Async tools overlap on the caller's event loop."""

    async def one(step: Step) -> None:
        assert step.future
        with suppress(Exception):  # reported with the call
            await finish(await asyncio.wrap_future(step.future), step.call())

    await asyncio.gather(*(one(step) for step in steps if inspect.iscoroutinefunction(step.tool.function)))
