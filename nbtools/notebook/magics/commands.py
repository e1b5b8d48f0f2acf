"""The magics: a thin layer over one `Chat`."""

import keyword
import os
import re
from collections.abc import Callable
from functools import wraps
from getpass import getpass
from typing import Any

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_cell_magic, line_magic, magics_class, no_var_expand

from ..._util.template import Template
from ..._util.text import count
from ...chat import Chat
from ...engine.host import find_ui
from ...engine.run import Reply, Task
from ...errors import SettingError, ToolDefinitionError
from ...messages import Result
from ...providers.presets import PRESETS
from ...tools.results import render
from ..kernel.pump import request
from . import lines
from .toolbox import Toolbox

Magic = Callable[..., Any]
with_help: Callable[[], Callable[[Magic], Magic]] = magic_arguments.magic_arguments
argument: Callable[..., Callable[[Magic], Magic]] = magic_arguments.argument


def as_typed(method: Magic) -> Magic:
    """Leave `$` and braces on the line alone, and answer a mistake with one line."""

    @wraps(method)
    def magic(*arguments: Any, **named: Any) -> Any:
        try:
            return method(*arguments, **named)
        except (SettingError, ToolDefinitionError) as error:
            raise UsageError(" ".join(str(error).split("\n"))) from None

    return no_var_expand(magic)


def _parse(magic: Any, line: str, hint: str, cell: bool = False) -> Any:
    """What cannot be read is not repeated back, since it may be a key."""
    options, extra = magic.parser.parse_known_args([word.strip("\"'") for word in line.split()])
    if extra:
        usage = " ".join(magic.parser.format_usage().split()[1:])
        raise UsageError(f"Write it as {'%' if cell else ''}{usage}. {hint}".strip())
    return options


@magics_class
class NbtoolsMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.conversation = Chat()
        self.toolbox = Toolbox(shell, self.conversation)
        self._stopped: tuple[Chat, str | None] | None = None  # what `%chat resume` takes up, and binds
        self._made: tuple[str | None, object, list[int]] = (None, None, [])  # a cell, one execution of it, its runs

    @property
    def _cell_id(self) -> str | None:
        told = request(getattr(self.shell, "kernel", None)).get("metadata", {}).get("cellId")
        return told or getattr(getattr(self.shell.displayhook.exec_result, "info", None), "cell_id", None)

    @cell_magic
    @as_typed
    def tool(self, line: str, cell: str) -> None:
        """Turn a cell into tools that the model may call.

        %%tool [options]
            Runs the cell, and registers each top-level function whose name has no leading _.
        %%tool [options] name(parameters)
            The cell itself is the tool. It runs only when called, sees the notebook's variables,
            and returns its last expression. Its assignments are local, unless declared global.

        The schema comes from the signature and the docstring. Running the cell again replaces its tools.

        Options:
            --approve ask|auto|deny  Ask before each call (the default), never ask, or never run.
            --parallel               Neighbouring calls may overlap.
            --once                   A call with the same arguments never runs twice by itself.
            --review                 Show the result, to edit or withhold, before the model gets it.
        """
        self.toolbox.define(line, cell, self._cell_id)

    @line_magic
    @as_typed
    def tools(self, line: str) -> Any:
        """List, add, show and remove tools.

        %tools                     The tools and their policies, as a DataFrame.
        %tools add EXPR [options]  Add a function, a Tool or a list of them. The options are those of %%tool.
        %tools show NAME           The definition, as it is sent.
        %tools remove NAME         Take a tool away.
        %tools revoke NAME         Undo Always allow.
        %tools mcp COMMAND_OR_URL [options] [--prefix TEXT] [--env VAR,VAR] [--timeout SECONDS]
                                   Add an MCP server's tools. A command gets only the variables named in --env.
                                   {{variable}} may hold the URL, or the command as text or a list of words.
        """
        return self.toolbox.command(line)

    @with_help()
    @argument(
        "name", nargs="?", help="provider/name; with --base-url, the name as that server knows it; or {{variable}}"
    )
    @argument("--base-url", metavar="URL", help="any endpoint in place of a provider's")
    @argument("--api", help="the wire format: chat, messages or responses")
    @argument("--key-env", metavar="VAR", help="the environment variable that holds the key")
    @line_magic
    @as_typed
    def model(self, line: str) -> None:
        """Choose the model, keeping the conversation. Bare: show it and the providers.

        A missing key is asked for at a hidden prompt.
        """
        chat, no_key = self.conversation, "Never put a key on this line: it is asked for, or read from --key-env."
        options = _parse(self.model, re.sub(r"\{\{\s*(\w+)\s*\}\}", r"{{\1}}", line), no_key)
        if line.strip():
            self._choose(options)
            interactive = not find_ui(False).cannot_ask
            if getattr(getattr(chat.selected_model, "endpoint", None), "lacks_key", False) and interactive:
                where = f"{chat.endpoint.provider} (or set {chat.endpoint.preset.key_env}; Enter skips)"
                chat.api_key = getpass(f"API key for {where}: ").strip() or None
        notes = " (a script, not a real model)" * (chat.model is not None and not isinstance(chat.model, str))
        notes += ", at your own prices" * bool(chat.prices)
        print(
            f"Model: {chat.selected_model.label}{notes}"
            if chat.model
            else "No model is set. Try: %model openai/gpt-4.1-mini"
        )
        if not line.strip():
            print(f"Providers: {', '.join(PRESETS)}. For any other, add --base-url.")

    def _choose(self, options: Any) -> None:
        source = lines.braced(options.name or "")
        changes = {name: value for name in ("base_url", "api") if (value := getattr(options, name)) or options.name}
        if options.name:
            changes["model"] = lines.variable(source, self.shell.user_ns) if source else options.name
        if options.key_env:
            if not os.environ.get(options.key_env, "").strip():
                named = options.key_env if re.fullmatch("[A-Z_][A-Z_0-9]{,40}", options.key_env) else "given"
                raise UsageError(f"The environment variable {named} is not set. --key-env takes a name, not a key.")
            changes["api_key"] = os.environ[options.key_env]
        self._set(changes)

    def _set(self, changes: dict[str, Any]) -> None:
        Chat(**self.conversation.changed(**changes).settings)  # a mistake leaves the earlier model in place
        self.conversation.set(**changes)

    @with_help()
    @argument("--out", metavar="VAR", help="put the Reply in this variable")
    @argument("--new", action="store_true", help="ask in a fresh conversation, leaving the notebook's as it is")
    @argument("--tools", metavar="A,B", help="offer only these tools")
    @argument("--tool-choice", metavar="C", help="auto, none, required or a tool's name, for the first iteration")
    @line_cell_magic
    @as_typed
    def ask(self, line: str, cell: str | None = None) -> Reply | None:
        r"""Ask the model, as `%ask TEXT`, or as `%%ask [options]` with the prompt below it.

        {{name}} is replaced by a variable: a table in compact form, a figure as an image. \{{ is literal.
        Running the cell that made the latest run again replaces that run.
        """
        if cell is None and re.match(r"\s*--(out|new|tools|tool-choice)\b", line):
            raise UsageError("%ask takes only text. For options use %%ask, with the prompt on the next line.")
        line, prompt = ("", line) if cell is None else (re.sub(r"\s*,\s*", ",", line), cell)
        named = re.search(r"""--out[\s=]+["']?(\w+)["']?(?!\S)""", line)
        try:
            reply = self._ask(line, prompt)
        except BaseException:
            # No old reply is left for Run All to go on with, but a variable that the prompt needs stays.
            if named and not re.search(r"\{\{\s*" + named[1] + r"\s*\}\}", prompt):
                self.shell.user_ns.pop(named[1], None)
            raise
        return reply if cell is None else None

    def _ask(self, line: str, prompt: str) -> Reply:
        options = _parse(self.ask, line, "The prompt goes on the next line.", cell=True)
        if options.out is not None and (not options.out.isidentifier() or keyword.iskeyword(options.out)):
            raise UsageError(f"--out takes a variable's name, not {options.out!r}.")
        chat = self.conversation.side() if options.new else self.conversation
        text, images = Template(prompt.replace("\r\n", "\n").lstrip("\n").rstrip()).fill(self._value)
        only = None if options.tools is None else [self.toolbox.named(n).name for n in options.tools.split(",") if n]
        task = Task(only=only, tool_choice=options.tool_choice, on_page=True)
        replaced, before = self._replaced(), chat.conversation.latest
        after = [run.number for run in chat.conversation.runs]
        while after and after[-1] in replaced:
            after.pop()
        try:
            reply = chat.submit(text, Result("", tuple(images)), task=task, after=after)
        finally:
            if (run := chat.conversation.latest) and run is not before:  # it has begun
                self._stopped = (chat, options.out)
                if not options.new:
                    self._remember(run.number)
        return self._bind(reply)

    def _value(self, name: str) -> Result:
        value = lines.variable(name, self.shell.user_ns)
        return Result(value) if isinstance(value, str) else render(value, self.conversation.max_result_chars)

    def _replaced(self) -> list[int]:
        cell, execution, runs = self._made
        return runs if cell and cell == self._cell_id and execution != self.shell.execution_count else []

    def _remember(self, number: int) -> None:
        now = (self._cell_id, self.shell.execution_count)
        self._made = (*now, [*self._made[2], number] if self._made[:2] == now else [number])

    def _bind(self, reply: Reply) -> Reply:
        if self._stopped and self._stopped[1]:
            self.shell.user_ns[self._stopped[1]] = reply
        self._stopped = None
        return reply

    @line_magic
    @as_typed
    def chat(self, line: str) -> Chat | None:
        """Manage the notebook's conversation.

        %chat                 Return the Chat behind the magics.
        %chat reset           Start a new conversation. Tools, settings and usage stay.
        %chat undo            Drop the last run. Its cost stays counted.
        %chat resume          Carry on a run that stopped, and bind its --out.
        %chat set NAME=VALUE  Change a setting. VALUE is a Python literal, {{variable}}, or plain text.
        %chat save FILE       Write the conversation, usage and calls to a JSON file.
        %chat load FILE       Replace them with a saved file's.
        """
        chat = self.conversation
        match line.strip().split(None, 1):
            case []:
                return chat
            case ["set", text]:
                name, value = lines.setting(text, self.shell.user_ns)
                self._set({name: value})
            case ["resume"]:
                aside = self._stopped[0] if self._stopped else chat
                aside.set(**chat.settings)  # a --new run sees later settings
                self._bind(aside.resume())
            case ["save", path]:
                chat.save(path := lines.path(path, self.shell.user_ns))
                print(f"Saved {count(len(chat.messages), 'message')} to {path}.")
            case ["load", path]:
                chat.restore(lines.path(path, self.shell.user_ns))
                print(f"Loaded {chat!r}. Tools and settings are not saved: max_cost is {chat.max_cost}.")
                self._stopped, self._made = None, (None, None, [])
            case ["reset" | "undo" as action]:
                getattr(chat, action)()
                self._stopped = None
            case _:
                raise UsageError("Write it as %chat [reset | undo | resume | set NAME=VALUE | save FILE | load FILE].")
        return None

    @with_help()
    @argument("--by", metavar="run|model|tool", help="sum by run or model, or estimate each tool's share of input")
    @argument("--plot", action="store_true", help="draw tokens by iteration, with the cost so far")
    @argument("--all", action="store_true", help="every chat in the journal, across restarts")
    @line_magic
    @as_typed
    def usage(self, line: str) -> Any:
        """Tokens and cost as a DataFrame, one row for each iteration."""
        options = _parse(self.usage, line, "")
        if options.plot and options.by:
            raise UsageError("--plot draws iterations, so it does not go with --by.")
        chat = self.conversation
        return chat.plot_usage(all=options.all) if options.plot else chat.usage_by(options.by, all=options.all)

    @line_magic
    @as_typed
    def calls(self, line: str) -> Any:
        """The tool calls as a DataFrame: what was proposed, what was decided and by whom, and the result."""
        if line.strip():
            raise UsageError("%calls takes nothing after it.")
        return self.conversation.calls
