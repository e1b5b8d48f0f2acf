"""Catches what child processes and C code write while a `review` tool, or a model's own code, runs.

They write straight to file descriptors 1 and 2, which the whole process shares. So those lead to a pipe of ours for as
long as any such tool runs, and Python's own streams are sent round it.
"""

import codecs
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

MIXED = "[A child process printed while several review calls ran. Nobody can tell whose it was, so it is dropped.]\n"


class _Diversion:
    """One period during which the descriptors lead to our pipe."""

    def __init__(self) -> None:
        self.sinks: list[Callable[[str], None]] = []
        self.shared = False
        self.saved: dict[int, int] = {}
        self._told: list[Callable[[str], None]] = []
        self._mark = os.urandom(16).hex().encode()
        self._marks_read = threading.Semaphore(0)
        _flush()
        source, self._pipe = os.pipe()
        threading.Thread(target=self._read, args=[source], name="nbtools-output", daemon=True).start()
        for descriptor in (1, 2):
            with suppress(OSError):  # A process may have none.
                self.saved[descriptor] = os.dup(descriptor)
                os.dup2(self._pipe, descriptor)

    def catch_up(self) -> None:
        """Wait until all that was written so far has reached its sink."""
        os.write(self._pipe, self._mark)
        self._marks_read.acquire(timeout=5)

    def end(self) -> None:
        for descriptor, saved in self.saved.items():
            os.dup2(saved, descriptor)
            os.close(saved)
        os.close(self._pipe)

    def _read(self, source: int) -> None:
        """This goes on, and drops what it reads, while a child that outlives the call holds the pipe open."""
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        while chunk := os.read(source, 1 << 20):  # That is more than a pipe holds, so a mark is never split.
            if text := decode(chunk.replace(self._mark, b"")):
                self._deliver(text)
            for _ in range(chunk.count(self._mark)):
                self._marks_read.release()
        os.close(source)

    def _deliver(self, text: str) -> None:
        for sink in list(self.sinks):
            if not self.shared:
                sink(text)
            elif sink not in self._told:
                self._told.append(sink)
                sink(MIXED)


_lock = threading.RLock()
_diversion: _Diversion | None = None


def _forget() -> None:
    """A forked child has neither the thread that reads the pipe, nor any that may have held the lock."""
    global _lock, _diversion
    _lock = threading.RLock()
    _diversion = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


@contextmanager
def diverted(sink: Callable[[str], None]) -> Iterator[None]:
    """What is written to the descriptors meanwhile goes to `sink`."""
    global _diversion
    with _lock:
        catch_up()
        diversion = _diversion = _diversion or _Diversion()
        diversion.shared |= bool(diversion.sinks)
        diversion.sinks.append(sink)
    try:
        yield
    finally:
        with _lock:
            try:
                _flush()
                diversion.catch_up()
            finally:
                diversion.sinks.remove(sink)
                if not diversion.sinks:
                    _diversion = None
                    diversion.end()


def catch_up() -> None:
    with _lock:
        if _diversion:
            _diversion.catch_up()


def write_around(stream: Any, text: str) -> bool:
    """Write text that is no tool's to where the stream led before, if it now leads to our pipe."""
    if _diversion is None:
        return False
    with _lock, suppress(AttributeError, OSError, ValueError):  # Not every stream has a descriptor.
        if _diversion and (saved := _diversion.saved.get(stream.fileno())):
            with open(saved, "w", encoding=stream.encoding, errors=stream.errors, closefd=False) as before:
                before.write(text)
            return True
    return False


def _flush() -> None:
    """Text that waits in a buffer, Python's or C's, must reach the descriptor that it was written for."""
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError):
            if stream:
                stream.flush()
    with suppress(ImportError, OSError, TypeError, AttributeError):  # Windows has no C library by this name.
        import ctypes

        ctypes.CDLL(None).fflush(None)
