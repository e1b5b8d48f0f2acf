"""The layer that keeps `max_cost`."""

from dataclasses import replace

from ...events import Retrying
from ...providers.base import Request
from ...usage.budget import Budget, Share
from ..context import Context
from ..run import Run
from .base import Responder, Response


class Budgeted:
    """Holds a share of the budget for each request, and bounds the reply by that share."""

    def __init__(self, inner: Responder, context: Context, run: Run) -> None:
        self._inner, self._context, self._run = inner, context, run

    async def respond(self, request: Request) -> Response:
        budget = self._context.budget
        assert budget
        response, share = await self._within(budget, request, alone=False)
        if share.cut(response.message.finish_reason, response.tokens.output) and not share.is_all:
            self._context.emit(Retrying("The reply was longer than its share of max_cost.", 0))
            response, share = await self._within(budget, request, alone=True)
        if share.cut(response.message.finish_reason, response.tokens.output):
            raise budget.cut_off()
        return response

    async def _within(self, budget: Budget, request: Request, alone: bool) -> tuple[Response, Share]:
        context, run = self._context, self._run
        with budget.queued(alone):
            while not (share := budget.take(request.size, run.gauge, request.setup.max_tokens, alone)):
                turn = budget.turn
                await context.driver.until(lambda: budget.turn != turn or context.halted)  # noqa: B023
                context.checkpoint()
        rows = len(run.usage)
        try:
            return await self._inner.respond(replace(request, token_budget=share.tokens)), share
        finally:
            budget.settle(share, run.usage[rows:])
