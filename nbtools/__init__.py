"""LLM tool calling for Jupyter: see, edit and approve each call, and know what it cost.

In a notebook, start with `%load_ext nbtools`. In Python, start with `Chat` and `tool`.
"""

from typing import Any

from .calls import Approve, CallRecord, Reject, Respond, ToolCall, approve_all
from .chat import Chat
from .engine import host
from .engine.run import Reply
from .errors import (
    ApprovalRequired,
    LimitReached,
    NbtoolsError,
    ProviderError,
    SettingError,
    Stopped,
    StorageError,
    ToolDefinitionError,
)
from .messages import Message, Result
from .tools.mcp.connection import McpServer
from .tools.running.invoke import current_call
from .tools.tool import Tool, tool
from .usage.prices import Prices

__version__ = "0.2.0"
__all__ = [
    "ApprovalRequired",
    "Approve",
    "CallRecord",
    "Chat",
    "LimitReached",
    "McpServer",
    "Message",
    "NbtoolsError",
    "Prices",
    "ProviderError",
    "Reject",
    "Reply",
    "Respond",
    "Result",
    "SettingError",
    "Stopped",
    "StorageError",
    "Tool",
    "ToolCall",
    "ToolDefinitionError",
    "approve_all",
    "current_call",
    "tool",
]


def _in_ipython(shell: Any) -> host.Host:
    from .notebook.ipython_host import IPythonHost

    return IPythonHost(shell)


host.in_ipython = _in_ipython


def load_ipython_extension(shell: Any) -> None:
    from .notebook.magics.extension import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from .notebook.magics.extension import unload

    unload(shell)
