"""`max_cost`: stop before a request that would foreseeably pass it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from ..errors import LimitReached, SettingError
from .prices import Tariff
from .rows import Tokens, Usage, money, price


class Budget:
    """One allowance, for a run or for all the rows of a `map`."""

    def __init__(self, limit: float, tariff: Tariff, model: str, measured: tuple[int, int]) -> None:
        self.limit, self._tariff, self._model = limit, tariff, model
        self.spent = self._held = 0.0
        self._measured = measured  # the last request's estimated size, and its real one
        self._last = Tokens()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Set aside the foreseen cost of a request of this estimated size, while it is under way."""
        foreseen = self._foresee(size)
        if self.spent + self._held + foreseen > self.limit:
            currency = self._tariff.prices.currency if self._tariff.prices else "USD"
            spent, next_, limit = (money(x, currency) for x in (self.spent + self._held, foreseen, self.limit))
            advice = "Resume (%chat resume, or chat.resume()) for a fresh allowance, or raise max_cost."
            if foreseen > self.limit:
                advice = "Raise max_cost and resume (%chat resume, or chat.resume()), or start a shorter conversation."
            error = LimitReached(
                f"Stopped at {spent}: the next request, about {next_}, would pass max_cost ({limit}).\n{advice}"
            )
            error.fatal = True
            raise error
        self._held += foreseen
        try:
            yield
        finally:
            self._held -= foreseen

    def charge(self, size: int, row: Usage, written: int) -> None:
        """A request that reported no usage is charged by its estimated sizes."""
        amount = row.cost.amount
        self.spent += self._price(size, written) if amount is None else amount
        if row.tokens.input:
            self._measured, self._last = (size, row.tokens.input), row.tokens

    def _foresee(self, size: int) -> float:
        """All input at the uncached price, and a reply as long as the last."""
        estimated, real = self._measured
        input = real + size - estimated if size >= estimated else real * size // estimated
        listed = self._price(input, self._last.output or 0)
        return listed if self._tariff.prices else max(listed, self._last.reported_cost or 0)

    def _price(self, input: int, output: int) -> float:
        amount = price(Tokens(input, 0, 0, output), self._tariff, self._model, datetime.now(UTC)).amount
        if amount is None:
            raise SettingError(
                f"max_cost cannot be kept, since the price of {self._model} is unknown. "
                "Give it as prices=Prices(input=..., output=...), per million tokens."
            )
        return amount
