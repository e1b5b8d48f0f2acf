"""An MCP server's tools, through the official SDK."""

import atexit
import base64
import math
import os
import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, Unpack

from .._util.text import pretty, shorten
from ..errors import NbtoolsError, SettingError, ToolDefinitionError
from ..messages import Result
from .media import as_media
from .names import accepted_name
from .tool import Options, Tool

MAX_TOOLS = 5000

# A killed Python runs no clean-up, and a busy server does not notice that its input has closed. So a watcher
# ends the server's process group (the SDK gives it its own) once either of the two has gone.
_WATCHED = '(while kill -0 $PPID && kill -0 $$; do sleep 1; done; kill -9 -$$) </dev/null >/dev/null 2>&1 & exec "$@"'


class McpServer:
    """A connection to a server, and its tools: `Chat(..., tools=[McpServer("python server.py")])`.

    Args:
        address: A URL (streamable HTTP), or a command (stdio) as text or a list of words.
        env: The variables that a command gets, besides PATH, HOME and the like. It gets no others.
        headers: For a URL, such as its Authorization.
        prefix: Goes before each tool's name.
        taken: Names that are in use. A tool that would clash gets the server's name in front.
        timeout: Seconds to wait for any one answer.
        options: As for `tool`. Whatever the server says of its tools, the default is to ask.
    """

    def __init__(
        self,
        address: str | list[str],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        prefix: str = "",
        taken: Collection[str] = (),
        timeout: float = 60,
        **options: Unpack[Options],
    ) -> None:
        try:
            from anyio.from_thread import start_blocking_portal
            from mcp import Client
        except ImportError:
            raise NbtoolsError("MCP tools need the MCP SDK, version 2.4 or later: pip install -U mcp") from None
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise SettingError("timeout must be a number of seconds.")
        self._timeout, self._stack = timeout, ExitStack()
        atexit.register(self.close)
        # The SDK is async, and its connection must outlive any one cell, so it gets a thread.
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stack.callback(self._portal.call, self._portal.stop, True)  # cancels a start that was interrupted
        self._log = self._stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        try:
            client = Client(self._transport(address, env, headers), read_timeout_seconds=timeout)
            self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(client))
            self.name = getattr(self._client.server_info, "name", None) or "mcp"
            self.tools = list(self._adopt(self._list(), prefix, set(taken), options))
        except BaseException as error:
            self._log.seek(0)
            said = " ".join(self._log.read()[-400:].split())
            said = "Check the URL, and any headers= that it needs." if _is_url(address) else said
            self.close()
            if isinstance(error, NbtoolsError) or not isinstance(error, Exception):
                raise
            raise ToolDefinitionError(f"Cannot use the MCP server: {_cause(error)}. {said}".strip()) from None

    def _transport(
        self, address: str | list[str], env: Mapping[str, str] | None, headers: Mapping[str, str] | None
    ) -> Any:
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        if isinstance(address, str) and _is_url(address):
            stripped = {name: value.strip() for name, value in (headers or {}).items()}
            http = httpx2.AsyncClient(headers=stripped, timeout=self._timeout + 5)
            self._stack.enter_context(self._portal.wrap_async_context_manager(http))
            return streamable_http_client(address.strip(), http_client=http, keep_open_on_network_error=True)
        words = shlex.split(address, posix=os.name != "nt") if isinstance(address, str) else [*map(str, address)]
        if not words:
            raise SettingError("Give the MCP server's command or URL.")
        if os.name == "posix":
            words = ["/bin/sh", "-c", _WATCHED, "sh", *words]
        # As in an activated environment, `python` is the one that has this notebook's packages.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        env = {"PATH": path, **(env or {})}
        return stdio_client(StdioServerParameters(command=words[0], args=words[1:], env=env), self._log)

    def _wait(self, request: Callable[[], Any]) -> Any:
        future = self._portal.start_task_soon(request)
        try:
            return future.result(self._timeout + 1)
        finally:
            future.cancel()

    def _list(self) -> list[Any]:
        tools, cursor, seen = [], None, set[str | None]()
        while cursor not in seen:  # the last page has no cursor, like the first request
            seen.add(cursor)
            page = self._wait(partial(self._client.list_tools, cursor=cursor))
            tools += page.tools
            cursor = page.next_cursor or None
            if max(len(tools), len(seen)) > MAX_TOOLS:
                raise ToolDefinitionError(f"The MCP server lists more than the limit of {MAX_TOOLS:,} tools.")
        return list({listed.name: listed for listed in tools}.values())

    def _adopt(self, listed: list[Any], prefix: str, taken: set[str], options: Options) -> Iterator[Tool]:
        for remote in listed:
            own = prefix + remote.name
            tries = (own, f"{self.name}_{own}", *(f"{own[:56]}_{n}" for n in range(2, len(taken) + 3)))
            name = next(name for name in map(accepted_name, tries) if name not in taken)
            definition = {"name": remote.name, "description": remote.description, "input_schema": remote.input_schema}
            try:
                adopted = Tool.from_schema(definition, partial(self._call, remote.name), name=name)
            except ToolDefinitionError as error:
                warnings.warn(f"An MCP tool is left out. {error}", stacklevel=1)
                continue
            adopted.source = f"# From the MCP server {self.name}\n{pretty(definition)}"
            taken.add(name)
            yield adopted.with_options(**options)

    def _call(self, name: str, /, **arguments: Any) -> Any:
        try:
            answer = self._wait(partial(self._client.call_tool, name, arguments))
        except Exception as error:
            reason = f"No result from the MCP server, and the call may have acted: {_cause(error)}"
            raise ConnectionError(reason) from None
        parts = [_content(block) for block in answer.content]
        text = "\n".join(part.text for part in parts)
        if answer.is_error:
            raise RuntimeError(text)
        if not parts:
            return answer.structured_content
        images = tuple(image for part in parts for image in part.images)
        return Result(text, images) if images else text

    def close(self) -> None:
        """Disconnect, and end the server if it is our child. This also happens when Python exits."""
        atexit.unregister(self.close)
        with suppress(Exception):  # it may be dead already
            self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.tools)

    def __repr__(self) -> str:
        return f"<McpServer {self.name}: {shorten(', '.join(tool.name for tool in self.tools), 200)}>"


def _is_url(address: object) -> bool:
    return str(address).lstrip().startswith(("http://", "https://"))


def _content(block: Any) -> Result:
    inner = getattr(block, "resource", block)
    if (text := getattr(inner, "text", None)) is not None:
        return Result(text)
    data = getattr(inner, "data", None) or getattr(inner, "blob", None)
    if data and (inner.mime_type or "").startswith("image/") and (image := as_media(base64.b64decode(data))):
        return Result("[image]", (image,))
    return Result(f"[{block.type} not shown: {getattr(inner, 'uri', None) or getattr(inner, 'mime_type', '')}]")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
