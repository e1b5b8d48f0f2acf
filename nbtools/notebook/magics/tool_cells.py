"""From the text of a `%%tool` cell to tools."""

import ast
import dis
import inspect
import re
import textwrap
from collections.abc import Iterator
from types import CodeType
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from ..._util.text import shorten
from ...errors import ToolDefinitionError
from ...tools.tool import Options, Tool, tool

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)

cell_texts: WeakKeyDictionary[Any, tuple[str, str]] = WeakKeyDictionary()
"""For the function of each cell that is itself a tool: its signature, and its body as plain Python."""


def define(shell: Any, header: str, body: str, **options: Unpack[Options]) -> list[Tool]:
    """With a `header`, the cell itself is the tool."""
    __tracebackhide__ = True
    typed = getattr(getattr(shell.displayhook.exec_result, "info", None), "raw_cell", None) or ""
    above = re.match(r"([ \t]*(#.*|\r)?\n)*", typed)
    first_line = above[0].count("\n") + 1 if above else 1
    body = textwrap.dedent(body)
    try:
        # The magic's own line becomes a comment, so that a traceback's line numbers are the cell's.
        module, filename, _ = parse_cell(shell, "#\n" * (first_line - 1) + f"# %%tool\n{body}")
        node = as_function(header, module.body, first_line) if header else None
        code = shell.compile(ast.Module([node], []) if node else module, filename, "exec")
    except SyntaxError as error:
        line = f": {shorten(error.text.strip(), 200)}" if error.text else ""
        raise ToolDefinitionError(f"{type(error).__name__} ({error.msg}) in line {error.lineno}{line}") from None
    if node is None:
        names = _public_functions(module)
        exec(code, shell.user_global_ns, shell.user_ns)
        return [tool(shell.user_ns.get(name), **options) for name in names]
    made: dict[str, Any] = {}
    try:
        exec(code, shell.user_global_ns, made)
    except Exception as error:  # only the signature has run
        raise ToolDefinitionError(f"{node.name} cannot be a tool: {type(error).__name__}: {error}.") from None
    function = made[node.name]
    _refuse_shadowing(node, function.__code__, shell.user_ns)
    defined = Tool(function, source=f"%%tool {header}\n{body}".rstrip(), **options)
    cell_texts[function] = (header, shell.transform_cell(body))
    shell.user_ns[node.name] = function
    return [defined]


def parse_cell(shell: Any, text: str) -> tuple[ast.Module, str, str]:
    """A cell's tree, the file name under which tracebacks find its lines, and its text as plain Python."""
    source = shell.transform_cell(text)
    number = getattr(shell.displayhook.exec_result, "execution_count", None) or shell.execution_count
    filename = shell.compile.cache(source, number, text)
    return ast.parse(source, filename), filename, source


def _public_functions(module: ast.Module) -> list[str]:
    defined = (node.name for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    names = [name for name in dict.fromkeys(defined) if not name.startswith("_")]
    if not names:
        raise ToolDefinitionError(
            "The cell defines no function without a leading _. Define one, or make the cell itself the tool: "
            "%%tool name(parameters)"
        )
    return names


def as_function(header: str, body: list[ast.stmt], line: int) -> ast.FunctionDef | ast.AsyncFunctionDef:
    waits = any(isinstance(n, ast.Await | ast.AsyncFor | ast.AsyncWith) for n in _own_nodes(body))
    try:
        (node,) = ast.parse(f"{def_line(header, waits)} pass").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        node = ast.Pass()
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or len(node.body) != 1:
        raise ToolDefinitionError(
            "After its options, %%tool takes nothing, or a signature such as top_rows(column: str, n: int = 5)."
        )
    if len(body) <= (ast.get_docstring(ast.Module(body, [])) is not None):
        raise ToolDefinitionError(f"The cell has no code for {node.name} to run.")
    if isinstance(last := body[-1], ast.FunctionDef | ast.AsyncFunctionDef) and last.name == node.name:
        raise ToolDefinitionError(f"The cell defines {node.name} itself, so leave the signature off the %%tool line.")
    if isinstance(last, ast.Expr):
        body[-1] = ast.copy_location(ast.Return(last.value), last)
    ast.increment_lineno(node, line - 1)
    node.body, node.end_lineno = body, last.end_lineno
    return node


def def_line(header: str, is_async: bool) -> str:
    signature = re.sub(r"^(async\s+)?(def\s+)?", "", header).rstrip(": ")
    return f"async def {signature}:" if is_async else f"def {signature}:"


def _own_nodes(nodes: list[Any]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(list(ast.iter_child_nodes(node)))


def _refuse_shadowing(node: ast.FunctionDef | ast.AsyncFunctionDef, code: CodeType, notebook: dict[str, Any]) -> None:
    """A local that is read before it is assigned means the notebook's variable, which the assignment hides."""
    arguments = inspect.getargs(code)
    parameters = [*arguments.args, arguments.varargs, arguments.varkw]
    unassigned = {*code.co_varnames, *code.co_cellvars} - {*parameters}
    read_on: dict[str, object] = {}
    # Behind a condition in a loop, a name may well have been assigned on an earlier pass.
    loops = [loop for loop in ast.walk(node) if isinstance(loop, ast.For | ast.AsyncFor | ast.While)]
    branches = [branch for loop in loops for branch in ast.walk(loop) if isinstance(branch, ast.If | ast.IfExp)]
    doubtful = {line for branch in branches for line in range(branch.lineno, (branch.end_lineno or 0) + 1)}
    for action, variable, line in _uses(code):
        if variable in unassigned and action == "LOAD":
            if line not in doubtful:
                read_on[variable] = line
        elif variable in unassigned:
            unassigned.remove(variable)
            if variable in read_on and (variable in notebook or read_on[variable] == line):
                raise ToolDefinitionError(
                    f"{node.name} reads {variable} and then assigns it, but assignments in a tool are local. "
                    f"Add `global {variable}` to change the notebook's variable, or assign to another name."
                )


def _uses(code: CodeType) -> Iterator[tuple[str, str, object]]:
    """Each LOAD and STORE of a local, with its line, in the order of the compiled code."""
    for step in dis.get_instructions(code):
        line = step.positions and step.positions.lineno
        if isinstance(step.argval, CodeType) and step.argval.co_name.endswith(("comp>", "genexpr>")):
            yield from (("LOAD", variable, line) for variable in step.argval.co_freevars)
        # Newer Pythons fuse two steps into one, as in STORE_FAST_LOAD_FAST.
        actions = re.findall("(LOAD|STORE)_(FAST|DEREF)(?!_AND_CLEAR)", step.opname)
        variables = step.argval if len(actions) == 2 else [step.argval]
        for (action, how), variable in zip(actions, variables, strict=False):
            if how == "DEREF" or variable not in code.co_cellvars:  # or else it only builds a closure
                yield action, variable, line
