"""Hands a call to an executor in another process, such as Dask's."""

import asyncio
import dis
import io
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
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
    # Dask would run two equal jobs only once, so each is made different.
    return executor.submit(_work, _pickled((function, call)), uuid.uuid4().hex)


def _pickled(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Homebound(Outcome):
    """Travels by cloudpickle, since a process pool's own pickle cannot name a class from a notebook."""

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return pickle.loads, (_pickled(Outcome(**vars(self))),)
        except Exception as error:
            return Outcome, (None, f"The tool ran, but its result cannot leave the worker: {error}")


def _work(job: bytes, _unique: str) -> Outcome:
    function, call = pickle.loads(job)
    return _Homebound(**vars(asyncio.run(finish(invoke(function, call), call))))


def check_tools(executor: Executor, tools: Iterable[Tool]) -> None:
    if isinstance(executor, ThreadPoolExecutor):  # threads share the notebook's variables
        return
    for tool in tools:
        if tool.parallel and not tool.once and (name := next(_assigned(tool, set()), None)):
            raise ToolDefinitionError(
                f"{tool.name} changes the notebook variable {name!r}, and on an executor it would change only "
                "a copy. Return the value, or do not mark the tool parallel."
            )


_STORES = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR")
_MUTATORS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "discard", "clear", "sort"}


def _assigned(function: Any, seen: set[object]) -> Iterator[str]:
    """Globals that a function, or a helper from its notebook, changes by `x = `, `x[k] = ` or `x.append()`."""
    for kind, inner in ((Tool, "function"), (partial, "func"), (MethodType, "__func__")):
        if isinstance(function, kind):
            function = getattr(function, inner)
    if not isinstance(function, FunctionType) or function in seen or function.__module__ != "__main__":
        return
    seen.add(function)
    yield from _assigned(getattr(function, "__wrapped__", None), seen)
    codes = [function.__code__]
    for code in codes:  # which grows, as nested functions are found
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        loaded: dict[object, str] = {}  # by where they start in the source, as a store into them does
        for step, following in pairwise(dis.get_instructions(code)):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                yield step.argval
            elif step.opname in _STORES and start in loaded:
                yield loaded[start]
            elif step.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(step.argval)
                yield from _assigned(value, seen)
                mutates = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _MUTATORS
                if mutates and isinstance(value, list | dict | set):
                    yield step.argval
                if not isinstance(value, ModuleType):
                    loaded[start] = step.argval
