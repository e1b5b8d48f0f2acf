"""The `Chat` that users hold: its settings, its conversation, and a thin front on the engine."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from ._util.interrupts import interrupts_held
from ._util.paths import FilePath, expand
from ._util.text import Json, count, redact
from .approval.grants import Grants
from .calls import Decision
from .engine import resuming, saving, session
from .engine.answers import Output
from .engine.context import Context, Memory
from .engine.conversation import Conversation
from .engine.drivers import Awaiting, Blocking, Driver, Poll
from .engine.host import find_host
from .engine.run import Reply, Run, Task
from .errors import SettingError
from .messages import Message
from .providers.base import Model
from .providers.presets import PRESETS
from .providers.selection import select
from .settings import Settings
from .storage import saved
from .storage.journal import Journal, locate
from .storage.replay import open_replay
from .tools.results.render import attach
from .usage.ledger import Ledger
from .usage.rows import Total, Usage

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from .providers.transport import Transport

D = TypeVar("D", bound=Driver)
Since = str | date | timedelta | None


@dataclass(eq=False, repr=False)
class Chat(Settings):
    """A conversation with a model that may call tools.

        chat = Chat("local", tools=[get_weather])
        reply = chat.ask("Is it warm in Paris?")

    Each setting is also an attribute that can be changed, and is checked when it is set.

    Args:
        model: "local", "provider/name", or a ScriptedModel. With `base_url`, the name as that server knows it.
        base_url: Any endpoint, in place of a provider's. Changing it, or the provider, drops `api_key` and `headers`.
        api: The wire format: "chat", "messages" or "responses". By default, the provider's own.
        api_key: By default, the provider's environment variable.
        tools: The functions, Tools and MCP servers that the model may call.
        system: The system prompt.
        tool_choice: "auto", "none", "required" or a tool's name. Forcing holds until the call has come.
        stream: Whether replies arrive piece by piece.
        max_iterations: The most replies from the model, each time that a run is started or resumed.
        max_cost: A ceiling on what one run, or one whole `map`, may spend.
        max_tokens: The longest reply.
        reasoning_effort: "off", "low", "medium" or "high". By default, the model's own.
        max_result_chars: A longer result is cut for the model.
        context_tokens: The size of the model's window, where nbtools cannot know it.
        approver: A function from a ToolCall to Approve, Reject or Respond, which answers in the person's place.
        reviewer: The same for the results of `review` tools. It gets the call and the Result.
        on_event: A function that gets each event of `nbtools.events`.
        prices: Your own Prices, in place of the reported or listed ones.
        cache: Whether to set cache breakpoints, where the provider needs them.
        retries: How often a failed request is sent again.
        timeout: The longest silence from the provider, in seconds.
        journal: A path moves the journal of spending and of `once` tools, and False turns it off.
        replay: A file that records replies and decisions, and gives them back for nothing.
        trust_replay: Accept that file's approvals even if they were given on another machine.
        strict_replay: Raise an error in place of sending a request that the file lacks.
        executor: Where `parallel` tools run. By default, on threads.
        params: More fields for the request's body, such as {"temperature": 0}.
        headers: More HTTP headers.
        http_client: Your own httpx.Client, for `ask_async` too.
    """

    def __post_init__(self) -> None:
        self._conversation = Conversation()
        self._memory = Memory()
        self._busy = threading.Lock()
        self._home = Path.cwd()
        if self.model is not None:
            self._select(self)  # a mistake in it shows now

    # Asking.

    def ask(
        self,
        prompt: str,
        *attachments: Any,
        output: Any = None,
        tools: Any = None,
        tool_choice: str | Json | None = None,
    ) -> Reply:
        """Run the model and its tools until it answers.

        Attachments are tables, figures, pictures, PDFs and their paths. `output` is a type for `reply.value`.
        `tools` and `tool_choice` stand in for the chat's own, for this run.
        """
        return self.submit(prompt, *attachments, task=Task(output, tools, tool_choice=tool_choice))

    async def ask_async(
        self,
        prompt: str,
        *attachments: Any,
        output: Any = None,
        tools: Any = None,
        tool_choice: str | Json | None = None,
    ) -> Reply:
        """`ask`, leaving the event loop free while it waits for the model or the person."""
        return await self._awaiting(self._run_for(prompt, attachments, Task(output, tools, tool_choice=tool_choice)))

    def submit(self, prompt: str, *attachments: Any, task: Task, after: Sequence[int] | None = None) -> Reply:
        """`ask` for front ends such as the magics. The run follows the runs numbered in `after`, and the rest leave."""
        return self._blocking(self._run_for(prompt, attachments, task), after)

    def resume(self, *, decisions: Mapping[str, Decision] | None = None, output: Any = None) -> Reply:
        """Carry on a run that stopped, with a fresh allowance. Its pending calls are taken up first.

        `decisions` answers calls that wait, by their ids. `output` is the answer's type, which a saved chat lacks.
        """
        return self._blocking(self._stopped(decisions, output))

    async def resume_async(self, *, decisions: Mapping[str, Decision] | None = None, output: Any = None) -> Reply:
        """`resume`, leaving the event loop free."""
        return await self._awaiting(self._stopped(decisions, output))

    def map(
        self, frame: Any, prompt: str, *, output: Any = None, concurrency: int = 8, dry_run: bool = False
    ) -> pd.DataFrame:
        """A fresh conversation for each row of a table. `{{column}}` in the prompt is that row's value.

        Returns a frame on the same index, with `answer` (or the fields of `output`), `cost` and `error`. If the job
        is stopped, running it again does only the rest. With `dry_run`, each row gets one reply and nothing runs:
        the column `calls` holds what the model would call.
        """
        from .engine.mapping import MapJob

        job = MapJob(frame, prompt, output, concurrency, dry_run)
        with interrupts_held(), self._open(Task(), job.output, Blocking, transcript=False) as (context, driver):
            return job.run(context, driver, find_host().origin())

    def _run_for(self, prompt: str, attachments: Sequence[Any], task: Task) -> Run:
        if not isinstance(prompt, str):
            raise SettingError(f"The prompt must be text. Attach a {type(prompt).__name__} after it.")
        parts = [attach(item, self.max_result_chars, self._secrets()) for item in attachments]
        text = "\n\n".join([prompt, *(part.text for part in parts if part.text)])
        output = None if task.output is None else Output(task.output)
        run = session.new_run(text, [i for part in parts for i in part.images], task, find_host().origin(), output)
        return self._conversation.unseen_twin(run) or run

    def _stopped(self, decisions: Mapping[str, Decision] | None, output: Any) -> Run:
        if (run := self._conversation.stopped) is None:
            raise SettingError("There is no stopped run to resume.")
        with self._alone():
            resuming.reopen(run, self, decisions or {}, output)
        return run

    def _blocking(self, run: Run, after: Sequence[int] | None = None) -> Reply:
        with interrupts_held(), self._open(run.task, run.output, Blocking) as (context, driver):
            return driver.run([session.carry_on(context, self._conversation, run, after)])[0]

    async def _awaiting(self, run: Run) -> Reply:
        with self._open(run.task, run.output, Awaiting) as (context, driver):
            return await driver.run(session.carry_on(context, self._conversation, run, None))

    @contextmanager
    def _open(
        self, task: Task, output: Output | None, make_driver: Callable[[Poll], D], transcript: bool = True
    ) -> Iterator[tuple[Context, D]]:
        with self._alone():
            self.tools = self.tools  # wraps any plain function that was appended
            settings = self.changed(**task.settings)
            with session.opened(
                settings,
                model=self._select(settings),
                memory=self._memory,
                journal=self._journal(),
                replay=None if settings.replay is None else open_replay(self._home / expand(settings.replay)),
                task=task,
                output=output,
                make_driver=make_driver,
                transcript=transcript,
            ) as opened:
                yield opened

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise SettingError("This chat is in the middle of a run. Wait for it, or use another Chat.")
        try:
            yield
        finally:
            self._busy.release()

    @property
    def selected_model(self) -> Model:
        """The model that the settings name. Its `label` is provider/name."""
        return self._select(self)

    def _select(self, settings: Settings) -> Model:
        names = ("base_url", "api", "api_key", "headers", "http_client", "context_tokens")
        return select(settings.model, transport=self._transport, **{name: getattr(settings, name) for name in names})

    @cached_property
    def _transport(self) -> Transport:
        from .providers.transport import Transport  # httpx would be a quarter of `import nbtools`

        return Transport()

    def _journal(self) -> Journal:
        return Journal(locate(self.journal, self._home), self._memory.ledger.id)

    def _secrets(self) -> list[str]:
        return self._memory.learn_secrets(self.selected_model if self.model else None, self.tools)

    @property
    def grants(self) -> Grants:
        """The tools that a person has always allowed here: `tool in chat.grants`, `chat.grants.revoke(name)`."""
        return self._memory.grants

    def hide(self, text: str) -> str:
        """The text, with each key that this chat or its tools were given replaced by [hidden]."""
        return redact(text, self._secrets())

    # The conversation.

    @property
    def conversation(self) -> Conversation:
        """The history by run. Its `sent()` is the messages as the model will get them."""
        return self._conversation

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, even where a shorter one is sent."""
        return self._conversation.messages

    def undo(self) -> None:
        """Drop the last run, and bring back any that it replaced. Its cost and its tools' effects stay."""
        with self._alone():
            self._conversation.undo()

    def reset(self) -> None:
        """Start a new conversation. Settings, tools, usage and calls stay."""
        with self._alone():
            self._conversation.clear()

    def compact(self) -> None:
        """Have the model summarise all but the last step, and from now on send that. `messages` keeps everything."""
        with interrupts_held(), self._open(Task(), None, Blocking, transcript=False) as (context, driver):
            driver.run([session.compact(context, self._conversation)])

    def fork(self, **changes: Any) -> Self:
        """A copy of the conversation and the settings, with these changes, that goes its own way.

        Its usage starts at nothing, and Always allow does not pass to it.
        """
        other = self._like(changes)
        other._conversation = self._conversation.fork()
        pending = other._conversation.stopped.calls if other._conversation.stopped else []
        ledger = Ledger(self._memory.ledger.runs, calls=list(pending))
        other._memory = Memory(ledger, windows=self._memory.windows, secrets=set(self._memory.secrets))
        return other

    def side(self) -> Self:
        """An empty conversation beside this one, with a copy of its settings. Its usage and calls are counted here."""
        other = self._like({})
        other._memory, other._busy = self._memory, self._busy
        return other

    def _like(self, changes: Mapping[str, Any]) -> Self:
        other = type(self)(**self.changed(**changes).settings)
        other._transport, other._home = self._transport, self._home
        return other

    # Saving and loading.

    def save(self, path: FilePath) -> None:
        """Write the conversation, usage and calls to a JSON file. It holds no key and no endpoint."""
        saved.write(expand(path), self._saved(), self._secrets())

    def dumps(self) -> str:
        """What `save` would write, as text."""
        return saved.dumps(self._saved(), self._secrets())

    @classmethod
    def load(cls, path: FilePath, model: Any = None, **settings: Any) -> Self:
        """A saved chat. Give its tools, and any key or `base_url`, again. `resume()` asks about pending calls."""
        chat = cls(model, **settings)
        chat.restore(path)
        return chat

    @classmethod
    def loads(cls, text: str, model: Any = None, **settings: Any) -> Self:
        """`load`, from the text that `dumps` gave."""
        if not isinstance(text, str):
            raise SettingError(f"loads takes the text that dumps gave, not {type(text).__name__}.")
        chat = cls(model, **settings)
        chat._take(saved.loads(text, "The text"))
        return chat

    def restore(self, path: FilePath) -> None:
        """Replace this chat's conversation, usage and calls with a saved chat's."""
        self._take(saved.read(expand(path)))

    def _saved(self) -> saved.Saved:
        model = self.model if isinstance(self.model, str) and self.base_url is None else None
        return saving.to_saved(
            self._conversation, self._memory.ledger, model if _is_portable(model) else None, self.system
        )

    def _take(self, state: saved.Saved) -> None:
        # A file may not choose where a key that was given here is sent.
        given = self.model or self.base_url or self.api_key or self.headers or self.http_client
        with self._alone():
            self._conversation, self._memory.ledger = saving.from_saved(state)
            if not given and _is_portable(state.model):
                self.model = state.model
            if self.system is None:
                self.system = state.system

    # What was used and called.

    @property
    def usage(self) -> pd.DataFrame:
        """One row for each request, with its tokens and cost."""
        return self.usage_by(None)

    def usage_by(self, by: str | None, *, all: bool = False, since: Since = None) -> pd.DataFrame:
        """Usage summed by "run", "model", "cell", "notebook" or "day", or estimated by "tool".

        With `all`, every chat's, from the journal. `since` is a span such as "7d" or "12h", or a date.
        """
        from .usage.summaries import summarise

        pairs = self._usage(all, since)
        return summarise([row for _, row in pairs], by, [chat for chat, _ in pairs] if all else None)

    def plot_usage(self, *, all: bool = False, since: Since = None) -> Figure:
        """Tokens by iteration, stacked as cached, fresh and output, with the cost so far."""
        from .usage.plot import plot

        return plot([row for _, row in self._usage(all, since)])

    def _usage(self, all: bool, since: Since) -> list[tuple[str, Usage]]:
        from .usage.periods import start_of

        ledger, start = self._memory.ledger, start_of(since)
        pairs = self._journal().usage() if all else [(ledger.id, row) for row in ledger.usage]
        return [(chat, row) for chat, row in pairs if start is None or row.started >= start]

    @property
    def total(self) -> Total:
        """The sum of `usage`, which says what it leaves out."""
        return Total.of(self._memory.ledger.usage)

    @property
    def calls(self) -> pd.DataFrame:
        """One row for each tool call, with its decision and result."""
        from .usage.dataframes import calls_frame

        return calls_frame(self._memory.ledger.records, self._memory.learn_secrets(None, self.tools))

    def __repr__(self) -> str:
        try:
            model = self.selected_model.label
        except SettingError:
            model = "no usable model" if self.model else "no model"
        parts = [model, count(len(self.tools), "tool"), count(len(self.messages), "message"), str(self.total)]
        if self._conversation.stopped:
            parts.append("can resume")
        return f"<Chat {', '.join(parts)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Chat holds a key, so it cannot be pickled or copied. Use chat.fork() or chat.save().")


def _is_portable(model: str | None) -> bool:
    """Whether a file may name this model. It may not choose a host, a path or a download."""
    provider, _, name = (part.strip() for part in (model or "").partition("/"))
    return model == "local" or bool(provider.lower() in PRESETS and name)
