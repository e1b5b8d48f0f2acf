"""An MCP server's tools, through the official SDK."""

import atexit
import ipaddress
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
from urllib.parse import urlsplit

from ..._util.text import hide, pretty, redact, shorten
from ...errors import NbtoolsError, SettingError, ToolDefinitionError
from ...messages import Result
from ..functions.binding import Local
from ..names import accepted_name
from ..secrets import secrets_of
from ..tool import Options, Tool

MAX_TOOLS = 5000
SHORTEST_SECRET = 8  # A shorter one is too likely to be an ordinary word or number in a result.

# A killed Python, as after Restart Kernel, runs no clean-up, and a busy server does not notice that its input has
# closed. Measured: one in a 60 s call lived on to the end of it without this watcher, and for under 1 s with it. The
# watcher ends the server's process group (the SDK gives it its own) once either of the two has gone. Linux's
# PR_SET_PDEATHSIG is no substitute: the SDK has no hook to set it, and it misses the server behind `npx` or `uvx`.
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
        self._timeout = timeout
        self._stack = ExitStack()
        self._all_secrets: list[str] = []  # Our own errors hide even the short ones.
        atexit.register(self.close)
        # The SDK is async, and its connection must outlive any one cell, so it gets a thread.
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stack.callback(self._portal.call, self._portal.stop, True)  # This cancels a start that was interrupted.
        self._log = self._stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        try:
            words = _words(address)
            self._all_secrets = secrets_of(words, env or {}, headers or {})
            self._secrets = tuple(secret for secret in self._all_secrets if len(secret) >= SHORTEST_SECRET)
            transport = self._http(words[0], headers or {}) if _is_url(address) else self._stdio(words, env or {})
            client = Client(transport, read_timeout_seconds=timeout)
            self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(client))
            self.name = redact(getattr(self._client.server_info, "name", None) or "mcp", self._secrets)
            self.instructions = redact(self._client.instructions or "", self._secrets).strip()
            self.tools = list(self._adopt(self._list(), prefix, set(taken), options))
        except BaseException as error:
            self._log.seek(0)
            said = " ".join(redact(self._log.read(), self._all_secrets)[-400:].split())
            said = "Check the URL, and any headers= that it needs." if _is_url(address) else said
            self.close()
            if isinstance(error, NbtoolsError) or not isinstance(error, Exception):
                raise
            raise ToolDefinitionError(f"Cannot use the MCP server: {self._cause(error)}. {said}".strip()) from None

    def _http(self, url: str, headers: Mapping[str, str]) -> Any:
        import httpx2
        from mcp.client.streamable_http import streamable_http_client

        stripped = {name: value.strip() for name, value in headers.items()}
        # A client with a transport of its own uses no proxy. A proxy would read the keys, and has another loopback.
        direct = httpx2.AsyncHTTPTransport() if _is_loopback(url) else None
        http = httpx2.AsyncClient(headers=stripped, timeout=self._timeout + 5, transport=direct)
        self._stack.enter_context(self._portal.wrap_async_context_manager(http))
        return streamable_http_client(url, http_client=http, keep_open_on_network_error=True)

    def _stdio(self, words: list[str], env: Mapping[str, str]) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        if os.name == "posix":
            words = ["/bin/sh", "-c", _WATCHED, "sh", *words]
        # As in an activated environment, `python` is the one that has this notebook's packages.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        env = {"PATH": path, **env}
        return stdio_client(StdioServerParameters(command=words[0], args=words[1:], env=env), self._log)

    def _wait(self, request: Callable[[], Any]) -> Any:
        future = self._portal.start_task_soon(request)
        try:
            return future.result(self._timeout + 1)
        finally:
            future.cancel()

    def _list(self) -> list[Any]:
        tools = []
        cursor = None
        seen: set[str | None] = set()
        while cursor not in seen:  # The last page has no cursor, like the first request.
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
            definition = hide(definition, self._secrets)
            try:
                adopted = Tool.from_schema(definition, Local(self._call, remote.name), name=name)
            except ToolDefinitionError as error:
                warnings.warn(f"An MCP tool is left out. {error}", stacklevel=1)
                continue
            adopted.source = f"# From the MCP server {self.name}\n{pretty(definition)}"
            adopted.instructions = self.instructions
            adopted.secrets = self._secrets
            taken.add(name)
            yield adopted.with_options(**options)

    def _call(self, name: str, /, **arguments: Any) -> Any:
        from .content import read_answer

        try:
            answer = self._wait(partial(self._client.call_tool, name, arguments))
        except Exception as error:
            reason = f"No result from the MCP server, and the call may have acted: {self._cause(error)}"
            raise ConnectionError(reason) from None
        result = read_answer(answer)
        text = redact(result.text, self._secrets)
        if answer.is_error:
            failure = RuntimeError(text or "The MCP server reported an error, and gave no reason.")
            vars(failure)["nbtools_media"] = result.images
            raise failure
        if not answer.content:
            return hide(answer.structured_content, self._secrets)
        return Result(text, result.images) if result.images else text

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return redact(str(error), self._all_secrets).rstrip(".") or type(error).__name__

    def close(self) -> None:
        """Disconnect, and end the server if it is our child. This also happens when Python exits."""
        atexit.unregister(self.close)
        with suppress(Exception):  # It may be dead already.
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
    return isinstance(address, str) and address.lstrip().startswith(("http://", "https://"))


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _words(address: str | list[str]) -> list[str]:
    """A command's words, or a URL as the only one."""
    if not isinstance(address, str):
        words = [str(word) for word in address]
    else:
        words = [address.strip()] if _is_url(address) else shlex.split(address, posix=os.name != "nt")
    if not words:
        raise SettingError("Give the MCP server's command or URL.")
    return words
