"""How one loop serves `ask`, `ask_async` and `map`.

The loop is a coroutine that waits in one way only: `await driver.until(ready)`. `Awaiting` leaves that to asyncio.
`Blocking` steps the coroutine by hand, with no event loop. A kernel's own loop is already running and cannot be
entered again safely, and a loop on another thread would take tools away from the caller's thread, where a connection
made in a cell belongs.
"""

import asyncio
import threading
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .._util.interrupts import interruptible, running_loop, take_interrupt

T = TypeVar("T")
Job = Coroutine[Any, Any, T]
Ready = Callable[[], object]
TICK = 0.05

Poll = Callable[[float], bool]
"""Lets a UI take clicks. It may block for up to the seconds given, and says whether it did."""


class Driver(ABC):
    """Runs the loop's coroutine, and lets the UI take clicks while it waits."""

    def __init__(self, poll: Poll) -> None:
        self._poll = poll
        self.on_interrupt: Callable[[KeyboardInterrupt], None] | None = None  # takes one in place of the loop

    @abstractmethod
    def wake(self, *_: object) -> None:
        """Have what is waited for looked at now, and not at the next tick. Any thread may call this."""

    @abstractmethod
    async def until(self, ready: Ready) -> None: ...

    @abstractmethod
    async def resolve(self, awaitable: Awaitable[T]) -> T:
        """Wait for the user's own async code."""

    def take_interrupt(self) -> None:
        try:
            take_interrupt()
        except KeyboardInterrupt as interrupt:
            if self.on_interrupt is None:
                raise
            self.on_interrupt(interrupt)


@types.coroutine
def _suspend(ready: Ready) -> Generator[Ready, None, None]:
    yield ready


_threads = threading.local()


class Blocking(Driver):
    """Holds the caller's thread until the jobs are done."""

    def __init__(self, poll: Poll) -> None:
        super().__init__(poll)
        self._wakes: SimpleQueue[None] = SimpleQueue()

    def wake(self, *_: object) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    async def until(self, ready: Ready) -> None:
        if not ready():
            await _suspend(ready)

    async def resolve(self, awaitable: Awaitable[T]) -> T:
        # The caller's own loop, since the tool may use clients and tasks that belong to it.
        if loop := running_loop():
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
        active: dict[Job[T], Ready | None] = {}  # each with what it waits for
        try:
            while active := active | dict.fromkeys(islice(waiting, width - len(active))):
                for job, ready in list(active.items()):
                    if ready and not ready():
                        continue
                    try:
                        active[job] = job.send(None)
                    except StopIteration as end:
                        del active[job]
                        values.append(end.value)
                    self.wake()  # what one job did may be what another waits for
                self._rest()
        except BaseException as error:
            for job in active:  # each learns why it ends, and tidies up
                with suppress(BaseException):
                    job.throw(error)
                job.close()
            raise
        return values

    def _rest(self) -> None:
        if not self._poll(TICK if self._wakes.empty() else 0):
            with suppress(Empty):
                self._wakes.get(timeout=TICK)
        elif not self._wakes.empty():
            self._wakes.get()
        self.take_interrupt()


class Awaiting(Driver):
    """Leaves the event loop free while it waits."""

    def __init__(self, poll: Poll) -> None:
        super().__init__(poll)
        self._loop = asyncio.get_running_loop()
        self._event = asyncio.Event()
        self._woken = False

    def wake(self, *_: object) -> None:
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                self._loop.call_soon_threadsafe(self._event.set)

    async def until(self, ready: Ready) -> None:
        while not ready():
            # The timer also wakes the loop for ipykernel's interrupt handler.
            timer = self._loop.call_later(2 * TICK, self._event.set)
            try:
                await self._event.wait()
            finally:
                timer.cancel()
            self._event.clear()
            self._woken = False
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
