"""The transport under our own `httpx.Client`: connections that stay open, each of which can be hung up by itself.

A direct connection is the standard library's. In CPU time, beside httpx's own httpcore and beside urllib3:

                    a chunk    a request    importing it
    http.client     0.9 us      62 us       nothing, as httpx has loaded it
    urllib3         1.2 us     147 us       18 ms
    httpcore        4.9 us     177 us       12 ms

It also adds no dependency. Proxies come in many kinds, so they are left to httpx's own transport.
"""

import http.client
import selectors
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from .base import Progress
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
        host = url.raw_host.decode()
        try:
            host.encode("idna")  # as the socket will, which would raise an error of another kind
            if url.scheme == "https":
                self._http: http.client.HTTPConnection
                self._http = http.client.HTTPSConnection(host, url.port or 443, context=route.tls)
            else:
                self._http = http.client.HTTPConnection(host, url.port or 80)
        except (UnicodeError, http.client.InvalidURL):
            raise httpx.InvalidURL(f"{host!r} is not a host's name") from None
        self._http.response_class = _FinalResponse

    def send(self, request: httpx.Request, attempt: Attempt) -> httpx.Response:
        timeouts = request.extensions["timeout"]
        # Each system call hands the interpreter to another thread, which is most of the cost of a busy `map`.
        rested = time.monotonic() - self.idle_since > JUST_USED
        if rested and self._http.sock and _readable(self._http.sock):  # between requests, the server has left
            self._http.close()
        if not self._http.sock:
            self._http.timeout = timeouts["connect"]
            with _raising(httpx.ConnectError, httpx.ConnectTimeout):
                self._http.connect()
        self.sock = self._http.sock
        if self.sock.gettimeout() != timeouts["read"]:
            self.sock.settimeout(timeouts["read"])
        attempt.sending_on(self.sock)
        with _raising(httpx.ReadError, httpx.ReadTimeout):
            self._write(request)
            response = self._http.getresponse()
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in response.headers.raw_items()]
        return httpx.Response(response.status, headers=headers, stream=_DirectBody(response))

    def _write(self, request: httpx.Request) -> None:
        self._http.putrequest(request.method, request.url.raw_path.decode(), skip_host=True, skip_accept_encoding=True)
        for name, value in request.headers.raw:
            self._http.putheader(name, value)
        try:
            self._http.endheaders(request.content)
        except TimeoutError:
            raise
        except OSError:
            return  # a server that refuses a request may stop reading it, and its reply says why

    def close(self) -> None:
        self._http.close()


class _FinalResponse(http.client.HTTPResponse):
    """Skips interim replies such as 102 Processing, of which http.client skips only 100 Continue."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _DirectBody(httpx.SyncByteStream):
    """A response's bytes, as they arrive."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        with _raising(httpx.ReadError, httpx.ReadTimeout):
            while chunk := self._response.read1(65536):
                yield chunk
        if self._response.length:
            raise httpx.ReadError("the reply is shorter than its Content-Length")

    def close(self) -> None:
        self._response.close()


@contextmanager
def _raising(failed: type[httpx.TransportError], timed_out: type[httpx.TransportError]) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timed_out(str(error)) from error
    except (OSError, http.client.HTTPException) as error:
        raise failed(str(error)) from error


def _readable(sock: socket.socket) -> bool:
    # select.select cannot take a descriptor above 1,023, and Windows has no poll.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(0))
