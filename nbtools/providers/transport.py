"""One HTTP request, fed to a `Reader`. This is the only file that touches the network."""

import json
import re
import socket
import ssl
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, cast
from urllib.request import getproxies

from .._util.imports import import_sparing
from ..errors import NbtoolsError, ProviderError, SettingError
from ..messages import Message
from .endpoint import Endpoint
from .failures import broken, failure
from .formats.base import Reader

import_sparing("httpx", "httpx._main", "main")  # its command line loads rich and click

import httpx  # noqa: E402
from httpx_sse import EventSource  # noqa: E402

MAX_EVENT = 32_000_000  # characters in one event, or in a reply that is not streamed
MAX_STREAM = 256_000_000
_UNREACHABLE = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL, httpx.LocalProtocolError)

_trusted = cache(httpx.create_ssl_context)
_decode = json.JSONDecoder().raw_decode


class Transport:
    """A chat's connections, kept open from one request to the next."""

    def __init__(self) -> None:
        self._clients: dict[object, httpx.Client] = {}
        self.refused: dict[tuple[str, str], dict[str, None]] = {}  # optional fields, by URL and model
        self._streams: weakref.WeakSet[Any] = weakref.WeakSet()

    def client(self, url: str) -> httpx.Client:
        secure = not url.startswith("http:")
        kind = (secure, *sorted(getproxies().items()))  # a client reads the proxy variables only once
        if kind not in self._clients:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=30)
            try:
                # Loading the certificates takes longer than a request to a local server.
                verify = _trusted() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                self._clients[kind] = httpx.Client(verify=verify, limits=limits)
            except (ValueError, OSError, ImportError, httpx.InvalidURL) as error:  # its text may hold a password
                raise SettingError(
                    f"A proxy variable or SSL_CERT_FILE cannot be used ({type(error).__name__}). "
                    "A proxy looks like http://host:3128, and a SOCKS one needs: pip install socksio"
                ) from None
            weakref.finalize(self, self._clients[kind].close)
        return self._clients[kind]

    def hang_up(self) -> None:
        """End the requests under way, so that the provider stops writing, and charging for, a reply."""
        for stream in list(self._streams):
            with suppress(OSError):
                stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    def _trace(self, step: str, info: dict[str, Any]) -> None:
        """Note each new connection, for `hang_up`."""
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._streams.add(info["return_value"])

    def fetch(
        self,
        client: httpx.Client,
        endpoint: Endpoint,
        headers: dict[str, str],
        body: bytes,
        timeout: float,
        reader: Reader,
        position: int,
    ) -> Message:
        """Blocks until the reply is whole. Any failure is a ProviderError."""
        reader.progress.sent, reader.progress.hang_up = True, self.hang_up
        try:
            with client.stream(
                "POST",
                endpoint.url,
                content=body,
                headers={"accept-encoding": "gzip"} | headers,
                timeout=httpx.Timeout(timeout, connect=min(timeout, 15)),
                follow_redirects=False,  # the key would go along
                extensions={"trace": self._trace} if client in self._clients.values() else {},
            ) as response:
                reader.progress.refused = not response.is_success
                _read(response, reader)
            return reader.message(position)
        except NbtoolsError:
            raise
        except _UNREACHABLE as error:
            reader.progress.sent = False
            hint = "Check the base URL and headers, that the server is running, and any proxy variables."
            reason = f"Could not reach {endpoint.provider}: {error}"
            raise ProviderError(reason, hint=hint, fatal=True) from None
        except httpx.TimeoutException:
            raise broken(f"{endpoint.provider} sent nothing for too long (timeout={timeout:g}).") from None
        except httpx.RequestError as error:
            raise broken(f"The connection broke: {error}") from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise broken(f"The reply is not in the {endpoint.api} format: {error}") from None


class _Body:
    """A response's text, within our limits, in the shape that httpx-sse reads."""

    def __init__(self, response: httpx.Response, reader: Reader) -> None:
        # httpx unpacks each read whole. One layer of gzip grows it 1,000 times at most; other packings have no bound.
        packing = response.headers.get("content-encoding", "").lower()
        if packing not in ("", "identity", "gzip"):
            raise ProviderError(f"The reply is packed as {packing}, but only gzip was asked for.")
        response.encoding = "utf-8"
        self.headers = {"content-type": "text/event-stream"}
        self.unread = 0  # characters since the last whole event
        self._rest = self._limited(response, reader)
        self.start = ""  # enough to tell a stream from JSON
        while len(self.start) < len("event:") and (chunk := next(self._rest, "")):
            self.start = (self.start + chunk).lstrip("\ufeff \t\r\n")

    def _limited(self, response: httpx.Response, reader: Reader) -> Iterator[str]:
        total = 0
        for chunk in response.iter_text():
            total += len(chunk)
            self.unread += len(chunk)
            if self.unread > MAX_EVENT or total > MAX_STREAM:
                limits = f"{MAX_EVENT:,} characters an event, and {MAX_STREAM:,} a stream"
                raise ProviderError(f"The reply is longer than the limit of {limits}.")
            if reader.progress.abandoned:
                raise ProviderError("The request was abandoned.")
            yield chunk

    def iter_text(self) -> Iterator[str]:
        return chain([self.start], self._rest, ["\n\n"])  # the last event may lack its blank line


def _read(response: httpx.Response, reader: Reader) -> None:
    body = _Body(response, reader)
    # Gateways mislabel their replies, so the start decides: a field of an event (or part of one), or JSON.
    if response.is_success and re.match(r"(data|event|id|retry)?:|[a-z]{0,5}$", body.start):
        _read_stream(body, reader)
    elif response.is_success and body.start[0] == "{":
        reader.whole(json.loads("".join(body.iter_text())))
    else:
        raise failure("".join(body.iter_text()), response.status_code, response.headers)


def _read_stream(body: _Body, reader: Reader) -> None:
    # Read to the very end: usage follows the finish reason, and only a drained connection is reused.
    for event in EventSource(cast(httpx.Response, body)).iter_sse():
        body.unread = 0
        if (data := event.data.lstrip()).startswith("{"):
            reader.event(_decode(data)[0])
        elif data.startswith("[DONE]"):
            reader.done()
        elif event.event == "error" or data.startswith("[{"):
            raise failure(data)
        elif data and event.event != "ping":
            raise ValueError("an event is not a JSON object")
    if not reader.complete:
        raise broken("The stream ended before the reply was complete.")
