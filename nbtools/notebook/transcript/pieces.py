"""The unit in which a transcript is drawn, and what a tool's displays and values become in it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.utils.capture import capture_output

from ..._util.text import HIDDEN, Json
from ...calls import CallRecord, Cleared, Displayed, Output, Printed
from ...tools.figures import figure_of
from ...ui.plain import as_printed
from . import html
from .markdown import Markdown

_PICTURES = ("image/png", "image/jpeg", "image/gif")
_PLAIN_VALUES = (str, bytes, int, float, bool, list, tuple, dict, set, type(None))
_KEY_START = 12  # characters, which are enough to know a key that a table has cut short


@dataclass(frozen=True)
class Piece:
    """HTML, which can share an output with its neighbours; or a `bundle`, which only the front end can draw."""

    html: str = ""
    plain: str = ""
    bundle: Json | None = None
    metadata: Json | None = None


def on_show(outputs: Iterable[Output]) -> list[Printed | Displayed]:
    """What is left of a tool's outputs after its updates and clearings, with each run of prints as one."""
    shown: list[Printed | Displayed] = []
    for printed, run in groupby(outputs, lambda output: isinstance(output, Printed)):
        for output in [Printed("".join(one.text for one in run if isinstance(one, Printed)))] if printed else run:
            if isinstance(output, Cleared):
                shown.clear()
            elif isinstance(output, Displayed) and output.update:
                shown = [output if isinstance(old, Displayed) and old.id == output.id else old for old in shown]
            else:
                shown.append(output)
    return shown


def piece_of(output: Printed | Displayed, secrets: Sequence[str]) -> Piece:
    if isinstance(output, Printed):
        printed = as_printed(hide(output.text, secrets))
        return Piece(html.pre(printed, "nbt-printed"), printed)
    data = hide(output.data, secrets)
    plain = str(data.get("text/plain", ""))
    drawn = _as_html(data, output.metadata)
    return Piece("", plain, data, output.metadata) if drawn is None else Piece(drawn, plain)


def _as_html(data: Json, metadata: Json) -> str | None:
    """The form that Jupyter would choose, if plain HTML can hold it."""
    if any(kind.startswith("application/") and kind != "application/pdf" for kind in data):
        return None
    if page := data.get("text/html"):
        # A script would run again each time that a shared output is redrawn.
        return None if "<script" in page.lower() else html.tag("div", "nbt-rich", page)
    if source := data.get("text/markdown") or data.get("text/latex"):
        return Markdown().render(source)
    for kind in _PICTURES:
        if kind in data:
            return html.image(f"data:{kind};base64,{data[kind]}", metadata.get(kind, {}).get("width"))
    if data.keys() <= {"text/plain"}:
        return html.pre(as_printed(data.get("text/plain", "")), "nbt-printed")
    return None


def displays_of(record: CallRecord) -> list[Displayed]:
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
    own = [Displayed(output.data, output.metadata) for output in captured.outputs]
    return [*own, Displayed(data, metadata)] if data else own


def hide(value: Any, secrets: Sequence[str]) -> Any:
    """A text or a bundle without these keys, whole or cut short."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {name: hide(item, secrets) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [hide(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in secrets:
            value = re.sub(re.escape(secret[:_KEY_START]) + r"[\w-]*", HIDDEN, value.replace(secret, HIDDEN))
    return value
