"""How one loop serves both `ask` and `ask_async`.

The loop is a coroutine that waits in one way only: `await runner.pause()`, which comes back when
a thread rings or a tick has passed. `Blocking` steps that coroutine by hand, with no event loop,
so tools stay on the caller's thread. `Awaiting` leaves it to asyncio.
"""

import asyncio
import threading
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .._util.interrupts import interruptible, take_interrupt

T = TypeVar("T")
Job = Coroutine[Any, Any, T]
TICK = 0.05

Poll = Callable[[float], bool]
"""Lets a front end take clicks. It may block for up to the seconds given, and says whether it did."""


class Runner(ABC):
    def __init__(self, poll: Poll) -> None:
        self._poll = poll

    @abstractmethod
    def wake(self, *_: object) -> None:
        """End the current pause. Any thread may call this."""

    @abstractmethod
    async def pause(self) -> None: ...

    @abstractmethod
    async def resolve(self, awaitable: Awaitable[T]) -> T:
        """Wait for the user's own async code."""

    async def until(self, ready: Callable[[], object]) -> None:
        while not ready():
            await self.pause()

    def spawn(self, work: Callable[[], T]) -> Future[T]:
        """Start blocking work on a thread that never holds up the interpreter's exit."""
        future: Future[T] = Future()

        def target() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            self.wake()

        threading.Thread(target=target, name="nbtools", daemon=True).start()
        return future


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield


_threads = threading.local()


class Blocking(Runner):
    def __init__(self, poll: Poll) -> None:
        super().__init__(poll)
        self._bell: SimpleQueue[None] = SimpleQueue()

    def wake(self, *_: object) -> None:
        if self._bell.empty():
            self._bell.put(None)

    async def pause(self) -> None:
        await _suspend()
        take_interrupt()

    async def resolve(self, awaitable: Awaitable[T]) -> T:
        # The caller's own loop, since the tool may use clients and tasks that belong to it.
        if loop := asyncio._get_running_loop():
            import nest_asyncio2

            nest_asyncio2.apply(loop)
        else:
            loop = _threads.loop = getattr(_threads, "loop", None) or asyncio.new_event_loop()
        task = asyncio.ensure_future(awaitable, loop=loop)
        try:
            with interruptible():
                return loop.run_until_complete(task)
        finally:
            if task.cancel():
                loop.run_until_complete(asyncio.wait([task], timeout=1))

    def run(self, jobs: Iterable[Job[T]], width: int = 1) -> list[T]:
        """Run the jobs, `width` of them at a time, and return their values as they ended."""
        waiting, values = iter(jobs), []
        active: list[Job[T]] = []
        try:
            while active := active + list(islice(waiting, width - len(active))):
                for job in tuple(active):
                    try:
                        job.send(None)
                    except StopIteration as end:
                        active.remove(job)
                        values.append(end.value)
                        self.wake()
                if not self._poll(TICK if self._bell.empty() else 0):
                    with suppress(Empty):
                        self._bell.get(timeout=TICK)
        finally:
            for job in active:
                job.close()
        return values


class Awaiting(Runner):
    def __init__(self, poll: Poll) -> None:
        super().__init__(poll)
        self._loop = asyncio.get_running_loop()
        self._bell = asyncio.Event()
        self._rung = False

    def wake(self, *_: object) -> None:
        if not self._rung:
            self._rung = True
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                self._loop.call_soon_threadsafe(self._bell.set)

    async def pause(self) -> None:
        # The timer also wakes the loop for ipykernel's interrupt handler. Clicks and threads wake, so it can be slow.
        timer = self._loop.call_later(2 * TICK, self._bell.set)
        try:
            await self._bell.wait()
        finally:
            timer.cancel()
        self._bell.clear()
        self._rung = False
        self._poll(0)

    async def resolve(self, awaitable: Awaitable[T]) -> T:
        task = asyncio.ensure_future(awaitable)
        task.add_done_callback(self.wake)
        try:
            await self.until(task.done)
            return task.result()
        finally:
            task.cancel()

    async def run(self, job: Job[T]) -> T:
        try:
            return await job
        except KeyboardInterrupt:  # out of a task, it would stop the loop, and with it the kernel
            raise asyncio.CancelledError from None
