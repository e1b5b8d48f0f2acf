"""From the body of an HTTP response, which is a stream of events, JSON or an error, to a `Reader`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from ..errors import ProviderError
from .base import Progress
from .failures import broken, failure
from .formats.reader import Reader
from .sse import MAX_EVENT, events, past_the_limit

if TYPE_CHECKING:
    import httpx

_decode = json.JSONDecoder().raw_decode


def read_body(response: httpx.Response, reader: Reader) -> None:
    # httpx unpacks each read whole. One layer of gzip grows it 1,000 times at most; other packings have no bound.
    packing = response.headers.get("content-encoding", "").lower()
    if packing not in ("", "identity", "gzip"):
        raise ProviderError(f"The reply is packed as {packing}, but only gzip was asked for.")
    response.encoding = "utf-8"
    rest = _while_wanted(response.iter_text(), reader.progress)
    start = _start(rest)
    chunks = chain([start], rest)
    # Gateways mislabel their replies, so the start decides: a field of an event (or part of one), or JSON.
    if response.is_success and re.match(r"(data|event|id|retry)?:|[a-z]{0,5}$", start):
        _read_stream(chunks, reader)
    elif response.is_success and start[0] == "{":
        reader.whole(json.loads("".join(_limited(chunks))))
    else:
        raise failure("".join(_limited(chunks)), response.status_code, response.headers)


def _while_wanted(chunks: Iterable[str], progress: Progress) -> Iterator[str]:
    """This is what ends an abandoned request on the user's own client, whose sockets are not ours to close."""
    for chunk in chunks:
        if progress.abandoned:
            raise ProviderError("The request was abandoned.")
        yield chunk


def _limited(chunks: Iterable[str]) -> Iterator[str]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > MAX_EVENT:
            raise past_the_limit()
        yield chunk


def _start(chunks: Iterator[str]) -> str:
    """Enough of the body to tell a stream from JSON."""
    start = ""
    for chunk in _limited(chunks):
        start = (start + chunk).lstrip("\ufeff \t\r\n")
        if len(start) >= len("event:"):
            break
    return start


def _read_stream(chunks: Iterable[str], reader: Reader) -> None:
    # Read to the very end: usage follows the finish reason, and only a drained connection is reused.
    for name, data in events(chunks):
        data = data.lstrip()
        if data[:1] == "{":
            reader.event(_decode(data)[0])
        elif data.startswith("[DONE]"):
            reader.done()
        elif name == "error" or data.startswith("[{"):
            raise failure(data)
        elif data and name != "ping":
            raise ValueError("an event is not a JSON object")
    if not reader.complete:
        raise broken("The stream ended before the reply was complete.")
