"""IPython as a chat's host: who is watching, and which cell of which notebook is running."""

import os
from typing import Any

from ..engine.host import Host
from ..engine.run import Origin
from ..ui.base import UI
from ..ui.terminal import Terminal
from .kernel.pump import request


class IPythonHost(Host):
    """A kernel, or IPython in a terminal."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._kernel = getattr(shell, "kernel", None)

    def ui(self, transcript: bool) -> UI:
        if self._kernel is None:
            return Terminal(self.has_keyboard, transcript)
        from .views.choose import in_kernel

        return in_kernel(self._shell, transcript)

    def origin(self) -> Origin:
        shell = self._shell
        info = getattr(shell.displayhook.exec_result, "info", None)
        cell = request(self._kernel).get("metadata", {}).get("cellId") or getattr(info, "cell_id", None)
        return Origin(self._notebook(), cell, getattr(info, "raw_cell", None) or "", shell.execution_count)

    def _notebook(self) -> str:
        """Its path, as VS Code or Jupyter tells it. Failing that, the folder that the kernel started in."""
        told = self._shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME", "")
        start = str(self._shell.starting_dir)
        if not str(told).endswith(".ipynb"):
            return start
        # Some servers give the path from their own root. A kernel starts in its notebook's folder.
        return str(told) if os.path.isabs(told) else os.path.join(start, os.path.basename(told))
