"""The notebook's tools: what `%%tool` and `%tools` do."""

import os
from collections.abc import Sequence
from typing import Any

from IPython.core.error import UsageError

from ..._util.text import pretty, shorten
from ...chat import Chat
from ...settings import by_name
from ...tools.mcp import McpServer
from ...tools.tool import Tool, flatten, tool
from . import cells
from .lines import MCP_OPTIONS, TOOL_OPTIONS, braced, split_options, variable


class Toolbox:
    def __init__(self, shell: Any, chat: Chat) -> None:
        self._shell, self._chat = shell, chat
        self._by_cell: dict[str | None, list[Tool]] = {}
        self._servers: dict[str, McpServer] = {}

    @property
    def tools(self) -> dict[str, Tool]:
        return by_name(self._chat.tools)

    def named(self, name: str) -> Tool:
        if (found := self.tools.get(name)) is None:
            raise UsageError(
                f"There is no tool named {name}. The tools are: {shorten(', '.join(self.tools), 300) or 'none'}."
            )
        return found

    def _add(self, new: list[Tool], instead_of: Sequence[Tool] = ()) -> None:
        """A tool that is defined again keeps its place, so that the provider's cache still holds."""
        names = by_name(new)
        kept = {name: held for name, held in self.tools.items() if name in names or held not in instead_of}
        self._chat.tools = list((kept | names).values())
        print(shorten("\n".join(f"Tool {repr(added)[6:-1]}" for added in new), 2000) or "No tools were found.")

    def define(self, line: str, body: str, cell_id: str | None) -> None:
        options, header = split_options(line, TOOL_OPTIONS)
        raw = getattr(getattr(self._shell.displayhook.exec_result, "info", None), "raw_cell", None) or ""
        first_line = raw[: len(raw) - len(raw.lstrip())].count("\n") + 1
        defined = cells.define(self._shell, header, body, first_line, **options)
        self._add(defined, self._by_cell.get(cell_id, ()) if cell_id else ())
        self._by_cell[cell_id] = defined

    def command(self, line: str) -> Any:
        match line.strip().split(None, 1):
            case []:
                return self._table()
            case ["add", text]:
                options, expression = split_options(text, TOOL_OPTIONS)
                try:
                    value = eval(expression, self._shell.user_global_ns, self._shell.user_ns)
                except (NameError, SyntaxError) as error:
                    raise UsageError(f"%tools add takes a function, a Tool or a list of them: {error}.") from None
                self._add([tool(item, **options) for item in flatten(value)])
            case ["mcp", text]:
                self._connect(*split_options(text, MCP_OPTIONS))
            case ["show", name]:
                print(pretty(self.named(name).definition))
            case ["remove", name]:
                gone = self.named(name)
                self._chat.tools = [held for held in self.tools.values() if held.name != gone.name]
            case ["revoke", name]:
                self._chat.grants.revoke(self.named(name).name)
            case _:
                raise UsageError(
                    "Write it as %tools [add EXPR | show NAME | remove NAME | revoke NAME | mcp COMMAND_OR_URL]."
                )
        return None

    def _connect(self, options: dict[str, Any], address: str) -> None:
        names = [name for name in options.pop("env", "").split(",") if name]
        if not all(name in os.environ for name in names):
            raise UsageError("--env takes the names of environment variables that are set, as in --env A,B.")
        try:
            options |= {"timeout": float(options["timeout"])} if "timeout" in options else {}
        except ValueError:
            raise UsageError("--timeout takes a number of seconds.") from None
        earlier = self._servers.get(address)
        replaced = list(earlier or ())
        taken = [name for name, held in self.tools.items() if held not in replaced]
        command = variable(name, self._shell.user_ns) if (name := braced(address)) else address
        server = McpServer(command, env={name: os.environ[name] for name in names}, taken=taken, **options)
        self._servers[address] = server
        self._add(list(server), replaced)
        if earlier is not None:
            earlier.close()

    def _table(self) -> Any:
        import pandas as pd

        columns = ["tool", "parameters", "approve", "always_allowed", "parallel", "once", "review", "description"]
        rows = [
            (
                *(held.name, ", ".join(held.definition["parameters"]["properties"])),
                held.approve if isinstance(held.approve, str) else "function",
                *(held in self._chat.grants, held.parallel, bool(held.once), held.review),
                held.description.partition("\n")[0],
            )
            for held in self.tools.values()
        ]
        return pd.DataFrame(rows, columns=columns)
