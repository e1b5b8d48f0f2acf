"""The transport under our own `httpx.Client`: connections that stay open, each of which can be hung up by itself.

A direct connection is a socket that httptools reads. In CPU time, beside other transports for httpx:

                a chunk    a request    importing it
    httptools   0.1 us      20 us        2 ms
    pyreqwest   0.4 us      48 us       10 ms
    urllib3     1.2 us     159 us       19 ms
    httpcore    4.9 us     181 us       14 ms

Proxies come in many kinds, so they are left to httpx's own transport.
"""

import selectors
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import httpx

from .base import Progress
from .http11 import exchange
from .routes import Route

KEEP_ALIVE = 30  # seconds that an idle connection is kept
STALE_WITHIN = 2  # seconds; a connection that was already dead fails within one round trip
JUST_USED = 0.5  # seconds; a connection this fresh is not tested first, since a dead one is replaced anyway
ATTEMPT = "nbtools.attempt"  # the request extension that holds its `Attempt`


class Attempt:
    """Ties a request to its socket for just as long as it uses it, since the socket then serves other requests."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._hung_up = False

    def sending_on(self, sock: socket.socket) -> None:
        with self._lock:
            self.check()
            self._socket = sock
            self._progress.sent = True

    def check(self) -> None:
        if self._hung_up or self._progress.abandoned:
            raise httpx.CloseError("the request was abandoned")

    def hang_up(self) -> None:
        """End the request, so that the provider stops writing, and charging for, its reply."""
        with self._lock, suppress(OSError):
            self._hung_up = True
            if self._socket:
                # An SSLSocket's own method would first drop its encryption, under the thread that is using it.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def release(self) -> bool:
        """Give up the socket, and say whether it can still be used."""
        with self._lock:
            self._socket = None
            return not self._hung_up


class Connection(ABC):
    """One connection, which opens when it is first used, and carries one request at a time."""

    idle_since = 0.0
    sock: socket.socket | None = None  # the latest: it opens another if the server has closed this one

    @abstractmethod
    def send(self, request: httpx.Request, attempt: Attempt) -> httpx.Response:
        """Returns once the headers have come. Any failure is one of httpx's errors."""

    @abstractmethod
    def close(self) -> None: ...


class Pool(httpx.BaseTransport):
    """The connections of one route. It opens as many as there are requests under way."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._idle: list[Connection] = []
        if route.proxy:
            _Proxied(route).close()  # a proxy that cannot be used is reported before any request

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        attempt = request.extensions.get(ATTEMPT) or Attempt(Progress())
        if kept := self._take_idle():
            start = time.monotonic()
            old_socket = kept.sock
            try:
                return self._send(kept, request, attempt)
            except (httpx.ReadError, httpx.RemoteProtocolError):
                # The server may close an idle connection just as the request leaves, and then never reads it.
                if kept.sock is not old_socket or time.monotonic() - start > STALE_WITHIN:
                    raise
        attempt.check()
        connection = _Proxied(self._route) if self._route.proxy else _Direct(self._route, request.url)
        return self._send(connection, request, attempt)

    def _take_idle(self) -> Connection | None:
        with suppress(IndexError):
            while time.monotonic() - (connection := self._idle.pop()).idle_since > KEEP_ALIVE:
                connection.close()
            return connection
        return None

    def _send(self, connection: Connection, request: httpx.Request, attempt: Attempt) -> httpx.Response:
        def finish(drained: bool) -> None:
            if attempt.release() and drained:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                connection.close()

        try:
            response = connection.send(request, attempt)
        except BaseException:
            finish(drained=False)
            raise
        assert isinstance(response.stream, httpx.SyncByteStream)
        response.stream = _Lent(response.stream, finish)
        return response

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()


class _Lent(httpx.SyncByteStream):
    """A body that gives its connection back when it is closed."""

    def __init__(self, body: httpx.SyncByteStream, finish: Callable[[bool], None]) -> None:
        self._body = body
        self._finish = finish
        self._drained = False

    def __iter__(self) -> Iterator[bytes]:
        yield from self._body
        self._drained = True

    def close(self) -> None:
        self._body.close()
        self._finish(self._drained)


class _Proxied(Connection):
    """A connection through an HTTP, HTTPS or SOCKS proxy."""

    def __init__(self, route: Route) -> None:
        assert route.proxy
        proxy = httpx.Proxy(route.proxy, ssl_context=route.tls if route.proxy.startswith("https:") else None)
        self._transport = httpx.HTTPTransport(route.tls, proxy=proxy, limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE))

    def send(self, request: httpx.Request, attempt: Attempt) -> httpx.Response:
        def trace(step: str, info: dict[str, Any]) -> None:
            if step.endswith(("connect_tcp.complete", "start_tls.complete")):
                self.sock = info["return_value"].get_extra_info("socket")
            elif step.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
                assert self.sock
                attempt.sending_on(self.sock)

        request.extensions["trace"] = trace
        return self._transport.handle_request(request)

    def close(self) -> None:
        self._transport.close()


class _Direct(Connection):
    """A connection to the server itself."""

    def __init__(self, route: Route, url: httpx.URL) -> None:
        self._tls = route.tls if url.scheme == "https" else None
        self._host = url.raw_host.decode()
        self._port = url.port or (443 if self._tls else 80)

    def send(self, request: httpx.Request, attempt: Attempt) -> httpx.Response:
        timeouts = request.extensions["timeout"]
        if not (self.sock and self._is_open(self.sock)):
            self.close()
            self.sock = self._connect(timeouts["connect"])
        if self.sock.gettimeout() != timeouts["read"]:
            self.sock.settimeout(timeouts["read"])
        attempt.sending_on(self.sock)
        return exchange(self.sock, request)

    def _is_open(self, sock: socket.socket) -> bool:
        if sock.fileno() < 0:
            return False
        # Each system call hands the interpreter to another thread, which is most of the cost of a busy `map`.
        just_used = time.monotonic() - self.idle_since < JUST_USED
        return just_used or not _readable(sock)  # Between requests, a server speaks only to leave.

    def _connect(self, timeout: float) -> socket.socket:
        try:
            self._host.encode("idna")  # A name that cannot be one is not looked up.
            sock = socket.create_connection((self._host, self._port), timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._tls.wrap_socket(sock, server_hostname=self._host) if self._tls else sock
        except UnicodeError:
            raise httpx.InvalidURL(f"{self._host!r} is not a host's name") from None
        except TimeoutError as error:
            raise httpx.ConnectTimeout(str(error)) from error
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error

    def close(self) -> None:
        if self.sock:
            self.sock.close()


def _readable(sock: socket.socket) -> bool:
    # select.select cannot take a descriptor above 1,023, and Windows has no poll.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(0))
