"""`Chat.map`: a conversation for each row of a table, all on the caller's thread but for their requests."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from .._util.text import count, digest
from ..approval.bound_values import BoundValues
from ..errors import ApprovalRequired, NbtoolsError, ProviderError, SettingError, Stopped, StorageError
from ..events import Notice
from ..storage.replay import Occurrence
from ..usage import cell_names
from ..usage.rows import Total
from .answers import Output
from .checking import valid_calls
from .context import Context
from .conversation import Conversation
from .drivers import Blocking
from .layers import layered
from .loop import ask_model, converse
from .map_progress import MapProgress
from .map_table import Prompts, Row, result_frame
from .requests import check_tool_choice
from .run import Origin, Run, Task
from .session import new_run, register

_END_THE_JOB = (ApprovalRequired, Stopped, SettingError, StorageError)  # any other row would meet them too

unfinished: dict[str, list[Row]] = {}
"""The rows of each job that did not finish, for any chat in this process that runs the same job again."""


class MapJob:
    """One call of `map`. Making it checks the arguments, before anything is paid for."""

    def __init__(self, table: Any, prompt: str, output: Any, concurrency: int, dry_run: bool) -> None:
        self._prompts = Prompts(table, prompt)
        if not isinstance(concurrency, int) or not 1 <= concurrency <= 256:
            raise SettingError("concurrency must be a whole number from 1 to 256.")
        self._concurrency, self._dry_run = concurrency, dry_run
        self.output = None if output is None else Output(output)
        self._fields = self.output.fields if self.output else []
        if clash := {"cost", "error", *(["calls"] if dry_run else [])} & set(self._fields):
            raise SettingError(f"The result has its own {min(clash)} column. Rename that field of the output.")
        self._stop: BaseException | None = None
        self._interrupted = False

    def run(self, context: Context, driver: Blocking, origin: Origin) -> pd.DataFrame:
        self._context, self._origin = context, origin
        check_tool_choice(context, Run(Task(), origin, []))
        cell_names.remember(origin.notebook, origin.cell, self._prompts.text)
        earlier = unfinished.pop(self._key(), []) if unfinished else []
        self._rows = earlier or [Row() for _ in self._prompts.index]
        self._occurrences = list(self._number_equal_rows()) if context.replay else None
        context.concurrency = self._concurrency
        driver.on_interrupt = self._interrupt
        try:
            with context.ui:
                self._run_rows(driver)
                return self._finish()
        finally:
            if self._done < len(self._rows):
                unfinished[self._key()] = self._rows

    def _asked(self) -> str:
        context, setup = self._context, self._context.setup
        shape = (setup.tools, setup.system, setup.max_tokens, setup.reasoning_effort, setup.params)
        return digest(context.model.label, shape, context.settings.tool_choice, self._prompts.text)

    def _key(self) -> str:
        """All that shapes the answers. Limits, keys and a tool's source may be mended between tries."""
        bound = [BoundValues(tool.function).data_hash for tool in self._context.tools.values()]
        return digest(self._asked(), bound, self._dry_run, self._prompts.fingerprints)

    def _number_equal_rows(self) -> Iterator[Occurrence]:
        asked, seen = self._asked(), Counter[tuple[str, str]]()
        for label, fingerprint in zip(self._prompts.labels, self._prompts.fingerprints, strict=True):
            seen[label, fingerprint] += 1
            yield self._context.memory.occurrences.of_row(asked + fingerprint, (label, seen[label, fingerprint]))

    @property
    def _done(self) -> int:
        return sum(row.done for row in self._rows)

    def _run_rows(self, driver: Blocking) -> None:
        context = self._context
        if done := self._done:
            context.emit(Notice(f"Going on from the last try, which did {done:,} of {count(len(self._rows), 'row')}."))
        self._progress = MapProgress(len(self._rows), done, context.ui.progress_file)
        context.listeners.append(self._progress.handle)
        try:
            driver.run((self._row(position) for position in self._positions()), self._concurrency)
        except (Exception, KeyboardInterrupt) as error:
            self._stop = error
        finally:
            if failures := self._progress.close():
                context.emit(Notice(failures))

    def _positions(self) -> Iterator[int]:
        for position, row in enumerate(self._rows):
            if self._stop:
                return
            if not row.done:
                yield position

    def _halt(self, reason: BaseException) -> None:
        """Requests under way are paid for already, so they may end. Nothing new starts."""
        self._stop = self._stop or reason
        self._context.halted = True

    def _interrupt(self, interrupt: KeyboardInterrupt) -> None:
        if self._interrupted:
            raise interrupt
        self._interrupted = True
        self._halt(interrupt)
        self._progress.say("ending the requests under way; interrupt again to drop them", math.inf)

    def _finish(self) -> pd.DataFrame:
        why = f"Not finished. {_in_words(self._stop)}" if self._stop else ""
        result = result_frame(self._rows, self._prompts.index, self._fields, self._dry_run, why)
        left = len(self._rows) - self._done
        go_on = f"Run the same map again, in this kernel, to do only the other {left:,}."
        if self._stop:
            self._stop.partial = result  # type: ignore[attr-defined]
            if isinstance(self._stop, NbtoolsError) and not isinstance(self._stop, ProviderError):
                self._stop.args = (f"{_first_line(self._stop)}.",)
            self._stop.add_note(
                f"{self._done:,} of {count(len(self._rows), 'row')} are done. {go_on} "
                "The rows so far are in this error's .partial (in a notebook, sys.last_value.partial)."
            )
            raise self._stop
        if unanswered := int(result["error"].notna().sum()):
            again = f" Run the same map again to retry only the {left:,} that the provider failed." if left else ""
            self._context.emit(Notice(f"No answer for {count(unanswered, 'row')}: see the error column.{again}"))
        return result

    async def _row(self, position: int) -> None:
        row = self._rows[position]
        try:
            run = self._begin(position)
        except SettingError as error:
            row.done, row.error = True, _first_line(error)
            self._progress.row_ended(failed=True)
            return
        row.error = None
        try:
            await (self._propose if self._dry_run else self._answer)(row, Conversation([run], run), run)
            row.done = True
        except KeyboardInterrupt as interrupt:  # in a tool or an approver
            self._interrupt(interrupt)
        except NbtoolsError as error:
            self._fail(row, error)
        finally:
            self._end(row, run)
        if row.done or row.error:
            self._progress.row_ended(failed=row.error is not None)

    def _begin(self, position: int) -> Run:
        context, stopped = self._context, self._rows[position].stopped
        origin = replace(self._origin, row=self._prompts.labels[position])
        if stopped:
            run = stopped.fork(context.memory.ledger.new_run())
            run.origin, run.output, run.usage = origin, self.output, []
            context.memory.ledger.calls += run.calls
            return run
        run = new_run(*self._prompts.fill(position, context.secrets), Task(), origin, self.output)
        register(run, context)
        run.occurrence = self._occurrences[position] if self._occurrences else None
        return run

    async def _answer(self, row: Row, conversation: Conversation, run: Run) -> None:
        reply = await converse(self._context, conversation, run)
        row.answer = reply.value if self.output else reply.text
        row.error = _cut_short(reply.finish_reason)

    async def _propose(self, row: Row, conversation: Conversation, run: Run) -> None:
        """The first reply, with its calls checked and nothing run."""
        context = self._context
        message = await ask_model(layered(context, conversation, run), context, conversation, run)
        row.calls = [call.as_call() for call in valid_calls(context, conversation, run)]
        row.answer = (run.reply and run.reply.value) if self.output else message.text or None
        invalid = [f"{call.record.name}: {call.result.text}" for call in run.latest_calls if call.status == "invalid"]
        row.error = " ".join(invalid) or _cut_short(message.finish_reason)

    def _fail(self, row: Row, error: NbtoolsError) -> None:
        if isinstance(error, Stopped) and self._context.halted:
            return
        row.error = _in_words(error)
        if isinstance(error, _END_THE_JOB) or error.fatal:
            self._halt(error)
        else:
            row.done = not (isinstance(error, ProviderError) and error.retryable)

    def _end(self, row: Row, run: Run) -> None:
        cost = Total.of(run.usage).cost
        row.cost = None if cost is None or row.cost is None else row.cost + cost
        row.stopped = run.fork() if run.iteration and not row.done else None
        run.abandon()
        run.let_go()


def _cut_short(finish_reason: str) -> str | None:
    return None if finish_reason in ("stop", "tool_calls") else f"The answer ended by {finish_reason}."


def _first_line(error: BaseException) -> str:
    """Without the advice to resume, which is for `ask`."""
    return "You stopped the job" if isinstance(error, Stopped) else str(error).partition("\n")[0].rstrip(".")


def _in_words(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt | Stopped):
        return "Interrupted" if isinstance(error, KeyboardInterrupt) else "Stopped"
    return _first_line(error) if type(error) is NbtoolsError else f"{type(error).__name__}: {_first_line(error)}"
