"""All that the magics keep in a kernel, and what `%model`, `%ask`, `%chat` and `%usage` do with it."""

import keyword
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from IPython.core.error import UsageError

from ..._util.text import count
from ...chat import Chat
from ...engine.run import Reply, Run, Task
from ...engine.template import Template
from ...errors import ProviderError
from ...messages import Result
from ...providers.failures import is_bad_key
from . import model_choice, typed_values
from .follower import Follower
from .kept_code import KeptCode
from .syntax import words
from .toolbox import Toolbox


class _Asked(NamedTuple):
    """A prompt's run, with the chat that it is in and its `--out`."""

    run: Run
    chat: Chat
    out: str | None


class Workspace:
    """One chat, its tools and its page. It outlives a reload of the extension, as the notebook's variables do."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.follower = Follower(shell)
        self.chat = self.follower.chat
        self.toolbox = Toolbox(shell, self.follower)
        self.kept_code = KeptCode(shell, self.follower, self.toolbox.python)
        self._keys = model_choice.Keys()
        self._last: _Asked | None = None

    @property
    def _namespace(self) -> dict[str, Any]:
        return typed_values.in_scope(self._shell)

    # Settings.

    def choose_model(self, name: str, key_env: str = "", **endpoint: str) -> None:
        if len(list(words(name))) > 1 and not name.lower().startswith("local/"):  # A path may have spaces.
            raise UsageError(f"Write it as %model NAME [options]. {model_choice.NO_KEY_HERE}")
        changes: dict[str, Any] = dict(endpoint)
        if name:
            model = typed_values.text_or_variable(name.strip("\"'"), self._namespace)
            changes = {"model": model, "base_url": None, "api": None} | changes
        if key_env:
            changes["api_key"] = self._keys.read_variable(key_env, self.chat.changed(**changes))
        if changes:
            self._change(changes)
            self._keys.renew(self.chat, ask_if_missing=True)
        print(model_choice.report(self.chat, in_full=not changes))

    def set(self, text: str) -> None:
        name, value = typed_values.setting(text, self._namespace)
        self._change({name: value})

    def _change(self, changes: dict[str, Any]) -> None:
        model_choice.check(self.chat, changes)
        self.chat.set(**changes)
        self.follower.setup.note(self.follower.cell, set_again=changes)

    # Asking.

    def ask_line(self, prompt: str) -> Reply:
        if prompt.startswith("--") and prompt[2:3].isalpha():
            raise UsageError("%ask takes only text. For options use %%ask, with the prompt on the next line.")
        return self._ask(prompt)

    def ask_cell(self, prompt: str, out: str | None = None, **options: Any) -> None:
        if out is not None and (not out.isidentifier() or keyword.iskeyword(out)):
            raise UsageError(f"--out takes a variable's name, not {out!r}.")
        self._ask(prompt, out, **options)

    def _ask(
        self,
        prompt: str,
        out: str | None = None,
        *,
        new: bool = False,
        context: bool = False,
        again: bool = False,
        model: str | None = None,
        output: str | None = None,
        tools: str | None = None,
        tool_choice: str | None = None,
    ) -> Reply:
        prompt = prompt.replace("\r\n", "\n").lstrip("\n").rstrip()
        text, media = Template(prompt, self._namespace).fill(self._value)
        only = None if tools is None else [self.toolbox.named(name).name for name in tools.replace(",", " ").split()]
        answer_type = typed_values.output_type(output, self._namespace)
        changes = self._model_for(model)
        task = Task(answer_type, None, only, tool_choice, changes, decide_afresh=again, on_page=True)
        chat: Chat = self.chat.side() if new else self.chat
        earlier = [] if new else self.follower.followed()
        if context and text.strip():
            from . import notebook_context

            notes = notebook_context.gather(self.follower, self._namespace, prompt, earlier)
            notebook_context.show(notes)
            text = f"{text}\n\n{notes}" if notes else text
        before = chat.conversation.latest
        try:
            with self._noting_refused_keys(changes):
                reply = chat.submit(text, Result("", tuple(media)), task=task, after=[run.number for run in earlier])
        finally:
            if (run := chat.conversation.latest) and run is not before:  # It has begun.
                self._last = _Asked(run, chat, out)
                if new and self.follower.cell:
                    self.follower.cell.asides.append(run)
        if out:
            self._shell.user_ns[out] = reply
        return reply

    def _model_for(self, name: str | None) -> dict[str, Any]:
        if name is None:
            self._keys.renew(self.chat, ask_if_missing=False)
            return {}
        return model_choice.for_one_prompt(self.chat, typed_values.text_or_variable(name, self._namespace), self._keys)

    @contextmanager
    def _noting_refused_keys(self, changes: Any) -> Iterator[None]:
        try:
            yield
        except ProviderError as error:
            if is_bad_key(error):
                self._keys.refuse(self.chat.changed(**changes))
            raise

    def _value(self, name: str) -> Result:
        value = typed_values.variable(name, self._namespace)
        if isinstance(value, str):  # Text stays text, even if it names a file. The chat hides any key in it.
            return Result(value)
        result = self.chat.as_attachment(value)
        return Result(result.text or f"[{name}, attached]", result.images)

    def resume(self, output: str | None = None) -> None:
        answer_type = typed_values.output_type(output, self._namespace)
        last = self._last if self._last and self._last.run is self._last.chat.conversation.stopped else None
        chat = last.chat if last else self.chat
        if chat.conversation.stopped is None:  # The cell may be left in the notebook, and must not break Run All.
            print("There is no stopped run to resume.")
            return
        changes = last.run.task.settings if last else {}
        if isinstance(changes, dict) and changes:
            changes |= model_choice.for_one_prompt(self.chat, changes["model"], self._keys)
        else:
            self._keys.renew(self.chat, ask_if_missing=False)
        chat.set(**self.chat.settings)  # A --new run gets the settings as they are now.
        with self._noting_refused_keys(changes):
            reply = chat.resume(output=answer_type)
        if last and last.out:
            self._shell.user_ns[last.out] = reply

    # The conversation.

    def reset(self) -> None:
        self.chat.reset()
        self._last = None

    def undo(self) -> None:
        self.chat.undo()
        self._last = None

    def compact(self) -> None:
        self._keys.renew(self.chat, ask_if_missing=False)
        with self._noting_refused_keys({}):
            self.chat.compact()

    def save(self, file: str) -> None:
        self.chat.save(path := typed_values.path(file, self._namespace))
        print(f"Saved {count(len(self.chat.messages), 'message')} to {path}.")

    def load(self, file: str) -> None:
        replaced = self.chat.conversation
        self.chat.restore(typed_values.path(file, self._namespace))
        replaced.drop([run.number for run in replaced.runs])  # This marks their transcripts.
        self._last = None
        print(f"Loaded {self.chat!r}. Tools and settings are not saved: max_cost is {self.chat.max_cost}.")

    def keep_code(self) -> None:
        runs = self.follower.standing()
        if self._last and self._last.chat is not self.chat:  # It was asked with --new.
            runs = [self._last.run]
        self.kept_code.keep(runs[-1] if runs else None)

    def usage(self, by: str | None = None, plot: bool = False, **period: Any) -> Any:
        if plot and by:
            raise UsageError("--plot draws iterations, so it does not go with --by.")
        return self.chat.plot_usage(**period) if plot else self.chat.usage_by(by, **period)
