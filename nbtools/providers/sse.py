"""Server-sent events, from text that arrives in pieces of any size.

This is on the path of every delta, and it bounds an event's size, which httpx-sse cannot.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from ..errors import ProviderError

MAX_EVENT = 32_000_000  # characters in one event, or in a reply that is not streamed
MAX_STREAM = 256_000_000


def past_the_limit() -> ProviderError:
    limits = f"{MAX_EVENT:,} characters an event, and {MAX_STREAM:,} a stream"
    return ProviderError(f"The reply is longer than the limit of {limits}.")


def events(chunks: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each event's name and data, as soon as the blank line that ends it has come."""
    name = ""
    data: list[str] = []
    unfinished: list[str] = []  # the pieces of a line whose end has not come
    after_return = False
    total = event_start = 0
    for chunk in chain(filter(None, chunks), ["\n\n\n"]):  # the last event may lack its blank line
        total += len(chunk)
        if total - event_start > MAX_EVENT or total > MAX_STREAM:
            raise past_the_limit()
        if after_return or "\r" in chunk:
            text = chunk.removeprefix("\n") if after_return else chunk  # one CRLF, cut in two
            after_return = chunk.endswith("\r")
            chunk = text.replace("\r\n", "\n").replace("\r", "\n")
        lines = chunk.split("\n")
        rest = lines.pop()
        if lines and unfinished:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished.clear()
        if rest:
            unfinished.append(rest)
        for line in lines:
            if line:
                field, _, value = line.partition(":")
                if field == "data":
                    data.append(value.removeprefix(" "))
                elif field == "event":
                    name = value.removeprefix(" ")
            elif data or name:
                yield name, "\n".join(data)
                name = ""
                data.clear()
                event_start = total
