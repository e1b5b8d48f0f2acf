"""What one request used, and sums of such rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from .._util.text import count
from .attribution import Weights
from .prices import Tariff

BROKEN = ("error", "interrupted")  # the finish reasons of requests that brought no reply


@dataclass(frozen=True)
class Tokens:
    """`input` includes cache reads and writes, and `output` includes reasoning. None is unknown."""

    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    output: int | None = None
    reasoning: int | None = None
    reported_cost: float | None = None


@dataclass(frozen=True)
class Cost:
    """An amount of money, and where the figure comes from. None is unknown."""

    amount: float | None = None
    currency: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Usage:
    """One row of `chat.usage`. It is priced when its cost is first read, since the price list is slow to load."""

    run: int
    iteration: int
    started: datetime
    provider: str
    model: str
    tokens: Tokens
    tariff: Tariff
    latency_s: float
    first_token_s: float | None
    tool_calls: int
    finish_reason: str
    notebook: str | None = None
    cell: str | None = None
    row: str | None = None  # the label of its row in a `map`
    weights: Weights = field(default_factory=dict, repr=False)
    most_output: int = field(default=0, repr=False)  # if its output was not counted, the most tokens it can have had

    @cached_property
    def cost(self) -> Cost:
        return price(self.tokens, self.tariff, self.model, self.started)


def price(tokens: Tokens, tariff: Tariff, model: str, when: datetime) -> Cost:
    own = tariff.prices
    if tariff.basis == "replayed":
        return Cost(0.0, own.currency if own else "USD", "replayed")
    if not own and tokens.reported_cost is not None:
        return Cost(tokens.reported_cost, "USD", "reported")
    if not own and tariff.basis in ("local", "scripted"):
        return Cost(0.0, "USD", tariff.basis)
    if tokens.input is None or tokens.output is None:
        return Cost()
    read = min(tokens.cache_read or 0, tokens.input)  # some providers report a part above its whole
    write = min(tokens.cache_write or 0, tokens.input - read)
    counts = (tokens.input, read, write, tokens.output)
    if own:
        return Cost(own.charge(*counts), own.currency, "user")
    amount = tariff.listed(model, when, *counts) if any(counts) else 0.0  # a refused request is free at any price
    return Cost() if amount is None else Cost(amount, "USD", tariff.basis)


@dataclass
class Total:
    """A sum of rows that keeps currencies apart, and says what it leaves out."""

    iterations: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    amounts: dict[str, float] = field(default_factory=dict)
    unpriced: int = 0  # rows left out of `amounts`
    uncounted: int = 0  # rows left out of the tokens
    sources: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, rows: Iterable[Usage]) -> "Total":
        total = cls()
        for row in rows:
            total.add(row)
        return total

    def add(self, row: Usage) -> None:
        tokens, cost = row.tokens, row.cost
        if row.finish_reason not in (*BROKEN, "summary"):
            self.iterations += 1
        self.input_tokens += tokens.input or 0
        self.output_tokens += tokens.output or 0
        if tokens.input is None or tokens.output is None:
            self.uncounted += 1
        if cost.amount is None:
            self.unpriced += 1
        elif cost.amount or tokens.input or row.finish_reason != "error":  # a refused request says nothing of prices
            currency = cost.currency or ""
            self.amounts[currency] = self.amounts.get(currency, 0) + cost.amount
            self.sources.add(cost.source or "")

    @property
    def cost(self) -> float | None:
        """The whole cost, or None if a part of it is unknown or it is in two currencies."""
        paid = [amount for amount in self.amounts.values() if amount]
        return None if self.unpriced or len(paid) > 1 else sum(paid, 0.0)

    @property
    def money(self) -> str:
        if not self.amounts:
            return "cost unknown" if self.unpriced else "no cost yet"
        notes = sorted(self.sources & {"estimate", "replayed", "scripted", "local"})
        if "user" in self.sources:
            notes.append("your prices")
        if self.unpriced:
            notes.append(f"leaves out {count(self.unpriced, 'request')} of unknown cost")
        paid = {currency: amount for currency, amount in self.amounts.items() if amount} or self.amounts
        amounts = " + ".join(money(amount, currency) for currency, amount in paid.items())
        return f"{amounts} ({', '.join(notes)})" if notes else amounts

    def __str__(self) -> str:
        tokens = f"{self.input_tokens:,} tokens in, {self.output_tokens:,} out"
        if self.uncounted and not (self.input_tokens or self.output_tokens):
            tokens = "tokens unknown"
        elif self.uncounted:
            tokens += f" (leaves out {count(self.uncounted, 'request')} with no counts)"
        return f"{count(self.iterations, 'iteration')} · {tokens} · {self.money}"


def money(amount: float, currency: str) -> str:
    """The smaller an amount, the more decimals it gets, so that a cheap request does not look free."""
    digits = 2
    for below, more in ((1, 4), (0.001, 6), (1e-5, 9)):
        if 0 < amount < below:
            digits = more
    return f"${amount:,.{digits}f}" if currency == "USD" else f"{amount:,.{digits}f} {currency}"
