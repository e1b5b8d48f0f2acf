"""Which cell made each setting and tool, so that Run All can start without them, as a new kernel does."""

from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from ...chat import Chat
from ...errors import ToolDefinitionError
from ...providers.endpoint import destination
from ...settings import NAMES, Settings, by_name
from ...tools.tool import Tool
from .page import Cell

_MODEL = {"model", "base_url", "api"}
_CREDENTIALS = {"api_key", "headers"}


@dataclass
class _State:
    """A chat's settings and its tools by name, and the cell that last changed each."""

    settings: dict[str, Any] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    setting_cells: dict[str, Cell] = field(default_factory=dict)
    tool_cells: dict[str, Cell] = field(default_factory=dict)


@dataclass
class _Made:
    """The settings and tools that one cell has set, since it was last edited. A tool that it removed is None."""

    source: str
    settings: dict[str, Any] = field(default_factory=dict)
    tools: dict[str, Tool | None] = field(default_factory=dict)
    sent_to: str = ""  # the destination that any credentials are for


class SetupLog:
    """It compares the chat before and after each cell, so it sees `chat.system = ...` as well as `%chat set`."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._now = _State()
        self._aside = _State()  # as it was before the latest Run All
        self._so_far = _State()  # as that Run All has made it
        self._made: WeakKeyDictionary[Cell, _Made] = WeakKeyDictionary()
        self._hidden: set[str] | None = None  # while `hide` holds, the names of the tools that it changed
        self.note(None)

    def note(self, cell: Cell | None, set_again: Iterable[str] = ()) -> None:
        """Put down what has changed to this cell. What a console or a callback changes belongs to none, and stays."""
        now, chat = self._now, self._chat
        settings = {name: getattr(chat, name) for name in NAMES if name != "tools"}
        tools = now.tools
        with suppress(ToolDefinitionError):  # The next prompt will say what is wrong with the list.
            chat.tools[:] = (tools := by_name(chat.tools)).values()
        changed_settings = [*_changed(now.settings, settings), *set_again]
        changed_tools = _changed(now.tools, tools)
        if cell and cell.id:
            made = self._made.get(cell)
            if made is None or made.source != cell.source:
                made = self._made[cell] = _Made(cell.source)
            made.settings |= {name: settings[name] for name in changed_settings if name in settings}
            made.tools |= {name: tools.get(name) for name in changed_tools}
            if _CREDENTIALS.intersection(changed_settings):
                made.sent_to = destination(chat.model, chat.base_url)
        for cells, changed in [(now.setting_cells, changed_settings), (now.tool_cells, changed_tools)]:
            for name in changed:
                cells.pop(name, None)
                if cell and cell.id:
                    cells[name] = cell
        now.settings, now.tools = settings, tools

    def set_aside(self, page: Container[Cell]) -> None:
        """Take back all that cells have set up."""
        old = self._now
        defaults = Settings().settings
        names = old.setting_cells.keys() - {"tools"}
        if old.setting_cells.get("max_cost") not in page:  # Deleting a cell must not lift a ceiling on spending.
            names -= {"max_cost"}
        tools = [tool for name, tool in old.tools.items() if name not in old.tool_cells]
        self._chat.set(**{name: defaults[name] for name in names}, tools=tools)
        self._aside, self._now = old, _State()
        self.note(None)

    def bring_back(self, gone: Container[Cell]) -> None:
        """Restore what was set aside, but for what has been set since, and what the `gone` cells had set.

        This follows each cell of a Run All, since nothing says which is the last.
        """
        old, now, chat = self._aside, self._now, self._chat
        self._so_far = _State(now.settings, now.tools, dict(now.setting_cells), dict(now.tool_cells))
        names = {name for name in old.settings if old.setting_cells.get(name) not in gone} - now.setting_cells.keys()
        if "model" not in names or "base_url" in now.setting_cells:
            names -= _MODEL
        changes = {name: old.settings[name] for name in names}
        model, base_url = (changes.get(name, getattr(chat, name)) for name in ("model", "base_url"))
        if destination(model, base_url) != destination(old.settings["model"], old.settings["base_url"]):
            changes = {name: value for name, value in changes.items() if name not in _CREDENTIALS}
        redefining = set(now.tool_cells.values())
        untouched = {
            name: old.tool_cells.get(name) for name in (*old.tools, *old.tool_cells) if name not in now.tool_cells
        }
        back = {name for name, cell in untouched.items() if cell not in gone and cell not in redefining}
        tools = {name: tool for name, tool in old.tools.items() if name in back or name in now.tools} | now.tools
        chat.set(**changes, tools=list(tools.values()))
        self.note(None)
        now.setting_cells |= {name: cell for name, cell in old.setting_cells.items() if name in changes}
        now.tool_cells |= {name: cell for name, cell in old.tool_cells.items() if name in back}

    def hide(self, below: Container[Cell], above: Sequence[Cell]) -> None:
        """Until `unhide`, what the cells below have set is as the cells above left it."""
        old, chat = self._now, self._chat
        setting_names = {name for name, cell in old.setting_cells.items() if cell in below} - {"tools"}
        tool_names = [name for name, cell in old.tool_cells.items() if cell in below]
        if not (setting_names or tool_names):
            return
        made = [self._made[cell] for cell in above if cell in self._made]
        earlier = Settings().settings | {name: value for one in made for name, value in one.settings.items()}
        changes = {name: earlier[name] for name in setting_names}
        sent_to = destination(*(changes.get(name, getattr(chat, name)) for name in ("model", "base_url")))
        for name in _CREDENTIALS & changes.keys():
            fitting = [one.settings[name] for one in made if name in one.settings and one.sent_to == sent_to]
            changes[name] = fitting[-1] if fitting else Settings().settings[name]
        earlier_tools = {name: tool for one in made for name, tool in one.tools.items()}
        in_page_order = {name: old.tools.get(name) for name in (*earlier_tools, *old.tools)}
        tools = in_page_order | {name: earlier_tools.get(name) for name in tool_names}
        chat.set(**changes, tools=[tool for tool in tools.values() if tool is not None])
        self._hidden = set(tool_names)
        self._aside, self._now = old, _State()
        self.note(None)

    def unhide(self) -> None:
        """What the running cell has set itself stays."""
        if (hidden := self._hidden) is None:
            return
        self._hidden = None
        untouched = hidden - self._now.tool_cells.keys()
        self._now.tools = {name: tool for name, tool in self._now.tools.items() if name not in untouched}
        self.bring_back(gone=())

    def go_on(self) -> None:
        """The reverse of `bring_back`, when the Run All turns out to have another cell."""
        self._now = self._so_far
        self._chat.set(**self._now.settings, tools=list(self._now.tools.values()))

    @property
    def cells_aside(self) -> set[Cell]:
        return {*self._aside.setting_cells.values(), *self._aside.tool_cells.values()}


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [name for name in before | after if before.get(name) is not after.get(name)]
