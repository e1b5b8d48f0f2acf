"""Keeps a cell's second run alive when its first run fails for that very reason.

After a cell fails, the kernel aborts every request in its queue. That is right for the cells that were queued to
follow it, and wrong for those that the person has sent since, in order to run it again.
"""

from datetime import datetime, timedelta
from typing import Any

from ..._util.text import Json

_TOGETHER = timedelta(seconds=0.1)  # Run All sends its requests within milliseconds of each other.


class Rerun:
    """Watches the requests that queue up behind a cell's own `request`."""

    def __init__(self, kernel: Any, request: Json) -> None:
        self._kernel = kernel
        self._request = request
        self._keep_from: datetime | None = None  # when the requests began that were sent at one go with the latest
        self._latest: datetime | None = None
        self.requested = False

    def see(self, header: Json, metadata: Json) -> None:
        if self.requested:
            return
        sent = datetime.fromisoformat(header["date"])
        if self._latest is None or sent - self._latest > _TOGETHER:
            self._keep_from = sent
        self._latest = sent
        cell = self._request.get("metadata", {}).get("cellId")
        self.requested = cell is not None and metadata.get("cellId") == cell

    def spare(self) -> None:
        """If this cell now fails, abort only the requests before the re-run. Each patch takes itself away again."""
        kernel = self._kernel
        handlers = kernel.shell_handlers
        execute = handlers["execute_request"]
        failed = False

        def abort_queues(*_: object) -> None:
            nonlocal failed
            failed = True

        def next_request(stream: Any, idents: Any, message: Json) -> Any:
            vars(kernel).pop("_abort_queues", None)
            if failed and message["header"]["date"] < self._keep_from:
                return kernel._send_abort_reply(stream, message, idents)
            handlers["execute_request"] = execute
            return execute(stream, idents, message)

        if "_abort_queues" not in vars(kernel):  # Another run in the same cell may have done this.
            kernel._abort_queues = abort_queues
            handlers["execute_request"] = next_request
