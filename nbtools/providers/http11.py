"""One HTTP/1.1 request and its response, on an open socket. httptools, which is Node's parser, does the reading."""

import socket
from collections.abc import Callable, Iterator

import httptools
import httpx

MAX_HEAD = 200_000  # bytes that may come with no part of the body among them
_READ_SIZE = 65_536


def exchange(sock: socket.socket, request: httpx.Request) -> httpx.Response:
    """Returns once the headers have come. Closing the response closes the socket, unless it can be used again."""
    start = b"%s %s HTTP/1.1\r\n" % (request.method.encode(), request.url.raw_path)
    headers = (b"%s: %s\r\n" % header for header in request.headers.raw)
    try:
        sock.sendall(b"".join([start, *headers, b"\r\n", request.content]))
    except TimeoutError as error:
        raise httpx.WriteTimeout(str(error)) from error
    except OSError:
        pass  # A server that refuses a request may stop reading it, and its reply says why.
    incoming = _Incoming(sock)
    while not incoming.status:
        incoming.receive()
    return httpx.Response(incoming.status, headers=incoming.headers, stream=incoming)


class _Incoming(httpx.SyncByteStream):
    """A response as it arrives. The parser calls what is named `on_...`."""

    def __init__(self, sock: socket.socket) -> None:
        self.status = 0  # until the final headers are whole; interim ones, such as 102 Processing, leave it so
        self.headers: list[tuple[bytes, bytes]] = []
        self._sock = sock
        self._pieces: list[bytes] = []
        self.on_body: Callable[[bytes], None] = self._pieces.append
        self._since_body = 0
        self._complete = False
        self._reusable = False
        self._parser = httptools.HttpResponseParser(self)
        # What httpx's own transport forgives.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def __iter__(self) -> Iterator[bytes]:
        """All that has arrived is one piece, however many chunks it came in, so a reader that lags catches up."""
        while self._pieces or not self._complete:
            if self._pieces:
                yield b"".join(self._pieces)
                self._pieces.clear()
            else:
                self.receive()

    def close(self) -> None:
        del self._parser  # It refers to this object, and the two would wait for the garbage collector.
        if not self._reusable:
            self._sock.close()

    def receive(self) -> None:
        try:
            data = self._sock.recv(_READ_SIZE)
        except TimeoutError as error:
            raise httpx.ReadTimeout(str(error)) from error
        except OSError as error:
            raise httpx.ReadError(str(error)) from error
        if data:
            self._parse(data)
        elif self.status and not {b"content-length", b"transfer-encoding"} & {name.lower() for name, _ in self.headers}:
            self._complete = True  # A body of no stated length ends with its connection.
        else:
            raise httpx.ReadError("the server closed it before the reply was whole")

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._reusable = False
            if not self._complete:  # What follows a whole response spoils only the connection.
                raise httpx.RemoteProtocolError(f"the reply is not HTTP ({error})") from error
        self._since_body = 0 if self._pieces else self._since_body + len(data)
        if self._since_body > MAX_HEAD:
            raise httpx.RemoteProtocolError(f"the headers are longer than the limit of {MAX_HEAD:,} bytes")

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second response to one request")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
        self._reusable = self._complete and self._parser.should_keep_alive()
