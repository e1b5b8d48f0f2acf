"""Lets widget messages through while a cell runs. Only this module and rerun.py use ipykernel's private attributes.

The problem: a click travels on the shell channel, and the kernel takes no message from that channel until the running
cell ends. So a cell that waits for a click would wait for ever. Re-entering the kernel's event loop is no way out: it
deadlocks on some versions, and on others it runs the queued cells early, or delivers a click before the edit.

The way round it: the channel hands each message to a callback, and the kernel's own callback only queues it. For the
length of a run `Pump` puts a filter in that callback's place:

    shell socket -> filter -> a widget or info message -> its handler, at once
                           -> anything else            -> the kernel's callback, and so its queue

A waiting run calls `step`, which reads the socket. Since cells still pass through the kernel's queue, their order,
their counts and their abort after an error stay the kernel's business.
"""

import builtins
import inspect
import time
from contextlib import closing, suppress
from typing import Any, ClassVar

from ..._util.text import Json
from .rerun import Rerun

_GREETINGS = {"comm_info_request", "kernel_info_request"}  # A page sends these as it connects.
_FROM_WIDGETS = {"comm_open", "comm_msg"}  # Even a page with no widgets sends `comm_close`, to refuse them.
_AT_ONCE = {"comm_close", *_FROM_WIDGETS, *_GREETINGS}

vanished_cells: set[str] = set()
"""Those that were deleted while their card waited. JupyterLab reports no deletion that is made while a cell runs."""


def request(kernel: Any) -> dict[str, Any]:
    """The message that the kernel is answering."""
    return kernel.get_parent("shell") if hasattr(kernel, "get_parent") else {}


def running_cell(shell: Any) -> int | None:
    """A number that changes when the cell ends. The kernel owns `input` for just as long as a cell runs."""
    return shell.execution_count if builtins.input == getattr(shell.kernel, "raw_input", None) else None


class Pump:
    """The filter, for one run. Raises AttributeError if this kernel is not built as we know it."""

    _active: ClassVar[list["Pump"]] = []  # Runs that overlap in one cell share the filter.
    _original: ClassVar[Any] = None

    def __init__(self, shell: Any) -> None:
        kernel = self._kernel = shell.kernel
        if thread := getattr(kernel, "shell_channel_thread", None):  # In 7.x the outer stream is that thread's.
            self._stream = thread.manager.get_shell_channel_to_subshell_pair(None).to_stream
            self._reply = thread.manager.get_subshell_to_shell_channel_socket(None)
        else:
            self._stream = self._reply = kernel.shell_stream
        if not (self._stream._recv_callback and kernel._publish_status and kernel.shell_handlers):
            raise AttributeError("the shell stream has no callback")
        message = request(kernel)
        self._parent = (kernel._parent_ident["shell"], message)
        self._shell = shell
        self.cell = running_cell(shell)
        self.cell_id: str = message.get("metadata", {}).get("cellId", "")
        self.session: str = message.get("header", {}).get("session", "")  # names the page that ran the cell
        self.heard: dict[str, float] = {}  # when each page last sent a widget message
        self.greeted = 0.0  # when another page last connected
        self.rerun = Rerun(kernel, message)

    @property
    def outlived(self) -> bool:
        return running_cell(self._shell) != self.cell

    def start(self) -> None:
        if not Pump._active:
            Pump._original = self._stream._recv_callback
            self._stream.on_recv(Pump._filter, copy=False)
        Pump._active.append(self)

    def stop(self) -> None:
        if self in Pump._active:
            Pump._active.remove(self)
            if not Pump._active:
                self._stream.on_recv(Pump._original, copy=False)

    def step(self, timeout: float) -> None:
        """Handle what has arrived, waiting up to `timeout` for something to."""
        if self._stream.socket.poll(timeout * 1000) or self._stream.sending():
            self._stream.flush()

    def publish(self, data: Json, metadata: Json, display_id: str, update: bool) -> None:
        """Display in this run's cell, from any thread, and past the capture of a tool that is running."""
        content = {"data": data, "metadata": metadata, "transient": {"display_id": display_id}}
        kind = "update_display_data" if update else "display_data"
        self._kernel.session.send(self._kernel.iopub_socket, kind, content, self._parent[1], ident=kind.encode())

    @staticmethod
    def _filter(frames: list[Any]) -> Any:
        pump = next((pump for pump in Pump._active if not pump.outlived), None)
        with suppress(Exception):  # Not every frame is a message.
            if pump:
                session = pump._kernel.session
                idents, rest = session.feed_identities(frames, copy=False)
                header = session.unpack(rest[1].bytes)  # This only peeks, since a signature can be checked just once.
                if header["msg_type"] in _AT_ONCE:
                    return pump._handle(idents, rest)
                if header["msg_type"] == "execute_request":
                    for each in Pump._active:
                        each.rerun.see(header, session.unpack(rest[3].bytes))
        return Pump._original(frames)

    def _handle(self, idents: Any, frames: list[Any]) -> None:
        from ipykernel.kernelbase import Kernel

        kernel = self._kernel
        hooks = self._shell.events.callbacks
        message = kernel.session.deserialize(frames, content=True, copy=False)
        kind = message["header"]["msg_type"]
        sender = message["header"].get("session", "")
        for pump in Pump._active:
            if kind in _FROM_WIDGETS:
                pump.heard[sender] = time.monotonic()
            elif kind in _GREETINGS and sender != pump.session:
                pump.greeted = time.monotonic()
        # The base class's method leaves print and display with the cell, where the subclass's would move them.
        # The hooks are held, or a click would flush the figure that the cell is still drawing.
        Kernel.set_parent(kernel, idents, message, "shell")
        held = {name: hooks[name] for name in ("pre_execute", "post_execute")}
        hooks.update({name: [] for name in held})
        try:
            kernel._publish_status("busy", "shell", message)
            result = kernel.shell_handlers[kind](self._reply, idents, message)
            if inspect.iscoroutine(result):  # The two info handlers never really wait.
                with suppress(StopIteration), closing(result):
                    result.send(None)
        except Exception:
            kernel.log.exception("nbtools could not handle a %s", kind)
        finally:
            hooks.update(held)
            Kernel.set_parent(kernel, *self._parent, "shell")
            kernel._publish_status("idle", "shell", message)  # The browser holds back edits until it sees this.
            kernel._publish_status("busy", "shell", self._parent[1])
