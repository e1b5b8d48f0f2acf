"""`max_cost` as a ceiling: no request is sent that could cost more than is left."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from ..errors import LimitReached, SettingError, resume_command
from .gauge import Gauge
from .prices import Tariff
from .rows import BROKEN, Tokens, Usage, money, price

LEAST_TOKENS = 16  # no format takes a lower limit
RISKED_PART = 32  # if every reply under way outgrew its share, one part in so many of the budget would be lost


@dataclass(frozen=True)
class Share:
    """What one request holds while it is under way."""

    amount: float
    size: int  # our estimate of its input
    input: int  # the tokens that we expect its provider to count
    tokens: int | None  # the longest reply that it can pay for; None if that is no bound
    is_all: bool  # no larger share could be had

    def cut(self, finish_reason: str, written: int | None) -> bool:
        """Whether a reply ended because of this share, and not by itself or at some lower limit."""
        if self.tokens is None:
            return False
        if finish_reason == "length":
            return written is None or written >= 0.9 * self.tokens  # counts differ a little from the limit
        return written == self.tokens  # some servers call a reply complete that they cut off


class Budget:
    """One allowance, for a run or for all the rows of a `map`."""

    def __init__(self, limit: float, tariff: Tariff, model: str, concurrency: int) -> None:
        self._limit, self._tariff, self._model, self._concurrency = limit, tariff, model, concurrency
        self.turn = 0  # changes whenever a request that waits might now go
        self._spent = 0.0
        self._uncounted = 0.0  # the most that requests with no counts can have cost
        self._held: list[float] = []
        self._outgrown = 0  # how many requests wait for a larger share
        self._lengths: deque[int] = deque(maxlen=32)  # of the latest replies
        self._gauge: Gauge | None = None
        self._markup = 1.0  # the most that a gateway has charged, as a multiple of the list price

    @contextmanager
    def in_line(self, cut_at: int) -> Iterator[None]:
        """While a request that outgrew its share waits for a larger one, no new one starts, or it might never go."""
        self._outgrown += bool(cut_at)
        try:
            yield
        finally:
            self._outgrown -= bool(cut_at)
            self.turn += bool(cut_at)

    def take(self, size: int, gauge: Gauge, max_tokens: int | None, cut_at: int) -> Share | None:
        """A share for a request of this estimated size, or None if it must wait for those under way.

        `cut_at` is the length at which its last reply was cut, or 0.
        """
        if self._outgrown and not cut_at:
            return None
        gauge = self._gauge or gauge
        share = self._partial_share(size, gauge, max_tokens, cut_at)
        if share is None and not self._held:
            share = self._whole_share(size, gauge, max_tokens)
        if share:
            self._held.append(share.amount)
        return share

    @property
    def _left(self) -> float:
        return self._limit - self._spent - self._uncounted

    def _rate(self, input: int) -> float:
        """The price of one token of output."""
        return (self._price(input, 1000) - self._price(input, 0)) / 1000

    def _partial_share(self, size: int, gauge: Gauge, max_tokens: int | None, cut_at: int) -> Share | None:
        """A share that leaves room for others. The first request has none, since it shows what the rest need."""
        if self._concurrency == 1 or not self._lengths:
            return None
        expected = gauge.predict(size)
        rate = self._rate(expected)
        # A reply that outgrows its share is paid for twice. So shares are long enough for nearly every reply, and
        # otherwise so small that cutting them all would waste little.
        second_longest = sorted(self._lengths)[-2:][0]
        small = int(self._left / (RISKED_PART * self._concurrency) / rate) if rate else 0
        tokens = max(2 * second_longest, small, 4 * LEAST_TOKENS)
        tokens = min(tokens, max_tokens or tokens)
        # It holds the most that its input can cost, or the errors of all the estimates would add up.
        amount = self._price(gauge.at_most(size), tokens)
        if tokens < 2 * cut_at or amount > self._left - sum(self._held):
            return None
        return Share(amount, size, expected, tokens if rate and tokens != max_tokens else None, is_all=False)

    def _whole_share(self, size: int, gauge: Gauge, max_tokens: int | None) -> Share:
        expected = gauge.predict(size)
        needed = self._price(expected, min(LEAST_TOKENS, max_tokens or LEAST_TOKENS))
        if needed > self._left:
            raise self._reached(f"the next request, about {self._money(needed)}, would pass", needed > self._limit)
        tokens = None
        if rate := self._rate(expected):
            affordable = max(int((self._left - self._price(expected, 0)) / rate), LEAST_TOKENS)
            tokens = None if max_tokens and max_tokens <= affordable else affordable
        return Share(self._left, size, expected, tokens, is_all=True)

    def settle(self, share: Share, rows: Sequence[Usage]) -> None:
        """Give a share back, and charge what its request used."""
        self._held.remove(share.amount)
        self.turn += 1
        for row in rows:
            used, amount = row.tokens, row.cost.amount
            written = min(row.most_output, share.tokens or row.most_output) if used.output is None else used.output
            if amount is None:
                self._uncounted += self._price(used.input or share.input, written)
            else:
                self._spent += amount
            if row.cost.source == "reported" and (listed := self._price(used.input or share.input, written)):
                self._markup *= max(1, (amount or 0) / listed)
            if used.input:
                self._gauge = Gauge().after(share.size, used.input)
            if row.finish_reason not in BROKEN and not share.cut(row.finish_reason, used.output):
                self._lengths.append(written)

    def cut_off(self) -> LimitReached:
        return self._reached("the reply was cut off, since a longer one would pass", needs_more=True)

    def _reached(self, what: str, needs_more: bool) -> LimitReached:
        spent = self._money(self._spent)
        if self._uncounted:
            spent += f", and up to {self._money(self._uncounted)} for requests with no counts"
        advice = f"Resume ({resume_command()}) for a fresh allowance, or raise max_cost."
        if needs_more:
            advice = f"Raise max_cost and resume ({resume_command()}), or start a shorter conversation."
        error = LimitReached(f"Stopped at {spent}: {what} max_cost ({self._money(self._limit)}).\n{advice}")
        error.fatal = True
        return error

    def _money(self, amount: float) -> str:
        return money(amount, self._tariff.prices.currency if self._tariff.prices else "USD")

    def _price(self, input: int, output: int) -> float:
        """With no cache hit, and with all the input written to the cache if that is dearer."""
        now = datetime.now(UTC)
        plain, written = (price(Tokens(input, 0, w, output), self._tariff, self._model, now).amount for w in (0, input))
        if plain is None or written is None:
            raise SettingError(
                f"max_cost cannot be kept, since the price of {self._model} is unknown. "
                "Give it as prices=Prices(input=..., output=...), per million tokens."
            )
        return max(plain, written) * self._markup
