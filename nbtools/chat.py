"""The `Chat` that users hold: a conversation, its settings, and the wiring for each run."""

from __future__ import annotations

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from ._util.interrupts import interrupts_held
from ._util.text import Json, count
from .engine import answers as typed
from .engine.context import Context
from .engine.drivers import Awaiting, Blocking, Poll, Runner
from .engine.loop import converse
from .engine.requester import Requester
from .engine.run import Reply, Run
from .errors import SettingError
from .events import RunStarted
from .messages import Message
from .providers.presets import PRESETS
from .providers.transport import Transport
from .settings import FilePath, Settings, by_name
from .storage import saved
from .storage.journal import Journal, locate
from .storage.replay import Replay
from .tools.invoke import outside_any_call
from .tools.results import attach
from .ui.base import UI
from .ui.terminal import Terminal
from .usage.ledger import Ledger
from .usage.rows import Total

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

R = TypeVar("R", bound=Runner)
INTERRUPTED = "KeyboardInterrupt: To carry on, use %chat resume, or chat.resume()."


def find_ui(transcript: bool) -> UI:
    """Widgets in a kernel, text in a terminal, or nobody."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if getattr(shell, "kernel", None):
        from .notebook.views.choose import in_kernel

        return in_kernel(shell, transcript)
    person = bool(sys.stdin and not sys.stdin.closed and sys.stdin.isatty())
    asked_for = os.environ.get("NBTOOLS_UI", "").strip().lower() == "text"
    return Terminal(person, transcript) if person or shell or asked_for else UI()


def _new_id() -> str:
    return uuid.uuid4().hex[:8]


def _path(path: FilePath) -> Path:
    return Path(os.path.expanduser(os.fspath(path).strip()))


@dataclass(eq=False, repr=False)
class Chat(Settings):
    """A conversation with a model that may call tools. Every setting is an attribute that can be changed.

    chat = Chat("openai/gpt-4.1-mini", tools=[get_weather])
    reply = chat.ask("Is it warm in Paris?")
    """

    def __post_init__(self) -> None:
        self._messages: list[Message] = []
        self._ledger, self._transport, self._busy = Ledger(), Transport(), threading.Lock()
        self._keys: set[str] = set()
        self._run: Run | None = None
        self._replay: Replay | None = None
        self._home, self._id = Path.cwd(), _new_id()
        if self.model is not None:
            _ = self.endpoint  # a mistake in it shows now

    def ask(
        self,
        prompt: str,
        *attachments: Any,
        output: Any = None,
        tools: Any = None,
        tool_choice: str | Json | None = None,
    ) -> Reply:
        """Run the model and its tools until it answers.

        Attachments are tables, figures, images and image paths. `output` is a type for `reply.value`.
        `tools` and `tool_choice` stand in for the chat's own, for this run.
        """
        return self._blocking(self._prepare(prompt, attachments, output, tools, tool_choice))

    async def ask_async(
        self,
        prompt: str,
        *attachments: Any,
        output: Any = None,
        tools: Any = None,
        tool_choice: str | Json | None = None,
    ) -> Reply:
        """`ask`, leaving the event loop free while it waits for the model or the person."""
        return await self._awaiting(self._prepare(prompt, attachments, output, tools, tool_choice))

    def resume(self) -> Reply:
        """Carry on a run that stopped, with a fresh allowance. Its pending calls are taken up first."""
        return self._blocking(self._unfinished())

    async def resume_async(self) -> Reply:
        return await self._awaiting(self._unfinished())

    def map(self, frame: pd.DataFrame, prompt: str, *, output: Any = None, concurrency: int = 8) -> pd.DataFrame:
        """A fresh conversation for each row. `{{column}}` in the prompt is that row's value.

        Returns a frame on the same index, with `answer` (or the fields of `output`), `cost` and `error`.
        """
        from .engine.mapping import Job

        job = Job(frame, prompt, output, concurrency)
        pattern = Run(0, [], self.tool_choice, output=job.output)
        with interrupts_held(), self._open(pattern, Blocking, transcript=False) as (context, requester, runner):
            return job.run(context, requester, runner)

    def _prepare(self, prompt: str, attachments: tuple[Any, ...], output: Any, tools: Any, choice: Any) -> Run:
        if not isinstance(prompt, str):
            raise SettingError(f"The prompt must be text. Attach a {type(prompt).__name__} after it.")
        parts = [attach(item, self.max_result_chars) for item in attachments]
        run = Run(0, [], choice or self.tool_choice, tools, None if output is None else typed.Output(output))
        run.begin("\n\n".join([prompt, *(p.text for p in parts if p.text)]), [i for p in parts for i in p.images])
        return run

    def _unfinished(self) -> Run:
        if self._run is None or self._run.reply:
            raise SettingError("There is no stopped run to resume.")
        return self._run

    def _blocking(self, run: Run) -> Reply:
        with interrupts_held(), self._open(run, Blocking) as (context, requester, runner):
            return runner.run([self._converse(context, requester, run)])[0]

    async def _awaiting(self, run: Run) -> Reply:
        with self._open(run, Awaiting) as (context, requester, runner):
            return await runner.run(self._converse(context, requester, run))

    async def _converse(self, context: Context, requester: Requester, run: Run) -> Reply:
        if run is not self._run:  # only now, when nothing can refuse it, does a new run touch the conversation
            self._drop_run()
            run.join(self._messages, self._ledger.new_run())
            self._run = run
        earlier = {message.run for message in self._messages} - {run.number}
        context.emit(RunStarted(self.endpoint.label, len(earlier), tuple(run.usage)))
        return await converse(context, requester, run)

    @contextmanager
    def _open(
        self, run: Run, make_runner: Callable[[Poll], R], transcript: bool = True
    ) -> Iterator[tuple[Context, Requester, R]]:
        with self._alone(), outside_any_call():
            self.tools = self.tools  # wraps any plain function that was appended
            tools = by_name(self.tools if run.tools is None else run.tools)
            tools = {name: held for name, held in tools.items() if run.only is None or name in run.only}
            offered = by_name([*tools.values(), *([run.output.tool] if run.output else [])])
            run.check(offered)
            if self.executor:
                from .tools.remote import check_tools

                check_tools(self.executor, tools.values())
            ui, journal = find_ui(transcript), self._journal()
            runner, secrets = make_runner(ui.poll), self._secrets()
            ui.secrets = secrets
            context = Context(self._aside(), tools, runner, ui, self._ledger, journal, self._replay_file(), secrets)
            requester = Requester(context, self._transport, [tool.definition for tool in offered.values()])
            try:
                with ui:
                    yield context, requester, runner
            except KeyboardInterrupt as interrupt:  # IPython shows this in place of a page of our frames
                vars(interrupt)["_render_traceback_"] = lambda: [INTERRUPTED]
                raise
            finally:
                journal.flush()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise SettingError("This chat is in the middle of a run. Wait for it, or use another Chat.")
        try:
            yield
        finally:
            self._busy.release()

    def _journal(self) -> Journal:
        return Journal(locate(self.journal, self._home), self._id)

    def _secrets(self) -> list[str]:
        """Those of earlier endpoints too, which may still be in a prompt or a result."""
        self._keys.update(self.endpoint.secrets(shortest=12) if self.model else ())
        return sorted(self._keys, key=len, reverse=True)

    def _replay_file(self) -> Replay | None:
        if self.replay is None:
            return None
        path = self._home / _path(self.replay)
        if self._replay is None or self._replay.path != path or self._replay.stale:
            self._replay = Replay(path)
        return self._replay

    @property
    def messages(self) -> list[Message]:
        return list(self._messages)

    def undo(self) -> None:
        """Drop the last run from the conversation. Its cost stays counted, and what its tools did stays done."""
        with self._alone():
            if not self._messages:
                raise SettingError("There is no run to undo.")
            last = self._messages[-1].run
            self._drop_run()
            self._messages[:] = [message for message in self._messages if message.run != last]

    def reset(self) -> None:
        """Start a new conversation. Settings, tools, usage and calls stay."""
        with self._alone():
            self._drop_run()
            self._messages.clear()

    def _drop_run(self) -> None:
        if self._run and not self._run.reply:
            self._run.abandon()
        self._run = None

    def _aside(self) -> Self:
        """An empty conversation that shares these settings, and adds to this usage."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _messages=[], _run=None)
        return other

    def save(self, path: FilePath) -> None:
        """Write the conversation, usage and calls to a JSON file. It holds no key and no endpoint."""
        model = self.model if isinstance(self.model, str) and self.base_url is None else None
        unfinished = bool(self._run and not self._run.reply)
        if self._run:
            self._run.sync()  # an approver or a tool may save in the middle of a reply's calls
        ledger = self._ledger
        state = saved.Saved(model, self.system, unfinished, self.messages, ledger.usage, ledger.calls, ledger.shares)
        saved.write(_path(path), state, self._secrets())

    @classmethod
    def load(cls, path: FilePath, model: Any = None, **settings: Any) -> Self:
        """A saved chat. Give its tools, and any key or `base_url`, again. `resume()` asks about pending calls."""
        chat = cls(model, **settings)
        chat._restore(path)
        return chat

    def _restore(self, path: FilePath) -> None:
        state = saved.read(_path(path))
        provider, _, name = (state.model or "").partition("/")
        # A file may not choose where a key that was given here is sent.
        given = self.model or self.base_url or self.api_key or self.headers or self.http_client
        with self._alone():
            if not given and provider.strip().lower() in PRESETS and name.strip():
                self.model = state.model
            self.system = state.system if self.system is None else self.system
            self._messages, self._ledger = state.messages, state.ledger()
            self._run = Run.restored(state.messages, self._ledger) if state.unfinished and state.messages else None
            self._id = _new_id()  # run numbers start again from the file's, and must not meet in the journal

    @property
    def usage(self) -> pd.DataFrame:
        """One row for each iteration, with its tokens and cost."""
        return self.usage_by(None)

    def usage_by(self, by: str | None, *, all: bool = False) -> pd.DataFrame:
        """Usage summed by "run" or "model", or estimated by "tool". With `all`, every chat's, from the journal."""
        from .usage import tables

        if by == "tool" and all:
            raise SettingError("The journal holds no tool sizes, so usage by tool is for this chat alone.")
        if by == "tool":
            return tables.by_tool(self._ledger)
        rows = self._journal().usage() if all else []
        frame = tables.usage_frame([row for _, row in rows] if all else self._ledger.usage)
        if all:
            frame["chat"] = tables.column([chat for chat, _ in rows], "string")
        return frame if by is None else tables.grouped(frame, by)

    def plot_usage(self, *, all: bool = False) -> Figure:
        """Tokens by iteration, stacked as cached, fresh and output, with the cost so far."""
        from .usage.plot import plot

        return plot([row for _, row in self._journal().usage()] if all else self._ledger.usage)

    @property
    def total(self) -> Total:
        """The sum of `usage`, which says what it leaves out."""
        return Total.of(self._ledger.usage)

    @property
    def calls(self) -> pd.DataFrame:
        """One row for each tool call, with its decision and result."""
        from .usage.tables import calls_frame

        return calls_frame(self._ledger.calls)

    def __repr__(self) -> str:
        try:
            model = self.endpoint.label
        except SettingError:
            model = "no usable model" if self.model else "no model"
        sizes = f"{count(len(self.tools), 'tool')}, {count(len(self._messages), 'message')}"
        return f"<Chat {model}, {sizes}, {self.total}{', can resume' * bool(self._run and not self._run.reply)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Chat holds a key, so it cannot be pickled or copied. Use chat.save().")
