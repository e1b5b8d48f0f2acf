"""The user's own prices, and the offline price list."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from operator import mul
from typing import Any, Literal

from ..errors import SettingError


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Prices per million tokens. A cache price that is left out is the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    currency: str = "USD"

    def __post_init__(self) -> None:
        for value in (self.input, self.output, self.cache_read or 0, self.cache_write or 0):
            if not isinstance(value, int | float) or not 0 <= value < math.inf:
                raise SettingError(f"A price must be a number, 0 or more, not {value!r}.")
        if not isinstance(self.currency, str) or not self.currency.strip():
            raise SettingError(f'currency must be a name, such as "USD" or "RUB", not {self.currency!r}.')
        object.__setattr__(self, "currency", self.currency.strip().upper())

    def charge(self, input: int, read: int, write: int, output: int) -> float:
        read_rate = self.input if self.cache_read is None else self.cache_read
        write_rate = self.input if self.cache_write is None else self.cache_write
        cached = read * read_rate + write * write_rate
        return ((input - read - write) * self.input + cached + output * self.output) / 1e6


@dataclass(frozen=True)
class Tariff:
    """How a row is priced, unless the gateway reports its cost."""

    basis: Literal["list", "estimate", "local", "scripted", "replayed"]
    price_list: str = ""
    prices: Prices | None = None

    def listed(self, model: str, when: datetime, input: int, read: int, write: int, output: int) -> float | None:
        if (entry := _entry(model, self.price_list)) is None:
            return None
        prices = entry.get_prices(when)
        if id(prices) not in _tiers:
            _tiers[id(prices)] = [(floor, _probe(prices, floor)) for floor in _floors(prices)]
        fee, *rates = next(rates for floor, rates in _tiers[id(prices)] if max(input, 1) >= floor)
        return (fee + sum(map(mul, rates, (input, read, write, output)))) / 1e6

    def window(self, model: str) -> int | None:
        """The model's context window in tokens, if the price list knows it."""
        listed = self.basis in ("list", "estimate", "replayed")
        return getattr(_entry(model, self.price_list), "context_window", None) if listed else None


_tiers: dict[int, list[tuple[int, list[float]]]] = {}  # by id, as the list's own objects cannot be hashed


def _floors(prices: Any) -> list[int]:
    """The least input of each tier, from the highest down."""
    starts = {tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ())}
    return sorted((start + 1 for start in {0, *starts}), reverse=True)


def _probe(prices: Any, floor: int) -> list[float]:
    """Within one tier a price is linear, so five look-ups give its fee and rates, and those price any row.

    A look-up takes 75 µs and the rates take 2 µs. That is 7 s saved on the first read of a journal of 100,000 rows,
    and 0.6 ms on each request under `max_cost`, which weighs eight prices. A test holds the two ways equal.
    """
    from genai_prices import Usage

    def cost(input: int = 0, read: int = 0, write: int = 0, output: int = 0) -> Any:
        counts = {"cache_read_tokens": read, "cache_write_tokens": write, "output_tokens": output}
        return prices.calc_price(Usage(input_tokens=floor + input, **counts))["total_price"] * 1_000_000

    rates = [more - cost() for more in (cost(input=1), cost(read=1), cost(write=1), cost(output=1))]
    return [float(value) for value in (cost() - rates[0] * floor, *rates)]


@lru_cache(256)
def _entry(model: str, price_list: str) -> Any:
    from genai_prices import Usage, calc_price

    # A reseller may put the maker's name in front.
    for name in (model,) if price_list else (model, model.rpartition("/")[2]):
        try:
            found = calc_price(Usage(input_tokens=1), name, provider_id=price_list or None)
        except LookupError:
            continue
        if price_list or found.total_price:  # that its maker gives a model away says nothing of a reseller
            return found.model
    return None
