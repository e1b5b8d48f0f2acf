"""One HTTP request, fed to a `Reader`, with any failure turned into a `ProviderError` that says what to try."""

import re
import ssl
import threading
import weakref
from contextlib import closing
from functools import cached_property, lru_cache

from .._util.imports import import_sparing
from ..errors import NbtoolsError, ProviderError, SettingError
from ..messages import Message
from .bodies import read_body
from .endpoint import Endpoint
from .failures import broken
from .formats.reader import Reader
from .routes import Route, route_to

import_sparing("httpx", "httpx._main", "main")

import httpx  # noqa: E402

from .connections import ATTEMPT, Attempt, Pool  # noqa: E402

CONNECT_TIMEOUT = 15  # seconds
_UNSENDABLE = (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError)
_UNREACHABLE = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError, *_UNSENDABLE)

_GREETING = {"accept": "*/*", "user-agent": f"python-httpx/{httpx.__version__}"}  # what a client would add

_parsed = lru_cache(maxsize=64)(httpx.URL)


class _Cookies(httpx.Cookies):
    """httpx parses every response for cookies, which is a tenth of the cost of a short request."""

    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:
            super().extract_cookies(response)


class _Client(httpx.Client):
    """A client with those cookies."""

    cookies = cached_property(lambda self: _Cookies())  # type: ignore[override]


class Transport:
    """A chat's connections, kept open from one request to the next."""

    def __init__(self) -> None:
        self._clients: dict[Route, httpx.Client] = {}
        self._lock = threading.Lock()

    def client(self, url: str) -> httpx.Client:
        """The client for this URL, under the proxy and certificate variables as they are now."""
        route = route_to(url)
        with self._lock:
            if route not in self._clients:
                self._clients[route] = _Client(transport=_pool(route), trust_env=False)
                weakref.finalize(self, self._clients[route].close)
            return self._clients[route]

    def fetch(
        self, client: httpx.Client, endpoint: Endpoint, body: bytes, timeout: float, reader: Reader, number: int
    ) -> Message:
        """Blocks until the reply is whole. Any failure is a ProviderError."""
        progress = reader.progress
        attempt = Attempt(progress)
        progress.hang_up = attempt.hang_up
        progress.refused = False
        with self._lock:
            ours = client in self._clients.values()
        try:
            attempt.check()
            if not ours:
                progress.sent = True  # the user's client does not tell us when it has connected
            request = _request(client, endpoint, body, timeout, attempt if ours else None)
            # A redirect is never followed, since the key would go along.
            with closing(client.send(request, stream=True, follow_redirects=False)) as response:
                progress.refused = not response.is_success
                reader.headers = response.headers
                read_body(response, reader)
            return reader.message(number)
        except NbtoolsError:
            raise
        except _UNREACHABLE as error:
            progress.sent = False
            raise _unreachable(endpoint.provider, error) from None
        except httpx.TimeoutException:
            raise broken(f"{endpoint.provider} sent nothing for too long (timeout={timeout:g}).") from None
        except httpx.RequestError as error:
            raise broken(f"The connection broke: {error}") from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise broken(f"The reply is not in the {endpoint.api} format: {error}") from None


def _request(
    client: httpx.Client, endpoint: Endpoint, body: bytes, timeout: float, attempt: Attempt | None
) -> httpx.Request:
    """Only our own client gets an `attempt`. It has no defaults to merge in, which is a tenth of a short request."""
    url, headers = _parsed(endpoint.url), {"accept-encoding": "gzip"} | endpoint.headers
    timeouts = httpx.Timeout(timeout, connect=min(timeout, CONNECT_TIMEOUT))
    if attempt is None:
        return client.build_request("POST", url, content=body, headers=headers, timeout=timeouts)
    extensions = {"timeout": timeouts.as_dict(), ATTEMPT: attempt}
    return httpx.Request(
        "POST", url, content=body, headers=_GREETING | headers, cookies=client.cookies, extensions=extensions
    )


def _pool(route: Route) -> Pool:
    try:
        return Pool(route)
    except (ValueError, ImportError, httpx.InvalidURL) as error:  # its text may hold a password
        raise SettingError(
            f"A proxy variable cannot be used ({type(error).__name__}). "
            "A proxy looks like http://host:3128, and a SOCKS one needs: pip install socksio"
        ) from None


def _unreachable(provider: str, error: Exception) -> ProviderError:
    """It is fatal even if it is retryable: once the retries are used up, no other row of a `map` would do better."""
    reason = f"Could not reach {provider}: {error}"
    tls = _tls_failure(error)
    if isinstance(tls, ssl.SSLCertVerificationError):
        hint = "If your network has its own certificate authority, set SSL_CERT_FILE to its PEM file."
        return ProviderError(reason, hint=hint, fatal=True)
    if tls and not isinstance(tls, ssl.SSLEOFError | ssl.SSLZeroReturnError):  # those two are dropped connections
        return ProviderError(reason, hint="If the server has no TLS, its URL must start with http://.", fatal=True)
    if isinstance(error, httpx.ProxyError):
        passing = bool(re.match(r"408|429|5\d\d", str(error)))
        reason = f"Could not reach {provider}: the proxy answered {error}"
        return ProviderError(reason, hint="Check the proxy variables.", retryable=passing, fatal=True)
    hint = "Check the base URL and headers, that the server is running, and any proxy variables."
    return ProviderError(reason, hint=hint, retryable=not isinstance(error, _UNSENDABLE), fatal=True)


def _tls_failure(error: BaseException | None) -> ssl.SSLError | None:
    if error is None or isinstance(error, ssl.SSLError):
        return error
    return _tls_failure(error.__cause__ or error.__context__)
