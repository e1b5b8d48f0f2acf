"""What stands between a client and a provider, on loopback: TLS, a CONNECT proxy, and a server of bare sockets."""

import select
import socket
import ssl
import threading
from contextlib import suppress

from wire import render

HOST = "model.test"  # a name that is not loopback, so that proxies apply to it


class Listener:
    """Gives each connection to `serve`, on a thread of its own, after a TLS handshake if it has a certificate."""

    def __init__(self, serve, certificate=None):
        self._serve = serve
        self._tls = None
        if certificate:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(self._tls)
        self.accepted = []
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._socket.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection = self._socket.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connection.settimeout(20)
                self.accepted.append(connection)
                threading.Thread(target=self._handle, args=(connection,), daemon=True).start()

    def _handle(self, connection):
        with suppress(OSError), connection:
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection:
                self._serve(connection)

    def close(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionError("the client hung up")
        head += byte
    return head.decode()


def read_request(connection):
    """Its head and its body, as text."""
    head = read_head(connection)
    size = int(head.lower().partition("content-length:")[2].split()[0])
    with connection.makefile("rb") as file:
        return head + file.read(size).decode()


def answer(text, headers=""):
    """A whole HTTP response that streams this text in the Chat Completions format."""
    body = b"".join(render(text, "chat", True).chunks)
    return f"HTTP/1.1 200 OK\r\n{headers}content-length: {len(body)}\r\n\r\n".encode() + body


def relay(client, port):
    """Pass bytes both ways until either side ends."""
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        other = {client: server, server: client}
        while ready := select.select(list(other), [], [], 20)[0]:
            for side in ready:
                if not (data := side.recv(65536)):
                    return
                other[side].sendall(data)


class Proxy(Listener):
    """Tunnels every CONNECT to one port on loopback, whatever host it names, after giving its `refusals`."""

    def __init__(self, target, certificate=None):
        self._target = target
        self.heads = []
        self.refusals = []
        super().__init__(self._tunnel, certificate)

    def _tunnel(self, client):
        self.heads.append(read_head(client))
        if self.refusals:
            client.sendall(f"HTTP/1.1 {self.refusals.pop(0)}\r\ncontent-length: 0\r\n\r\n".encode())
            return
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        relay(client, self._target)
