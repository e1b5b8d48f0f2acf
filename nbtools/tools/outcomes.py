"""From the outcome of a call to what the model is told of it."""

from collections.abc import Sequence
from dataclasses import replace

from .._util.text import HIDDEN, dumps, redact, shorten
from ..messages import Result
from .invoke import Outcome
from .results import cut, render


def result_of(outcome: Outcome, limit: int, secrets: Sequence[str]) -> Result:
    """Also hides the secrets in the outcome itself, since the notebook shows and saves it."""
    outcome.printed, outcome.traceback = (redact(outcome.printed, secrets), redact(outcome.traceback, secrets))
    if outcome.error:
        return Result(cut(shorten(f"Error: {redact(outcome.error, secrets)}", 2000), limit), is_error=True)
    silent = "Done. The tool returned nothing."
    value = outcome.printed.strip("\n") or silent if outcome.value is None else outcome.value
    try:
        result = render(value, limit, secrets)
    except Exception as error:
        outcome.fail(error)
        outcome.traceback = redact(outcome.traceback, secrets)
        result = Result(redact(f"The tool ran, but its result cannot be sent: {error}", secrets), is_error=True)
    if isinstance(outcome.value, str):  # `%calls` shows the value, and the notebook saves that
        outcome.value = redact(outcome.value, secrets)
    elif HIDDEN in result.text:
        outcome.value = result.text
    return result if result.text.strip() else replace(result, text=dumps(result.text))
