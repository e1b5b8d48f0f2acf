"""How a URL is reached, as the environment says: through which proxy, and trusting which certificates."""

import ipaddress
import os
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies

from ..errors import SettingError

_PROXY_VARIABLES = [spelt(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for spelt in (str, str.upper)]


@dataclass(frozen=True)
class Route:
    """Requests with equal routes can share a connection."""

    origin: str = field(repr=False)
    proxy: str | None = field(repr=False)  # it may hold a password
    tls: ssl.SSLContext
    process: int = field(default_factory=os.getpid)  # after a fork, two would read each other's replies


def route_to(url: str) -> Route:
    """This is quick enough for each request, so a variable that is set after a failure counts at once."""
    origin, proxy = _origin_and_proxy(url, tuple(map(os.environ.get, _PROXY_VARIABLES)))
    secure = origin.startswith("https:") or (proxy or "").startswith("https:")
    return Route(origin, proxy, _trusted() if secure else _trusting_nobody())


@lru_cache(maxsize=64)
def _origin_and_proxy(url: str, _variables: object) -> tuple[str, str | None]:
    """`getproxies` reads the whole environment, so it runs again only when one of the variables has changed."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    proxies = getproxies()
    proxy = (proxies.get(parts.scheme) or proxies.get("all") or "").strip()
    exempt = ["localhost", "127.0.0.0/8", "::1", "0.0.0.0", *proxies.get("no", "").lower().split(",")]
    if not proxy or any(_covers(entry.strip(), parts) for entry in exempt):
        return origin, None
    return origin, proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: SplitResult) -> bool:
    """Whether an entry of NO_PROXY names this URL's host, its domain or its network."""
    host = url.hostname or ""
    name = entry.rpartition("://")[2].removesuffix(f":{url.port or (443 if url.scheme == 'https' else 80)}")
    if name == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = name.lstrip("*.")
        return bool(domain) and f".{host}".endswith(f".{domain}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(name.strip("[]"), strict=False)
    return False


def _trusted() -> ssl.SSLContext:
    file = os.environ.get("SSL_CERT_FILE")
    try:
        stat = os.stat(file) if file else None
        return _load_certificates(file, os.environ.get("SSL_CERT_DIR"), stat and (stat.st_size, stat.st_mtime_ns))
    except OSError as error:
        raise SettingError(f"SSL_CERT_FILE must name a file of PEM certificates. {file}: {error.strerror}") from None


@lru_cache(maxsize=4)
def _load_certificates(*_version: object) -> ssl.SSLContext:
    """httpx reads the two variables itself. The arguments only tell the cache when to load again."""
    import httpx

    return httpx.create_ssl_context()


@lru_cache
def _trusting_nobody() -> ssl.SSLContext:
    """For plain HTTP, since loading the certificates takes longer than a request to a local server."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
