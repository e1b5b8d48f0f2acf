"""Always allow. A grant belongs to one chat, and to one version of one tool."""

from .._util.text import Json
from ..tools.tool import Tool


class Grants:
    """The tools that a person has always allowed in a chat."""

    def __init__(self) -> None:
        self._given: dict[str, tuple[Tool, str, Json]] = {}

    def add(self, tool: Tool) -> None:
        if not tool.runs_code:
            self._given[tool.name] = _version(tool)

    def revoke(self, name: str) -> None:
        self._given.pop(name, None)

    def __contains__(self, tool: Tool) -> bool:
        return tool.name in self._given and self._given[tool.name] == _version(tool)


def _version(tool: Tool) -> tuple[Tool, str, Json]:
    return tool, tool.fingerprint, tool.definition
