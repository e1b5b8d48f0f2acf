"""The layer that keeps `max_cost`."""

from dataclasses import replace

from ...events import Retrying
from ...providers.base import Request
from ...usage.budget import LEAST_TOKENS, Budget, Share
from ..context import Context
from ..response import Responder, Response
from ..run import Run


class Budgeted:
    """Holds a share of the budget for each request, and bounds the reply by that share."""

    def __init__(self, inner: Responder, context: Context, run: Run) -> None:
        self._inner, self._context, self._run = inner, context, run

    async def respond(self, request: Request) -> Response:
        budget = self._context.budget
        assert budget
        cut_at = 0
        while True:
            response, share = await self._within(budget, request, cut_at)
            if not share.cut(response.message.finish_reason, response.tokens.output):
                return response
            if share.is_all:
                raise budget.cut_off()
            cut_at = share.tokens or 0
            self._context.emit(Retrying("The reply was longer than its share of max_cost.", 0))

    async def _within(self, budget: Budget, request: Request, cut_at: int) -> tuple[Response, Share]:
        context, run, setup = self._context, self._run, request.setup
        choices = setup.params["n"] if isinstance(setup.params.get("n"), int) and setup.params["n"] > 1 else 1
        longest = setup.max_tokens and setup.max_tokens * choices  # each choice is paid for
        with budget.in_line(cut_at):
            while not (share := budget.take(request.size, run.gauge, longest, cut_at)):
                turn = budget.turn
                await context.driver.until(lambda: budget.turn != turn or context.halted)  # noqa: B023
                context.raise_if_stopped()
        tokens = share.tokens and max(share.tokens // choices, LEAST_TOKENS)
        rows = len(run.usage)
        try:
            return await self._inner.respond(replace(request, token_budget=tokens)), share
        finally:
            budget.settle(share, run.usage[rows:])
