"""`%tools export`: the notebook's tools as a plain module."""

import builtins
import inspect
import keyword
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from ..._util.paths import expand
from ..._util.text import count, digest
from ...errors import SettingError, StorageError, ToolDefinitionError
from ...tools.tool import Tool, tool
from .code_finder import Finder, Piece, importable

_STAMP = "# Written by %tools export, which will not overwrite it once it has been edited. Checksum: "
_OPTIONS = ("name", "description", "approve", "parallel", "once", "review")
_IPYTHON_IMPORT = re.compile(r"^\s*(import|from)\s+(IPython|ipywidgets)\b", re.MULTILINE)


class _LeftOut(Exception):
    """Why one tool cannot be exported."""


class _Module:
    """The module's text, as it grows."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._imports = {"import nbtools"}
        self._blocks: list[str] = []
        self._pieces: dict[str, Piece | None] = {}  # by the name that each binds; None for a variable
        self._needed_at_import: set[str] = set()
        self.tools: dict[str, str] = {}  # the tools' names in the module, and as the model knows them

    def with_tool(self, held: Tool) -> "_Module":
        """A copy that has this tool too, so that one which cannot be exported leaves nothing behind."""
        grown = copy(self)
        vars(grown).update({name: copy(value) for name, value in vars(self).items() if name != "_finder"})
        grown._add_tool(held)
        return grown

    @property
    def variables(self) -> list[str]:
        return [name for name, piece in self._pieces.items() if piece is None]

    @property
    def variables_at_import(self) -> list[str]:
        return [name for name in self.variables if name in self._needed_at_import]

    def _add_tool(self, held: Tool) -> None:
        if held.runs_code:
            raise _LeftOut("it runs code in this notebook")
        function = self._add_function(held.function, "it is")
        options = [f"{name}={self._expression(getattr(held, name), name)}" for name in self._options(held, function)]
        name = function if held.name == function else self._free_name(held.name)
        self._blocks.append(f"{name} = nbtools.tool({', '.join([function, *options])})")
        self.tools[name] = held.name

    def _options(self, held: Tool, function: str) -> Iterator[str]:
        """Those that must be written out. The function may come with a `@tool(...)` that already gives some."""
        try:
            plain = tool(held.function, name=held.name)
        except ToolDefinitionError:
            plain = None
        if plain is None or plain.definition["parameters"] != held.definition["parameters"]:
            raise _LeftOut("its schema was written by hand")
        piece = self._pieces[function]
        assert piece
        home = vars(sys.modules[held.function.__module__]) if piece.is_import else self._finder.namespace
        bound = home.get(function)
        decorated = bound if isinstance(bound, Tool) and bound.function is held.function else None
        decorators = piece.text.partition(f"def {function}")[0]
        for name in _OPTIONS:
            value, default = getattr(held, name), function if name == "name" else getattr(plain, name)
            is_given = bool(decorated) if piece.is_import else bool(re.search(rf"\b{name}\s*=", decorators))
            overrides = value != getattr(decorated, name) if decorated else is_given
            if overrides or (value != default and not is_given):
                yield name

    def _free_name(self, wanted: str) -> str:
        name = wanted.replace("-", "_")
        while name in self._finder.namespace or name in self.tools or keyword.iskeyword(name):
            name += "_tool"
        return name

    def _expression(self, value: Any, option: str) -> str:
        return self._add_function(value, f"its {option} is") if callable(value) else repr(value)

    def _add_function(self, function: Any, subject: str) -> str:
        """Gives its name in the module."""
        finder, name = self._finder, getattr(function, "__name__", "")
        is_plain = inspect.isfunction(inspect.unwrap(function)) and not inspect.ismethod(function)
        piece = finder.function(function) if is_plain and finder.is_own(function) else importable(function, name)
        if piece is None:
            raise _LeftOut(f"{subject} not a named function of the notebook or of a module")
        if not piece.is_import and hasattr(function, "__wrapped__") and piece.text[0] != "@":
            raise _LeftOut(f"{subject} wrapped by other means than a decorator")
        self._add(name, piece)
        return name

    def _add(self, name: str, piece: Piece | None) -> None:
        """What a piece reads at once goes before it. What it reads when called may follow, so circles do no harm."""
        if name in self._pieces:
            if self._pieces[name] != piece:
                raise _LeftOut(f"two different things in the notebook are named {name}")
            return
        self._pieces[name] = piece
        if piece is None:
            return
        if _IPYTHON_IMPORT.search(piece.text) or "get_ipython" in piece.needs:
            raise _LeftOut(f"{name} needs IPython")
        if piece.is_import:
            self._imports.update(piece.text.splitlines())
            return
        self._needed_at_import.update(piece.needs_at_once)
        for needed in piece.needs_at_once:
            self._need(needed)
        self._blocks.append(piece.text)
        for needed in piece.needs:
            self._need(needed)

    def _need(self, name: str) -> None:
        namespace = self._finder.namespace
        if name in self._pieces and self._pieces[name] is None:
            return
        value = namespace.get(name, getattr(builtins, name, None))
        if name == "display" and getattr(value, "__module__", "").startswith("IPython"):
            self._add(name, Piece("def display(*values, **options):\n    print(*values, sep='\\n')"))
        elif name in namespace and not name.startswith("__") and not self._finder.is_builtin(name):
            self._add(name, self._finder.piece(name))
        elif not hasattr(builtins, name):
            self._add(name, None)

    def text(self, stem: str) -> str:
        about = ["Tools from a notebook. Use them as Chat(..., tools=TOOLS)."]
        later = [name for name in self.variables if name not in self._needed_at_import]
        if later:
            about.append(f"They need these variables of the notebook: {', '.join(later)}.")
            about.append(f"Set each before a tool runs, as in `{stem}.{later[0]} = ...`, or define it in this file.")
        if self.variables_at_import:
            about.append(f"Define these below the imports, or it cannot load: {', '.join(self.variables_at_import)}.")
        docstring = '"""' + "\n\n".join(about) + ('\n"""' if len(about) > 1 else '"""')
        imports = "\n".join(sorted(self._imports, key=lambda line: (line.startswith("from"), line)))
        return "\n\n\n".join([f"{docstring}\n\n{imports}", *self._blocks, f"TOOLS = [{', '.join(self.tools)}]\n"])


def export(shell: Any, tools: Sequence[Tool], file: str, hide: Callable[[str], str]) -> str:
    """Write the module, and say what is in it, what it still needs and what was left out."""
    path = Path(expand(file))
    if path.suffix != ".py" or not path.stem.isidentifier() or keyword.iskeyword(path.stem):
        raise SettingError("Name a file that Python can import, such as my_tools.py.")
    module = _Module(Finder(shell))
    left_out = []
    for held in tools:
        try:
            module = module.with_tool(held)
        except _LeftOut as reason:
            left_out.append(f"Left out {held.name}: {reason}.")
    if not module.tools:
        raise SettingError(" ".join(["There is no tool to export.", *left_out]))
    text = module.text(path.stem)
    if hide(text) != text:
        raise SettingError("A tool's code holds an API key, so nothing was written. Read it from the environment.")
    _write(path, text)
    said = [f"Wrote {count(len(module.tools), 'tool')} to {file}: {', '.join(module.tools.values())}."]
    if module.variables:
        said.append(f"It still needs these variables of the notebook: {', '.join(module.variables)}.")
    if module.variables_at_import:
        said.append(f"It cannot be imported until you define these in it: {', '.join(module.variables_at_import)}.")
    return "\n".join([*said, *left_out])


def _stamped(text: str) -> str:
    return f"{_STAMP}{digest(text)[:16]}\n{text}"


def _write(path: Path, text: str) -> None:
    try:
        if path.exists():
            old = path.read_text("utf-8", errors="replace")
            if old != _stamped(old.partition("\n")[2]):
                why = "has been edited since it was exported" if old.startswith(_STAMP) else "was not exported here"
                raise SettingError(f"{path} {why}, so it stays as it is. Choose another name, or delete it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_stamped(text), "utf-8")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from None
