"""From a refusal to the rules under which the same request may be accepted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from threading import Lock
from weakref import WeakKeyDictionary

from ..errors import ProviderError
from .endpoint import Endpoint
from .formats.writer import Written
from .rules import LESSONS, THINKING_REFUSED, Rules, known_rules
from .truncation import TruncationCheck

LEAST_ROOM = 1000  # tokens; with less room than this for a reply, the conversation is too long

_NUMBER = r"(?<![\w.-])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
_LIMIT_NAMED = r"max.?(completion.|output.?|new.)?tokens|output tokens|in the (completion|output)"
_TOO_HIGH = (
    r"too (large|high|big)|exceed|greater than \D*\d|range|at most|limited to|less than or|<=|maximum|afford|\[\d"
)
_TOKEN_RATE = r"request too large.*limit:? (\d+), requested:? \d"


@dataclass
class Learned:
    """What is known of one model at one URL. The rows of a `map` share it."""

    rules: Rules
    truncation: TruncationCheck = field(default_factory=TruncationCheck)
    lock: Lock = field(default_factory=Lock)


_learned: WeakKeyDictionary[object, dict[tuple[str, str], Learned]] = WeakKeyDictionary()


def learned_about(owner: object, endpoint: Endpoint) -> Learned:
    """It lasts as long as `owner`, so that a new chat gives a server that has changed a fresh start."""
    held, key = _learned.setdefault(owner, {}), (endpoint.url, endpoint.model)
    return held.get(key) or held.setdefault(key, Learned(known_rules(endpoint)))


def lessons(error: ProviderError, sent: Written) -> Iterator[Rules]:
    """The rules that this refusal suggests, the likeliest first."""
    rules = sent.rules
    said = f"{error.status}: {' '.join(error.message[:4000].lower().split())}"
    matching = [changes for pattern, changes in LESSONS if re.search(pattern, said)]
    for changes in matching:
        yield replace(rules, **changes)
    if matching:
        return
    if sent.thinking_option and not error.retryable and re.search(THINKING_REFUSED, said):
        yield replace(rules, refused_thinking=rules.refused_thinking | {sent.thinking_option})
    elif sent.own_limit:
        yield from _lower_limits(said.partition(": ")[2], error.window, sent.own_limit, sent.request.size, rules)


def _lower_limits(said: str, window: int | None, limit: int, estimate: int, rules: Rules) -> Iterator[Rules]:
    """Providers word these refusals in many ways, but the numbers in them are always the same few."""
    numbers = {int(number.replace(",", "")) for number in re.findall(_NUMBER, said) if len(number) < 15}
    if rate := re.search(_TOKEN_RATE, said):  # a minute's allowance acts as a window
        window = int(rate[1][:15])
    elif "messages or completion" in said and not window:  # all that it tells is that the two do not fit together
        if limit >= 2 * LEAST_ROOM:
            yield replace(rules, shared_window=estimate + limit)
        return
    elif not re.search(_LIMIT_NAMED, said):
        return
    if window:
        counted = max(numbers - {window, limit}, default=estimate)  # the input, or the input and the limit together
        room = window - (counted - limit if counted > max(window, limit) else counted)
        if LEAST_ROOM <= room < limit:
            yield replace(rules, shared_window=estimate + room)
    elif re.search(_TOO_HIGH, said):
        highest = max((number for number in numbers if LEAST_ROOM <= number < limit), default=limit // 2)
        if highest >= LEAST_ROOM:
            yield replace(rules, highest_limit=highest)
