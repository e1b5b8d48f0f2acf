"""The notebook's tools: what `%%tool` and `%tools` do."""

import os
from collections.abc import Sequence
from typing import Any

from IPython.core.error import UsageError

from ..._util.text import pretty, shorten
from ...settings import by_name
from ...tools.mcp.connection import McpServer
from ...tools.tool import Tool, flatten, tool
from . import tool_cells, typed_values
from .follower import Follower
from .python_tool import Python


class Toolbox:
    """Changes the tools of the notebook's chat."""

    def __init__(self, shell: Any, follower: Follower) -> None:
        self._shell = shell
        self._follower = follower
        self._chat = follower.chat
        self.python = Python(shell)
        self._by_cell: dict[str, list[Tool]] = {}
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
        print(shorten("\n".join(repr(added).strip("<>") for added in new), 2000) or "No tools were found.")

    def define(self, body: str, header: str, **options: Any) -> None:
        defined = tool_cells.define(self._shell, header, body, **options)
        cell_id = self._follower.cell and self._follower.cell.id
        self._add(defined, self._by_cell.get(cell_id or "", ()))
        if cell_id:
            self._by_cell[cell_id] = defined

    def add(self, expression: str, **options: Any) -> None:
        try:
            value = eval(expression, self._shell.user_global_ns, typed_values.in_scope(self._shell))
        except (NameError, SyntaxError) as error:
            raise UsageError(f"%tools add takes a function, a Tool or a list of them: {error}.") from None
        self._add([tool(item, **options) for item in flatten(value)])

    def add_python(self, **options: Any) -> None:
        self._add([self.python.tool(**options)])

    def show(self, name: str) -> None:
        print(pretty(self.named(name).definition))

    def remove(self, name: str) -> None:
        gone = self.named(name)
        self._chat.tools = [held for held in self.tools.values() if held.name != gone.name]

    def revoke(self, name: str) -> None:
        self._chat.grants.revoke(self.named(name).name)

    def export(self, file: str) -> None:
        from .export import export

        path = typed_values.path(file, typed_values.in_scope(self._shell))
        print(export(self._shell, list(self.tools.values()), path, self._chat.hide))

    def connect(self, address: str, env: str = "", **options: Any) -> None:
        names = env.replace(",", " ").split()
        if not all(name in os.environ for name in names):
            raise UsageError("--env takes the names of environment variables that are set, as in --env A,B.")
        try:
            if "timeout" in options:
                options["timeout"] = float(options["timeout"])
        except ValueError:
            raise UsageError("--timeout takes a number of seconds.") from None
        earlier = self._servers.get(address)
        replaced = list(earlier or ())
        taken = [name for name, held in self.tools.items() if held not in replaced]
        command = typed_values.text_or_variable(address, typed_values.in_scope(self._shell))
        server = McpServer(command, env={name: os.environ[name] for name in names}, taken=taken, **options)
        self._servers[address] = server
        self._add(list(server), replaced)
        if earlier is not None:
            earlier.close()

    def table(self) -> Any:
        import pandas as pd

        columns = ["tool", "parameters", "approve", "always_allowed", "parallel", "once", "review", "description"]
        rows = [
            (
                held.name,
                ", ".join(held.definition["parameters"]["properties"]),
                held.approve if isinstance(held.approve, str) else "function",
                held in self._chat.grants,
                held.parallel,
                bool(held.once),
                held.review,
                held.description.partition("\n")[0],
            )
            for held in self.tools.values()
        ]
        return pd.DataFrame(rows, columns=columns)
