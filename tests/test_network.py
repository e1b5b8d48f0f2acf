"""Real sockets on loopback: TLS, proxies, keep-alive, hanging up, and what a failure says about its request."""

import base64
import gc
import io
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from network import HOST, Listener, Proxy, answer, read_head, read_request
from support import eventually
from wire import KEY, error

from nbtools import Chat, ProviderError, SettingError
from nbtools.messages import Message
from nbtools.providers.base import Progress, Request, Setup
from nbtools.providers.http11 import exchange
from nbtools.providers.routes import route_to
from nbtools.providers.selection import select
from nbtools.providers.sse import events
from nbtools.providers.transport import Transport

CA = trustme.CA()
CERTIFICATE = CA.issue_cert(HOST, "127.0.0.1")
HELLO = answer("Hello").partition(b"\r\n\r\n")[2]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """HOST is this machine, and no other name is looked up."""
    resolve = socket.getaddrinfo

    def loopback(host, *arguments, **options):
        assert host in (HOST, "127.0.0.1", "localhost")
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback)


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda listener: stack.enter_context(closing(listener))


def trust(monkeypatch, authority, path="ca.pem"):
    authority.cert_pem.write_to_path(path)
    monkeypatch.setenv("SSL_CERT_FILE", path)


@pytest.fixture(params=["plain", "tls", "tunnel", "tls tunnel"])
def way(request, keep, monkeypatch):
    """Starts a server, reached in each of the ways, and gives its URL and its listener."""

    def start(serve):
        if request.param == "plain":
            listener = keep(Listener(serve))
            return f"http://127.0.0.1:{listener.port}/v1", listener
        trust(monkeypatch, CA)
        listener = keep(Listener(serve, CERTIFICATE))
        if request.param == "tunnel":
            monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{keep(Proxy(listener.port)).port}")
        if request.param == "tls tunnel":
            monkeypatch.setenv("ALL_PROXY", f"https://127.0.0.1:{keep(Proxy(listener.port, CERTIFICATE)).port}")
        return f"https://{HOST}:{listener.port}/v1", listener

    return start


def greet(connection):
    while read_request(connection):
        connection.sendall(answer("Hello"))


def model_at(url, **changes):
    settings = {"api": None, "api_key": KEY, "headers": None, "http_client": None, "transport": Transport()}
    return select("m", base_url=url, **settings | changes)


def say(model, text="Hi", progress=None, timeout=10):
    model.prepare()
    return model.respond(Request(Setup(timeout=timeout), [Message("user", text)]), progress or Progress()).text


def failing(model, **options):
    progress = Progress()
    with pytest.raises(ProviderError) as caught:
        say(model, progress=progress, **options)
    return caught.value, progress


def test_one_connection_serves_a_whole_chat(way):
    url, listener = way(greet)
    chat = Chat("m", base_url=url, journal=False)
    assert [chat.ask("Hi").text for _ in range(3)] == ["Hello"] * 3
    assert len(listener.accepted) == 1


@pytest.mark.parametrize("closes", ["at once", "as the next request comes"])
def test_a_connection_that_the_server_dropped_costs_no_failure(way, closes):
    def answer_once(connection):
        read_request(connection)
        connection.sendall(answer("Hello"))
        if closes != "at once":
            connection.recv(1)

    url, listener = way(answer_once)
    model = model_at(url)
    assert [say(model) for _ in range(3)] == ["Hello"] * 3
    assert len(listener.accepted) == 3


def test_a_forked_process_does_not_share_its_parents_connection(keep):
    listener = keep(Listener(greet))
    program = f"""
import os, nbtools
chat = nbtools.Chat("m", base_url="http://127.0.0.1:{listener.port}", journal=False)
chat.ask("Before the fork")
if os.fork():
    os.wait()
print(chat.ask("After it").text)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "Hello\nHello\n"
    assert len(listener.accepted) == 2


def test_a_new_connection_that_breaks_is_a_failure_of_a_request_that_was_sent(way):
    url, listener = way(read_request)
    failure, progress = failing(model_at(url))
    assert (failure.retryable, failure.fatal, progress.sent, progress.refused) == (True, False, True, False)
    assert len(listener.accepted) == 1


def test_a_request_is_not_sent_twice_when_the_connection_that_breaks_was_opened_for_it(way):
    replies = [answer("Hello", "connection: close\r\n")]
    url, listener = way(lambda connection: read_request(connection) and replies and connection.sendall(replies.pop()))
    model = model_at(url)
    say(model)
    failing(model)
    assert len(listener.accepted) == 2


@pytest.mark.parametrize("written", [0, 120], ids=["before the headers", "in the body"])
def test_hanging_up_ends_one_request_at_once_and_no_other(way, written):
    waiting, go_on, dropped = [], threading.Event(), threading.Event()

    def stall(connection):
        while request := read_request(connection):
            reply = answer("Hello")
            connection.sendall(reply[:written])
            waiting.append(request)
            if "Drop me" in request:
                try:
                    connection.recv(1)
                except TimeoutError:
                    return
                dropped.set()
                return
            if "Warm up" not in request:
                go_on.wait(10)
            connection.sendall(reply[written:])

    model = model_at(way(stall)[0])
    finished, progress = Progress(), Progress()
    say(model, "Warm up", finished)
    with ThreadPoolExecutor(2) as pool:
        kept = pool.submit(say, model, "Keep me")
        eventually(lambda: len(waiting) == 2)
        doomed = pool.submit(say, model, "Drop me", progress)
        eventually(lambda: len(waiting) == 3)
        finished.hang_up()  # its connection now carries "Keep me"
        progress.hang_up()
        assert isinstance(doomed.exception(5), ProviderError) and dropped.wait(5)
        go_on.set()
        assert kept.result(5) == "Hello"
    assert progress.sent and len(waiting) == 3


def test_a_request_that_is_hung_up_on_a_used_connection_is_not_sent_again(way):
    requests, progress = [], Progress()

    def hang_up_on_the_second(connection):
        requests.append(read_request(connection))
        connection.sendall(answer("Hello"))
        requests.append(read_request(connection))
        progress.hang_up()
        connection.recv(1)

    url, listener = way(hang_up_on_the_second)
    model = model_at(url)
    say(model)
    with pytest.raises(ProviderError):
        say(model, progress=progress)
    assert (len(requests), len(listener.accepted)) == (2, 1)


def test_a_request_that_is_hung_up_while_it_connects_is_never_sent(way, monkeypatch):
    requests, progress, connect = [], Progress(), socket.create_connection
    model = model_at(way(lambda connection: requests.append(read_request(connection)))[0])
    monkeypatch.setattr(socket, "create_connection", lambda *a, **k: progress.hang_up() or connect(*a, **k))
    with pytest.raises(ProviderError):
        say(model, progress=progress)
    assert not progress.sent and not requests


def test_silence_ends_at_the_timeout(way):
    failure, progress = failing(model_at(way(lambda c: read_request(c) and c.recv(1))[0]), timeout=0.2)
    assert "sent nothing for too long" in failure.message and failure.retryable and progress.sent


@pytest.mark.parametrize(
    "reply",
    [
        answer("Hello")[:-1],
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nff\r\ndata: {",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nnot a size\r\n",
        b"HTTP/1.1 200 OK\r\nendless: " + b"a" * 200_000,
        b"220 This is a mail server\r\n",
        b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n",
    ],
    ids=["short of its length", "half a chunk", "a bad chunk", "an endless header", "not HTTP", "another protocol"],
)
def test_broken_http_is_a_broken_connection(keep, reply):
    listener = keep(Listener(lambda connection: read_request(connection) and connection.sendall(reply)))
    failure, _ = failing(model_at(f"http://127.0.0.1:{listener.port}"))
    assert "connection broke" in failure.message and failure.retryable


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + answer("Hello"),
        b"HTTP/1.0 200 OK\r\n\r\n" + HELLO,
        answer("Hello", "connection: close\r\nx-place: Москва\r\n"),
        answer("Hello", "connection: upgrade\r\nupgrade: h2\r\n"),
        answer("Hello", "x-long: folded\r\n over two lines\r\n"),
        answer("Hello").replace(b"\r\n", b"\n"),
        answer("Hello").replace(b"200 OK", b"200"),
        b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n%x \r\n%s\r\n0\r\n\r\n"
        % (len(HELLO), HELLO),
    ],
    ids=[
        "after interim replies",
        "ended by closing",
        "with a header that is not ASCII",
        "with an offer to upgrade",
        "with a folded header",
        "with bare line feeds",
        "with no reason",
        "with both a length and chunks",
    ],
)
def test_less_usual_http_is_read(keep, reply):
    listener = keep(Listener(lambda connection: read_request(connection) and connection.sendall(reply)))
    model = model_at(f"http://127.0.0.1:{listener.port}")
    assert [say(model), say(model)] == ["Hello", "Hello"]


@pytest.mark.parametrize("extra", [b"\0junk", answer("For nobody")], ids=["junk", "a second response"])
def test_what_follows_a_response_is_never_read_as_a_reply(keep, extra):
    def overshare(connection):
        while read_request(connection):
            connection.sendall(answer("Hello") + extra)

    listener = keep(Listener(overshare))
    model = model_at(f"http://127.0.0.1:{listener.port}")
    assert [say(model), say(model)] == ["Hello", "Hello"] and len(listener.accepted) == 2


@pytest.mark.parametrize("filler", [b"a", b"\r\nname: value", b"\r\n\r\nHTTP/1.1 102 Processing"])
def test_headers_that_never_end_are_refused(keep, filler):
    def babble(connection):
        read_request(connection)
        connection.sendall(b"HTTP/1.1 102 Processing\r\nname: ")
        while True:
            connection.sendall(filler * 1000)

    failure, _ = failing(model_at(f"http://127.0.0.1:{keep(Listener(babble)).port}"))
    assert "headers are longer than the limit of 200,000 bytes" in failure.message


def test_a_servers_cookie_and_the_urls_password_go_with_each_request(way):
    requests = []

    def stick(connection):
        while request := read_request(connection):
            requests.append(request.lower())
            connection.sendall(answer("Hello", "set-cookie: node=7\r\n"))

    model = model_at(way(stick)[0].replace("://", "://ann:secret@") + "?place=Омск", api_key=None)
    assert [say(model), say(model)] == ["Hello", "Hello"]
    assert ["cookie: node=7\r\n" in request for request in requests] == [False, True]
    password = "authorization: basic " + base64.b64encode(b"ann:secret").decode().lower()
    for expected in ("post /v1/chat/completions?place=%d0%9e%d0%bc%d1%81%d0%ba http/1.1", password, "user-agent: "):
        assert all(expected in request for request in requests)


@given(st.lists(st.binary(min_size=1, max_size=40), max_size=8), st.booleans(), st.integers(1, 60))
def test_a_body_is_the_same_however_it_is_framed_and_cut(pieces, chunked, size):
    body = b"".join(pieces)
    chunks = b"".join(b"%x;name=value\r\n%s\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\nlate: 1\r\n\r\n"
    framing = b"transfer-encoding: chunked" if chunked else b"content-length: %d" % len(body)
    wire = io.BytesIO(b"HTTP/1.1 200 OK\r\nplace:  Omsk \r\n%s\r\n\r\n%s" % (framing, chunks if chunked else body))
    sock = SimpleNamespace(sendall=len, recv=lambda _: wire.read(size))
    response = exchange(sock, httpx.Request("POST", f"http://{HOST}"))
    assert (response.read(), response.headers["place"], wire.read()) == (body, "Omsk", b"")


def test_a_refusal_that_comes_before_the_whole_request_has_left_is_read(keep):
    refusal = b"HTTP/1.1 413 Too Large\r\ncontent-length: 7\r\n\r\nToo big"
    listener = keep(Listener(lambda connection: read_head(connection) and connection.sendall(refusal)))
    failure, progress = failing(model_at(f"http://127.0.0.1:{listener.port}"), text="a" * 8_000_000)
    assert (failure.status, progress.refused) == (413, True)


@pytest.mark.parametrize("own", [False, True], ids=["our client", "the user's"])
def test_a_failed_connection_sent_nothing_and_is_worth_retrying_but_not_for_every_row(own):
    with socket.socket() as bound:  # but not listening
        bound.bind(("127.0.0.1", 0))
        client = httpx.Client(verify=False) if own else None
        failure, progress = failing(model_at(f"http://127.0.0.1:{bound.getsockname()[1]}", http_client=client))
    assert "Could not reach 127.0.0.1" in failure.message and "server is running" in failure.hint
    assert (failure.retryable, failure.fatal, progress.sent) == (True, True, False)


def test_an_http_error_was_sent_and_refused(server):
    server.queue(error(400, "No"))
    _, progress = failing(model_at(server.url))
    assert progress.sent and progress.refused


@pytest.mark.parametrize("url", ["http://a..b/v1", "http://☃.test/v1", "http://a\x00b/v1"])
def test_a_bad_url_is_not_retried(url):
    with pytest.raises((ProviderError, SettingError)) as caught:
        say(model_at(url))
    assert not getattr(caught.value, "retryable", False)


@pytest.mark.parametrize("tunnelled", [False, True], ids=["direct", "tunnelled"])
@pytest.mark.parametrize("fault", ["another authority", "another name"])
def test_a_bad_certificate_gets_no_request_and_no_retry(keep, monkeypatch, fault, tunnelled):
    trust(monkeypatch, CA)
    certificate = trustme.CA().issue_cert(HOST) if fault == "another authority" else CA.issue_cert("other.test")
    requests = []
    listener = keep(Listener(lambda connection: requests.append(read_request(connection)), certificate))
    if tunnelled:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{keep(Proxy(listener.port)).port}")
    failure, progress = failing(model_at(f"https://{HOST}:{listener.port}"))
    assert "certificate" in failure.message and "SSL_CERT_FILE" in failure.hint
    assert (failure.retryable, failure.fatal, progress.sent, requests) == (False, True, False, [])


def test_https_to_a_plain_server_is_not_retried(keep, monkeypatch):
    trust(monkeypatch, CA)
    listener = keep(Listener(lambda connection: connection.recv(9999) and connection.sendall(answer("Hello"))))
    failure, _ = failing(model_at(f"https://127.0.0.1:{listener.port}"))
    assert not failure.retryable and "http://" in failure.hint


@pytest.mark.parametrize("path", ["ca.pem", "other.pem"], ids=["the file is mended", "the variable is changed"])
def test_certificates_that_are_given_after_a_failure_are_read(keep, monkeypatch, path):
    trust(monkeypatch, trustme.CA())
    chat = Chat("m", base_url=f"https://{HOST}:{keep(Listener(greet, CERTIFICATE)).port}", journal=False)
    with pytest.raises(ProviderError, match="certificate"):
        chat.ask("Hi")
    trust(monkeypatch, CA, path)
    assert chat.resume().text == "Hello"


def test_a_missing_certificate_file_is_named(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(SettingError, match=r"SSL_CERT_FILE.*missing\.pem"):
        say(model_at(f"https://{HOST}"))


@pytest.fixture
def proxy(keep, monkeypatch):
    trust(monkeypatch, CA)
    running = keep(Proxy(keep(Listener(greet, CERTIFICATE)).port))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{running.port}")
    return running


def test_a_proxy_gets_its_password_and_sees_no_key(proxy):
    assert say(model_at(f"https://{HOST}/v1")) == "Hello"
    (head,) = proxy.heads
    assert head.startswith(f"CONNECT {HOST}:443 ") and base64.b64encode(b"me:p@ss").decode() in head
    assert KEY not in head


@pytest.mark.parametrize(("refusal", "retryable"), [("503 Busy", True), ("407 Who", False), ("403 Forbidden", False)])
def test_a_proxys_refusal_is_retried_only_if_it_may_pass(proxy, refusal, retryable):
    proxy.refusals.append(refusal)
    model = model_at(f"https://{HOST}/v1")
    failure, progress = failing(model)
    assert refusal in failure.message and "proxy" in failure.message
    assert (failure.retryable, failure.fatal, progress.sent) == (retryable, True, False)
    assert say(model) == "Hello"


def test_proxy_variables_are_read_again_and_spare_loopback(server, keep, monkeypatch):
    seen = []
    relay = keep(Listener(lambda connection: seen.append(read_request(connection)) or connection.sendall(answer("P"))))
    chat = server.chat(base_url=server.url.replace("127.0.0.1", HOST), journal=False)
    assert chat.ask("Before").text == "Done."
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{relay.port}")
    assert chat.ask("By proxy").text == "P"
    assert seen[0].startswith(f"POST http://{HOST}:")
    for host in ("127.0.0.1", "localhost"):
        assert server.chat(base_url=server.url.replace("127.0.0.1", host), journal=False).ask("Near").text == "Done."
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("", "http://[::1]:80", True),
        ("", "http://127.8.0.1", True),
        ("", "http://0.0.0.0:11434", True),
        ("", "http://app.localhost", True),
        ("", "http://localhost.model.test", False),
        ("a.test, *", "http://model.test", True),
        (" Model.TEST ", "http://model.test", True),
        (".test", "http://model.test", True),
        ("*.test", "http://model.test", True),
        ("http://model.test", "http://model.test", True),
        ("del.test,,", "http://model.test", False),
        ("model.test:80", "http://model.test", True),
        ("model.test:81", "http://model.test", False),
        ("192.0.2.0/24", "http://192.0.2.7", True),
        ("192.0.2.0/30,2.7", "http://192.0.2.7", False),
        ("2001:db8::1", "http://[2001:db8::1]", True),
    ],
)
def test_which_hosts_go_direct(monkeypatch, no_proxy, url, direct):

    monkeypatch.setenv("http_proxy", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (route_to(url).proxy is None) == direct


def test_an_unusable_proxy_variable_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"gopher://me:{KEY}@127.0.0.1:1")
    with pytest.raises(SettingError, match="proxy variable") as caught:
        Chat("m", base_url=f"http://{HOST}").ask("Hello")
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_the_users_own_client_is_used_as_it_is_and_left_open(server):
    with httpx.Client(headers={"x-team": "a"}, verify=False) as client:
        chat = server.chat(http_client=client, journal=False)
        assert [chat.ask("One").text, chat.ask("Two").text] == ["Done.", "Done."]
        del chat
        assert (server.last.headers["x-team"], server.connections, client.is_closed) == ("a", 1, False)


def test_connections_close_with_their_chat(keep):
    listener = keep(Listener(greet))
    say(model_at(f"http://127.0.0.1:{listener.port}"))
    gc.collect()
    eventually(lambda: listener.accepted[0].fileno() == -1, 5)


lines = st.text(st.sampled_from("a :я\u2028\x0b"), max_size=4)


@given(
    sent=st.lists(st.tuples(st.sampled_from(["", "error"]), st.lists(lines, min_size=1, max_size=3)), max_size=4),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    cuts=st.sets(st.integers(0, 150)),
    closed=st.booleans(),
)
def test_events_are_the_same_however_the_stream_is_cut(sent, ending, cuts, closed):
    blocks = [[": note", f"event:{name}", "id: 1", *(f"data: {line}" for line in data)] for name, data in sent]
    text = (ending * 2).join(ending.join(block) for block in blocks) + (ending * 2 if closed else "")
    edges = sorted(cuts)
    chunks = [text[start:end] for start, end in zip([0, *edges], [*edges, None], strict=True)]
    assert list(events(chunks)) == [(name, "\n".join(data)) for name, data in sent]
