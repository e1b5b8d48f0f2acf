"""From the outcome of a call to what the model is told of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._util.text import HIDDEN, dumps, redact
from ...calls import Displayed, Output, Printed
from ...messages import Result
from ..results.cursors import read_stream
from ..results.cutting import cut, cut_point
from ..results.render import render
from .invoke import Outcome
from .outputs import DisplayedValue, as_seen, hidden, still_shown

NOTHING = "Done. The tool returned nothing."
MAX_ERROR = 2000  # characters
MAX_DISPLAYED_IMAGES = 20


@dataclass(frozen=True)
class WithOutput:
    """A tool returns this to give the model all that it printed and displayed, and then a `value` or an `error`."""

    value: Any = None
    error: str = ""


def result_of(outcome: Outcome, limit: int, secrets: Sequence[str]) -> Result:
    """Also hides the secrets in the outcome itself, since the notebook shows and saves it."""
    try:
        result = _result(outcome, limit, secrets)
    except Exception as error:
        outcome.fail(error)
        result = Result(redact(f"The tool ran, but its result cannot be sent: {error}", secrets), is_error=True)
    outcome.printed = redact(outcome.printed, secrets)
    outcome.traceback = redact(outcome.traceback, secrets)
    if secrets != outcome.secrets:  # They are never sent to a worker in another process.
        outcome.outputs = tuple(hidden(output, secrets) for output in outcome.outputs)
    if isinstance(outcome.value, str):
        outcome.value = redact(outcome.value, secrets)
    elif outcome.value is not None and HIDDEN in result.text:
        outcome.value = result.text
    return result if result.text.strip() else replace(result, text=dumps(result.text))


def _result(outcome: Outcome, limit: int, secrets: Sequence[str]) -> Result:
    if outcome.error:
        text = f"Error: {redact(outcome.error, secrets)}"
        if len(text) > MAX_ERROR:
            text = text[: cut_point(text, MAX_ERROR - 1)] + "…"
        return Result(cut(text, limit), outcome.error_media, is_error=True)
    if not isinstance(outcome.value, WithOutput | None):
        return render(outcome.value, limit, secrets)
    ending = outcome.value or WithOutput()
    outcome.value = read_stream(ending.value)
    outcome.error = outcome.traceback = redact(ending.error, secrets)
    result = in_order(outcome.outputs, limit, secrets, ending.error or outcome.value)
    return Result(result.text or NOTHING, result.images, bool(ending.error))


def in_order(outputs: Sequence[Output], limit: int, secrets: Sequence[str] = (), last: Any = None) -> Result:
    """What a person would see once the call is over, and then the `last` value, which long output cannot crowd out."""
    from ..results.renderer import Renderer

    values = [_value_of(output) for output in still_shown(outputs)]
    values = [value for value in values if not isinstance(value, str) or value]
    if last is not None:
        values.append(last)
    renderer = Renderer(secrets, MAX_DISPLAYED_IMAGES)
    if len(values) <= 1:
        return Result("".join(renderer.text(value, limit) for value in values), tuple(renderer.media))
    # Text is cut only once it is joined. A table gets a share, within which it gives up whole rows.
    start = "\n".join(
        redact(value, secrets) if isinstance(value, str) else renderer.text(value, limit // 2) for value in values[:-1]
    )
    end = renderer.text(values[-1], max(limit // 2, limit - len(start) - 1))
    return Result(f"{cut(start, max(limit // 2, limit - len(end) - 1))}\n{end}", tuple(renderer.media))


def _value_of(output: Printed | Displayed) -> Any:
    from ..results.displays import form_of_bundle

    if isinstance(output, Printed):
        return as_seen(output.text).strip("\n")
    return output.value if isinstance(output, DisplayedValue) else form_of_bundle(output.data)
