"""Hands a call to an executor in another process, such as Dask's."""

import asyncio
import dis
import io
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..calls import ToolCall
from ..errors import ToolDefinitionError
from .invoke import Outcome, finish, invoke
from .tool import Tool


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # A tool that calls another needs only its function.
        return (partial, (value.function,)) if isinstance(value, Tool) else super().reducer_override(value)


def submit(executor: Executor, function: Callable[[], Any], call: ToolCall) -> Future[Outcome]:
    buffer = io.BytesIO()
    _Pickler(buffer).dump((function, call))
    # Dask would run two equal jobs only once, so each is made different.
    return executor.submit(_work, buffer.getvalue(), uuid.uuid4().hex)


def _work(job: bytes, _unique: str) -> Outcome:
    function, call = pickle.loads(job)
    return asyncio.run(finish(invoke(function, call), call))


def check_tools(executor: Executor, tools: Iterable[Tool]) -> None:
    for tool in () if isinstance(executor, ThreadPoolExecutor) else tools:
        function = tool.function.func if isinstance(tool.function, partial) else tool.function
        if tool.parallel and not tool.once and (name := next(_assigned(function, set()), None)):
            raise ToolDefinitionError(
                f"{tool.name} assigns to the notebook variable {name!r}, and on an executor it would change only "
                "a copy. Return the value, or do not mark the tool parallel."
            )


def _assigned(function: object, seen: set[object]) -> Iterator[str]:
    """Globals that a function, or a helper from its notebook, rebinds (`x = `) or stores into (`x[k] = `)."""
    if not isinstance(function, FunctionType) or function in seen or function.__module__ != "__main__":
        return
    seen.add(function)
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        loaded = {}  # by where they start in the source, which is also where a store into them starts
        for step in dis.get_instructions(code):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                yield step.argval
            elif step.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(step.argval)
                yield from _assigned(value.function if isinstance(value, Tool) else value, seen)
                if not isinstance(value, ModuleType):
                    loaded[start] = step.argval
            elif step.opname in ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR") and start in loaded:
                yield loaded[start]
