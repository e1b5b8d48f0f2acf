"""The unit in which a transcript is drawn, and what a tool's displays and values become in it."""

from collections.abc import Sequence
from dataclasses import dataclass

from IPython.core.getipython import get_ipython
from IPython.utils.capture import capture_output

from ..._util.text import Json, hide
from ...calls import CallRecord, Displayed, Printed
from ...tools.results.figures import figure_of
from ...ui.plain import as_printed
from . import html
from .markdown import Markdown

_PICTURES = ("image/png", "image/jpeg", "image/gif")
_PLAIN_VALUES = (str, bytes, int, float, bool, list, tuple, dict, set, type(None))


@dataclass(frozen=True)
class Piece:
    """HTML, which can share an output with its neighbours; or a `bundle`, which only the front end can draw."""

    html: str = ""
    plain: str = ""
    bundle: Json | None = None
    metadata: Json | None = None


def piece_of(output: Printed | Displayed) -> Piece:
    if isinstance(output, Printed):
        printed = as_printed(output.text)
        return Piece(html.pre(printed, "nbt-printed"), printed)
    data = output.data
    plain = str(data.get("text/plain", ""))
    drawn = _as_html(data, output.metadata)
    return Piece("", plain, data, output.metadata) if drawn is None else Piece(drawn, plain)


def _as_html(data: Json, metadata: Json) -> str | None:
    """The form that Jupyter would choose, if plain HTML can hold it."""
    if any(kind.startswith("application/") and kind != "application/pdf" for kind in data):
        return None
    if not all(isinstance(form, str) for form in data.values()):
        return None
    if page := data.get("text/html"):
        # A script would run again each time that a shared output is redrawn.
        return None if "<script" in page.lower() else html.tag("div", "nbt-rich", page)
    if source := data.get("text/markdown"):
        return Markdown().render(source)
    if "text/latex" in data:
        return None
    for kind in _PICTURES:
        if kind in data:
            return html.image(f"data:{kind};base64,{data[kind]}", metadata.get(kind, {}).get("width"))
    if data.keys() <= {"text/plain"}:
        return html.pre(as_printed(data.get("text/plain", "")), "nbt-printed")
    return None


def displays_of(record: CallRecord, secrets: Sequence[str]) -> list[Displayed]:
    """What Jupyter would show for a tool's value, if that is more than its text or than the picture that was sent."""
    formatter = getattr(get_ipython(), "display_formatter", None)
    value = record.result
    if record.status != "ok" or record.reviewed:  # A value may hold more than the text that its review released.
        return []
    if formatter is None or type(value) in _PLAIN_VALUES or figure_of(value):
        return []
    # Some values, such as plotly's figures, display themselves when they are formatted.
    with capture_output(stdout=False, stderr=False) as captured:
        data, metadata = formatter.format(value, exclude=["text/plain", *_PICTURES])
    bundles = [*((output.data, output.metadata) for output in captured.outputs), (data, metadata)]
    return [Displayed(hide(data, secrets), metadata) for data, metadata in bundles if data]
