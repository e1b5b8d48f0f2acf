"""From a name in the notebook to the code that made it: an import, a function, a class, or a tool cell's assignment."""

import ast
import builtins
import inspect
import linecache
import re
import symtable
import sys
import textwrap
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._util.text import SECRET_PARAMETER
from ...tools.tool import Tool
from . import tool_cells

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_TOOL_LINE = re.compile(r"\A(\s*#.*\n)*\s*%%tool\b.*")


@dataclass(frozen=True)
class Piece:
    """Top-level code that binds a name."""

    text: str
    is_import: bool = False

    @cached_property
    def needs_at_once(self) -> list[str]:
        """The names that it reads when it runs: in decorators, defaults, annotations and class bodies."""
        return [*_globals_read(self._symbols, into_functions=False), *_quoted_types(ast.parse(self.text))]

    @cached_property
    def needs(self) -> list[str]:
        """Those, and the names that its functions read when they are called."""
        return list(dict.fromkeys([*self.needs_at_once, *_globals_read(self._symbols, into_functions=True)]))

    @cached_property
    def _symbols(self) -> symtable.SymbolTable:
        return symtable.symtable(self.text, "<export>", "exec")


def _globals_read(table: symtable.SymbolTable, into_functions: bool) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and (symbol.is_referenced() or (symbol.is_declared_global() and into_functions)):
            yield symbol.get_name()
    for child in table.get_children():
        if into_functions or child.get_type() != "function" or child.get_name().endswith(("comp", "genexpr")):
            yield from _globals_read(child, into_functions)


def _quoted_types(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        annotation = getattr(node, "annotation", None)
        parts = [annotation]
        while parts:
            part = parts.pop()
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                with suppress(SyntaxError):
                    yield from (name.id for name in ast.walk(ast.parse(part.value)) if isinstance(name, ast.Name))
            elif part and not (isinstance(part, ast.Subscript) and _holds_values(part)):
                parts += ast.iter_child_nodes(part)


def _holds_values(subscript: ast.Subscript) -> bool:
    return ast.unparse(subscript.value).endswith(("Literal", "Annotated"))


@dataclass(frozen=True)
class _Binding:
    """A statement that has bound a name, in a cell with these lines."""

    node: ast.stmt
    source: str
    in_tool_cell: bool


class Finder:
    """Searches the cells that have run, the latest first."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.namespace = shell.user_ns
        self._bindings: dict[str, list[_Binding]] = {}
        for typed in dict.fromkeys(reversed(shell.history_manager.input_hist_raw)):
            tool_line = _TOOL_LINE.match(typed)
            if tool_line and "(" in tool_line[0].rpartition("%%tool")[2].partition("#")[0]:
                continue  # The cell is a function's body.
            with suppress(SyntaxError, ValueError):
                source = shell.transform_cell(typed[tool_line.end() :] if tool_line else typed)
                top = ast.parse(source).body
                for node in reversed(list(_statements(top))):
                    for name in _bound_by(node):
                        binding = _Binding(node, source, bool(tool_line) and node in top)
                        self._bindings.setdefault(name, []).append(binding)

    def is_own(self, value: Any) -> bool:
        """Whether it is a function or a class that was written in this notebook."""
        value = inspect.unwrap(value) if callable(value) else value
        if inspect.isfunction(value):
            return value.__globals__ is self._shell.user_global_ns
        return inspect.isclass(value) and value.__module__ == self.namespace.get("__name__")

    def is_builtin(self, name: str) -> bool:
        """Whether this is IPython's stand-in for a builtin, such as its `open`."""
        from_ipython = self._shell.user_ns_hidden
        return hasattr(builtins, name) and name in from_ipython and from_ipython[name] is self.namespace[name]

    def piece(self, name: str) -> Piece | None:
        """None for a variable, whose value must not be written."""
        value, bindings = self.namespace[name], self._bindings.get(name, [])
        if self.is_own(value) and not inspect.isclass(value) and inspect.unwrap(value).__name__ == name:
            return self.function(value)
        if bindings:
            node = bindings[0].node
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports = [b.node for b in bindings if isinstance(b.node, ast.Import)] if _is_dotted(node) else [node]
                return Piece("\n".join(sorted({_import_of(one, name) for one in imports})), is_import=True)
            is_code = self.is_own(value) or typing.get_origin(value) is not None
            is_tools_own = bindings[0].in_tool_cell and not SECRET_PARAMETER.search(name)
            if (is_code or is_tools_own) and _binds_whole(node, name):
                return Piece(_text_of(node, bindings[0].source))
        return importable(value, name)

    def function(self, function: Any) -> Piece | None:
        """The very code of a notebook's function, even if its name has since been given to another."""
        function = inspect.unwrap(function)
        if texts := tool_cells.cell_texts.get(function):
            return Piece(_cell_as_function(*texts))
        code = function.__code__
        source = "".join(linecache.getlines(code.co_filename))
        with suppress(SyntaxError):
            for node in _statements(ast.parse(source).body):
                if getattr(node, "name", None) == code.co_name and _first_line(node) == code.co_firstlineno:
                    return Piece(_text_of(node, source))
        return None


def importable(value: Any, name: str) -> Piece | None:
    """An import of a module, or of a function or class that one holds, under this name."""
    if inspect.ismodule(value):
        statement, own_name = f"import {value.__name__}", value.__name__
    else:
        module, own_name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        held = getattr(sys.modules.get(module), own_name, None) if isinstance(own_name, str) else None
        is_held = held is value or (isinstance(held, Tool) and held.function is value)
        if module == "__main__" or held is None or not is_held:
            return None
        statement = f"from {module} import {own_name}"
    return Piece(statement if own_name == name else f"{statement} as {name}", is_import=True)


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Those that run at the top level, inside `if`, `try` and the like too."""
    for node in body:
        yield node
        if not isinstance(node, _DEFINITIONS):
            yield from _statements([child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)])


def _bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, _DEFINITIONS):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [_imported_name(alias) for alias in node.names]
    targets = getattr(node, "targets", None) or filter(None, [getattr(node, "target", None)])
    names = (name for target in targets for name in ast.walk(target) if isinstance(name, ast.Name))
    return [name.id for name in names]  # `table[key] = ...` counts, as the first assignment no longer tells it all


def _binds_whole(node: ast.stmt, name: str) -> bool:
    """A definition, or a plain `name = ...` that does not build on an earlier value."""
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return isinstance(node, _DEFINITIONS)
    uses = [type(one.ctx) for one in ast.walk(node) if isinstance(one, ast.Name) and one.id == name]
    return uses == [ast.Store]


def _imported_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_dotted(node: ast.Import | ast.ImportFrom) -> bool:
    """`import a.b` and `import a.c` both bind `a`, and both may be needed."""
    return isinstance(node, ast.Import) and not any(alias.asname for alias in node.names)


def _import_of(node: ast.Import | ast.ImportFrom, name: str) -> str:
    names = [alias for alias in node.names if _imported_name(alias) == name]
    return ast.unparse(ast.Import(names) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, names, 0))


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _text_of(node: ast.stmt, source: str) -> str:
    """As it was typed, comments and all, unless moving it to the margin would change its meaning."""
    text = textwrap.dedent("\n".join(source.replace("\r\n", "\n").split("\n")[_first_line(node) - 1 : node.end_lineno]))
    return _faithful(text, node)


def _faithful(text: str, node: ast.stmt) -> str:
    with suppress(SyntaxError):
        if ast.dump(ast.parse(text)) == ast.dump(ast.Module([node], [])):
            return text
    return ast.unparse(node)


def _cell_as_function(header: str, body: str) -> str:
    """The function that `%%tool name(parameters)` made of a cell."""
    body = body.replace("\r\n", "\n")
    module = ast.parse(body)
    statements = module.body
    lines = body.rstrip().split("\n")
    if isinstance(last := statements[-1], ast.Expr):
        line = lines[last.lineno - 1].encode()  # Columns count bytes.
        lines[last.lineno - 1] = (line[: last.col_offset] + b"return " + line[last.col_offset :]).decode()
    strings = [node for node in ast.walk(module) if isinstance(node, ast.Constant | ast.JoinedStr)]
    first = statements[0]
    if isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant) and isinstance(first.value.value, str):
        strings.remove(first.value)  # A docstring is the one string that means the same when it is indented.
        first.value.value = re.sub(r"\n(?!\n)", "\n    ", first.value.value)
    inside_strings = {line for n in strings for line in range(n.lineno + 1, (n.end_lineno or 0) + 1)}
    indented = [line if number in inside_strings or not line else f"    {line}" for number, line in enumerate(lines, 1)]
    node = tool_cells.as_function(header, statements, 1)
    return _faithful("\n".join([tool_cells.def_line(header, isinstance(node, ast.AsyncFunctionDef)), *indented]), node)
