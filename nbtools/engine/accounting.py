"""The usage row of a request, live or replayed."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ..events import UsageCounted
from ..providers.base import Request
from ..usage.rows import BROKEN, Usage
from .context import Context
from .response import Response
from .run import Run


def usage_row(
    context: Context,
    run: Run,
    request: Request,
    response: Response,
    latency_s: float = 0,
    first_token_s: float | None = None,
    most_output: int = 0,
) -> Usage:
    message = response.message
    summarised = request.purpose == "summary" and message.finish_reason not in BROKEN
    return Usage(
        run=run.number,
        iteration=run.iteration + 1,
        started=datetime.now(UTC) - timedelta(seconds=latency_s),
        provider=context.model.provider,
        model=context.model.name,
        tokens=response.tokens,
        tariff=replace(context.tariff, basis="replayed") if response.replayed else context.tariff,
        latency_s=latency_s,
        first_token_s=first_token_s,
        most_output=most_output,
        tool_calls=len(message.calls),
        finish_reason="summary" if summarised else message.finish_reason,
        notebook=run.origin.notebook,
        cell=run.origin.cell,
        row=run.origin.row,
        weights=run.scales.weigh(request.setup.weights, request.messages, message),
    )


def record_usage(context: Context, run: Run, request: Request, row: Usage) -> None:
    run.usage.append(row)
    context.memory.ledger.usage.append(row)
    if row.tokens.input and request.purpose == "reply":
        run.gauge = run.gauge.after(request.size, row.tokens.input)
    context.emit(UsageCounted(row, context.window))
