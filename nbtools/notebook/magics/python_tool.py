"""`python(code)`, the tool that runs a model's code in the notebook, and the way to keep that code."""

import ast
import inspect
import sys
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, Unpack

from IPython.core.displayhook import DisplayHook

from ...calls import CallRecord
from ...tools.results.figures import pyplot
from ...tools.running.outcomes import WithOutput
from ...tools.running.patches import Patches
from ...tools.tool import Options, Tool
from .tool_cells import parse_cell
from .tracebacks import short_traceback

NAME = "python"
_BEGAN = ("ok", "error", "interrupted", "replaced", "withheld")
DEFINITION = {
    "name": NAME,
    "description": (
        "Run Python code in the user's Jupyter notebook, as a cell. Its variables and imports are there, and yours "
        "stay for later calls. You get what the code prints, displays and plots, and the value of its last line."
    ),
    "parameters": {
        "type": "object",
        "properties": {"code": {"type": "string", "description": "The cell's code."}},
        "required": ["code"],
        "additionalProperties": False,
    },
}


class Python:
    """Runs code in the notebook's namespace."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._succeeded: set[str] = set()  # The record of a result that was withheld or replaced does not tell.

    def tool(self, **options: Unpack[Options]) -> Tool:
        def python(code: str) -> Any:
            """Runs the code in the notebook's namespace, as a cell would."""
            return self._run(code)

        made = Tool.from_schema(DEFINITION, python, **options)
        made.runs_code = True
        return made

    def _run(self, code: str) -> WithOutput | Awaitable[WithOutput]:
        """Code that does not await runs outside any coroutine, so that it may start an event loop of its own."""
        self._succeeded.discard(code)
        try:
            parts = _compile(self._shell, code)
            if any(part.co_flags & inspect.CO_COROUTINE for part in parts):
                return self._run_async(code, parts)
            with _exit_ends_only_the_code(self._shell):
                values = [self._evaluate(part) for part in parts]
        except (Exception, SystemExit) as error:
            return WithOutput(error=short_traceback(error, self._shell))
        return self._success(code, values[-1])

    async def _run_async(self, code: str, parts: list[CodeType]) -> WithOutput:
        try:
            with _exit_ends_only_the_code(self._shell):
                for part in parts:
                    value = self._evaluate(part)
                    if part.co_flags & inspect.CO_COROUTINE:
                        value = await value
        except (Exception, SystemExit) as error:
            return WithOutput(error=short_traceback(error, self._shell))
        return self._success(code, value)

    def _evaluate(self, part: CodeType) -> Any:
        return eval(part, self._shell.user_global_ns, self._shell.user_ns)

    def _success(self, code: str, value: Any) -> WithOutput:
        self._succeeded.add(code)
        if isinstance(value, Iterator):  # To send it would use it up, which showing it in a cell does not.
            return WithOutput(f"[A {type(value).__name__}, which has not been read.]")
        return WithOutput(value)

    def code_of(self, calls: Sequence[CallRecord]) -> str:
        """The code of the calls that succeeded, as it was allowed, joined into one cell."""
        kept = [call for call in calls if _code(call).strip() and self._went_well(call)]
        pieces = []
        for call in kept:
            code = _code(call).strip("\n")
            if code.lstrip().startswith("%%"):  # A cell magic works only on a cell's first line, and takes in the rest.
                code = self._shell.transform_cell(code).strip()
            if call is not kept[-1] and _left_a_figure(call):  # The next piece would draw over it.
                code += "\nimport matplotlib.pyplot as plt\nplt.show()"
            pieces.append(code)
        return "\n\n".join(pieces)

    def failures(self, calls: Sequence[CallRecord]) -> int:
        """How many calls began to run their code, and did not get to its end."""
        began = [call for call in calls if _code(call) and call.status in _BEGAN]
        return sum(not self._went_well(call) for call in began)

    def _went_well(self, call: CallRecord) -> bool:
        return call.status == "ok" or (call.status in ("replaced", "withheld") and _code(call) in self._succeeded)


def _code(call: CallRecord) -> str:
    return str((call.arguments or {}).get("code", "")) if call.name == NAME else ""


def _left_a_figure(call: CallRecord) -> bool:
    drew = call.sent is not None and bool(call.sent.images) and pyplot() is not None
    return drew and not _code(call).rstrip().endswith(".show()")


@contextmanager
def _exit_ends_only_the_code(shell: Any) -> Iterator[None]:
    """IPython's `exit()` would let the code go on, and then end the kernel with all its variables."""
    with Patches() as patches:
        if hasattr(shell, "ask_exit"):
            patches.wrap(shell, "ask_exit", lambda original: sys.exit())
        yield


def _compile(shell: Any, code: str) -> list[CodeType]:
    """The statements, and then the last expression, unless a semicolon silences it."""
    module, filename, source = parse_cell(shell, code)
    flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    last = module.body[-1] if module.body else None
    if not isinstance(last, ast.Expr) or _ends_in_semicolon(source):
        return [compile(module, filename, "exec", flags)]
    module.body.pop()
    return [compile(module, filename, "exec", flags), compile(ast.Expression(last.value), filename, "eval", flags)]


def _ends_in_semicolon(source: str) -> bool:
    check = getattr(DisplayHook, "semicolon_at_end_of_expression", None)  # IPython 7 lacks it.
    return bool(check(source)) if check else source.rstrip().endswith(";")
