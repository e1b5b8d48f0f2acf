"""The layer that sends a failed request again."""

import random
import time

from ..._util.text import shorten
from ...errors import ProviderError
from ...events import Retrying
from ...providers.base import Request
from ..context import Context
from ..response import Responder, Response

MAX_WAIT = 120  # seconds; a longer Retry-After is left to the person


class Retried:
    """Waits as long as the provider asks, or for a time that doubles."""

    def __init__(self, inner: Responder, context: Context) -> None:
        self._inner, self._context = inner, context

    async def respond(self, request: Request) -> Response:
        context, failures, resume_at = self._context, 0, 0.0
        while True:
            await self._wait(resume_at)
            try:
                return await self._inner.respond(request)
            except ProviderError as error:
                if error.mended:
                    continue
                wait = _backoff(failures) if error.retry_after is None else error.retry_after
                if wait > MAX_WAIT:
                    error.hint = f"The provider asks for a wait of {wait:,.0f} s. After that, resume."
                if not error.retryable or failures >= context.settings.retries or wait > MAX_WAIT:
                    raise
                failures += 1
                resume_at = time.monotonic() + wait
                if error.status == 429:
                    context.not_before = max(context.not_before, resume_at)
                context.emit(Retrying(shorten(str(error).partition("\n")[0], 200), wait))

    async def _wait(self, until: float) -> None:
        context = self._context
        await context.driver.until(lambda: context.halted or time.monotonic() >= max(until, context.not_before))
        context.raise_if_stopped()


def _backoff(failures: int) -> float:
    return float(0.5 * 2 ** min(failures, 6) * random.uniform(0.75, 1.25))
