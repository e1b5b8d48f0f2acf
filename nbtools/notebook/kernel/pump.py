"""Lets widget messages through while a cell runs. Every private attribute of ipykernel that we use is here.

A running cell holds up the kernel's shell channel, so a click would wait for the cell that is waiting for it.
`Pump` puts a filter in place of that channel's callback. It handles widget traffic on the spot, and passes all
else to the kernel's own callback, which only queues it: order, counts and aborts stay the kernel's business.
"""

import builtins
import inspect
from contextlib import closing, suppress
from typing import Any, ClassVar

_AT_ONCE = {"comm_open", "comm_msg", "comm_close", "comm_info_request", "kernel_info_request"}


def request(kernel: Any) -> dict[str, Any]:
    """The message that the kernel is answering."""
    return kernel.get_parent("shell") if hasattr(kernel, "get_parent") else {}


def running_cell(shell: Any) -> int | None:
    """A number that changes when the cell ends. The kernel owns `input` for just as long as a cell runs."""
    return shell.execution_count if builtins.input == getattr(shell.kernel, "raw_input", None) else None


class Pump:
    """Raises AttributeError if this kernel is not built as we know it."""

    _active: ClassVar[list["Pump"]] = []  # runs that overlap in one cell share the filter
    _original: ClassVar[Any] = None

    def __init__(self, shell: Any) -> None:
        kernel = self._kernel = shell.kernel
        if thread := getattr(kernel, "shell_channel_thread", None):  # 7.x: the outer stream is that thread's
            self._stream = thread.manager.get_shell_channel_to_subshell_pair(None).to_stream
            self._reply = thread.manager.get_subshell_to_shell_channel_socket(None)
        else:
            self._stream = self._reply = kernel.shell_stream
        if not (self._stream._recv_callback and kernel._publish_status and kernel.shell_handlers):
            raise AttributeError("the shell stream has no callback")
        self._parent = (kernel._parent_ident["shell"], request(kernel))
        self._shell, self._cell = shell, running_cell(shell)
        self.reconnected = False  # a page has been loaded since the run began

    @property
    def outlived(self) -> bool:
        return running_cell(self._shell) != self._cell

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

    @staticmethod
    def _filter(frames: list[Any]) -> Any:
        pump = next((pump for pump in Pump._active if not pump.outlived), None)
        with suppress(Exception):  # not every frame is a message
            if pump:
                idents, rest = pump._kernel.session.feed_identities(frames, copy=False)
                # Only a peek: a signature can be checked just once.
                if pump._kernel.session.unpack(rest[1].bytes)["msg_type"] in _AT_ONCE:
                    return pump._handle(idents, rest)
        return Pump._original(frames)

    def _handle(self, idents: Any, frames: list[Any]) -> None:
        from ipykernel.kernelbase import Kernel

        kernel, hooks = self._kernel, self._shell.events.callbacks
        message = kernel.session.deserialize(frames, content=True, copy=False)
        kind = message["header"]["msg_type"]
        for pump in Pump._active:
            pump.reconnected |= kind in ("comm_info_request", "kernel_info_request")
        # The base class leaves print and display with the cell. And with these hooks on,
        # a click would flush the figure that the cell is still drawing.
        Kernel.set_parent(kernel, idents, message, "shell")
        held = {name: hooks[name] for name in ("pre_execute", "post_execute")}
        hooks.update({name: [] for name in held})
        try:
            kernel._publish_status("busy", "shell", message)
            result = kernel.shell_handlers[kind](self._reply, idents, message)
            if inspect.iscoroutine(result):  # the two info handlers never really wait
                with suppress(StopIteration), closing(result):
                    result.send(None)
        except Exception:
            kernel.log.exception("nbtools could not handle a %s", kind)
        finally:
            hooks.update(held)
            Kernel.set_parent(kernel, *self._parent, "shell")
            kernel._publish_status("idle", "shell", message)  # the browser sends no more edits until it sees this
            kernel._publish_status("busy", "shell", self._parent[1])
