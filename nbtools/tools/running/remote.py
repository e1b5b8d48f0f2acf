"""Hands a call to an executor in another process, such as Dask's."""

import asyncio
import io
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import cloudpickle

from ...calls import ToolCall
from ..functions.binding import Bound, Local
from ..tool import Tool
from .copies import Copies
from .invoke import Outcome, finish, invoke


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves a `Tool`'s schema and keys behind: a tool that calls another needs only its function."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, cached_property):  # On Python 3.11 it holds a lock, so its class could not travel.
            return cached_property, (value.func,), {"attrname": value.attrname}
        return (partial, (value.function,)) if isinstance(value, Tool) else super().reducer_override(value)


def submit(executor: Executor, function: Callable[[], Any], call: ToolCall, private: bool = False) -> Future[Outcome]:
    """Run a call on a worker. Its outputs come back with its outcome, and no secret is sent along to be hidden."""
    if isinstance(function, Bound) and isinstance(function.function, Local):
        thread = ThreadPoolExecutor(1, "nbtools-tool")
        future = thread.submit(invoke, function, call, private)
        thread.shutdown(wait=False)
        return future
    # Dask would run two equal jobs only once, so each is made different.
    return executor.submit(_work, _pickled((function, call, private)), uuid.uuid4().hex)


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
    function, call, private = pickle.loads(job)
    copies = Copies(function.function if isinstance(function, Bound) else function)
    outcome = asyncio.run(finish(invoke(function, call, private), call))
    if not outcome.error and (names := copies.changed()):
        outcome.value = None
        outcome.error = (
            f"{call.name} ran on a worker, and changed only its copy of {', '.join(map(repr, names))}. The notebook's "
            "is as it was, so the result is not used. Return the new value, or do not mark the tool parallel."
        )
    return _Homebound(**vars(outcome))
