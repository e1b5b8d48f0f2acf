"""Ollama cuts a prompt that is too long and says nothing. Only the count that it reports gives that away.

It drops whole messages, the oldest first. If the last one alone is too long, it cuts that to the window exactly.
The count includes what it read from its cache.
"""

import re
from collections.abc import Sequence

from .._util.text import dumps
from ..errors import ProviderError
from ..messages import Message
from .base import Request
from .failures import too_long_hint

SMALLEST_DEFAULT = 4096  # Ollama's window, unless the machine has much video memory
MARGIN = 0.9  # for what a chat template leaves out
REMEMBERED = 1000  # requests

# No token spans two words, or more than a few Chinese or Japanese characters. So these give a floor for any
# tokenizer, which an estimate from the length does not: 6,000 dashes may be under 100 tokens.
_WORD = r"[\u3040-\u9fff]{1,4}|[A-Za-z0-9'\xc0-\u1fff\uac00-\ud7af]+"


class TruncationCheck:
    """Compares each reported count with the least that the request can hold."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}  # of the requests that were read whole, by their hash

    def check(self, request: Request, counted: int) -> None:
        """Raise a ProviderError if the server read only part of the request."""
        least = self._least(request)
        is_round = counted >= 512 and counted.bit_count() == 1  # as windows are
        # Text with many tokens to a word can be cut and still pass the floor, but then the count is the window itself.
        fills_window = is_round and counted >= SMALLEST_DEFAULT and 2 * request.messages[-1].tokens > counted
        if counted >= least and not fills_window:
            if len(self._counts) > REMEMBERED:
                self._counts = {}
            self._counts[_key(request, request.messages)] = counted
            return
        error = ProviderError(
            f"Ollama read only {counted:,} tokens of the conversation. To read more, raise its OLLAMA_CONTEXT_LENGTH.",
            hint=too_long_hint(),
        )
        error.too_long = True
        error.window = counted if is_round else self._likely_window(counted, least)
        raise error

    def _least(self, request: Request) -> int:
        messages, setup = request.messages, request.setup
        least = _words(setup.system or "") + sum(map(_words_in, messages))
        # An earlier request that this one extends has been counted exactly, which gives a much closer floor.
        reply = max((i for i, message in enumerate(messages) if message.role == "assistant"), default=0)
        if before := self._counts.get(_key(request, messages[:reply])):
            # Templates may drop old reasoning and pictures, and show the tools only after a prompt.
            optional = len(dumps(list(setup.tools))) + sum(len(m.reasoning.encode(errors="replace")) for m in messages)
            if not any(m.images or any(result.images for result in m.results) for m in messages):
                least = max(least, before - optional + sum(map(_words_in, messages[reply:])))
        return int(least * MARGIN)

    def _likely_window(self, counted: int, least: int) -> int | None:
        """The smallest usual window that holds every request so far, if this one is too long for it."""
        largest = max(counted, SMALLEST_DEFAULT, *list(self._counts.values()))
        window = 1 << (largest - 1).bit_length()
        return window if window * MARGIN < least else None


def _key(request: Request, messages: Sequence[Message]) -> int:
    return hash((request.setup.system, dumps(list(request.setup.tools)), *(message.digest for message in messages)))


def _words(text: str) -> int:
    return len(re.findall(_WORD, text))


def _words_in(message: Message) -> int:
    # Some templates show a reply's calls in place of its text.
    return sum(_words(result.text) for result in message.results) + (0 if message.calls else _words(message.text))
