"""Chooses, among the forms in which a notebook can show something, the one that tells a model most."""

import base64
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..._util.text import Json
from .charts import PLOTLY, drawn

MAX_VALUES = 1000  # NumPy's own text for a larger array leaves values out.
PREVIEW = "[This looks like a preview, which leaves values out.]"

_METHODS = {
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/pdf": "_repr_pdf_",
    "application/json": "_repr_json_",
}
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}(?=>)")
_NO_VALUE = re.compile(r"<(?:[\w.<>]+ object|[^\n]* at 0x[0-9a-fA-F]{6,})>")
# Where libraries leave values out. Prose has ellipses too, but straight after a word.
_GAP = re.compile(
    r"""
    (?=[.…:]) (?: (?<=\s) (?<![^\W\d][ ]) (?:\.{2,3}|…) (?:[\s,\])]|$)  # between values
                | (?<=[ ][ ].{46}) \.{3} (?:[\s)]|$)                    # at the end of a cell, in pandas
                | … [ ]+ [│┆]                                           # and in polars
                | (?<=\n[ ][ ]) :\t:\n )                                # between rows, in SciPy
    """,
    re.VERBOSE,
)


def full_precision() -> AbstractContextManager[object]:
    """Within this NumPy rounds nothing, and leaves values out only where it does by default."""
    numpy = sys.modules.get("numpy")
    return numpy.printoptions(floatmode="unique", threshold=MAX_VALUES) if numpy else nullcontext()


def form_of_object(value: Any) -> Any:
    """Text, bytes or JSON for an object of a kind that we do not know."""
    if isinstance(value, type):
        return str(value)
    bundle = _call(value, "_repr_mimebundle_", include=None, exclude=None) or {}
    for kind, method in _METHODS.items():
        if form := bundle.get(kind) or _call(value, method):
            return form_of_bundle({kind: form})
    with full_precision():
        text = f"{type(value).__name__}: {value}" if isinstance(value, BaseException) else str(value)
    if _NO_VALUE.fullmatch(text):
        text = _words_of(bundle.get("text/html") or _call(value, "_repr_html_") or "")
        text = text or f"[An object of type {type(value).__name__}, which has no form as text]"
    return _labelled(text)


def form_of_bundle(bundle: Json) -> Any:
    """Text, bytes or JSON for a MIME bundle."""
    if PLOTLY in bundle:
        return drawn(bundle[PLOTLY])
    if "application/vnd.jupyter.widget-view+json" in bundle:  # Its text is only that of its first state.
        return "[A widget, which you cannot see]"
    for kind in (*_METHODS, "image/gif", "image/webp"):
        if form := bundle.get(kind):
            is_binary = kind.startswith("image/") or kind == "application/pdf"
            return base64.b64decode(form) if is_binary and isinstance(form, str) else form
    text = bundle.get("text/plain", "")
    if not text or _NO_VALUE.fullmatch(text):
        text = _words_of(bundle.get("text/html", "")) or (text and "[A display that has no form as text]")
    return _labelled(text)


def _labelled(text: str) -> str:
    """Text that another library wrote, without addresses in memory, and with a warning if it reads like a preview."""
    text = without_addresses(text)
    return f"{PREVIEW}\n{text}" if _GAP.search(text) else text


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _call(value: Any, method: str, **named: None) -> Any:
    """The method is looked up on the class, since a proxy or a mock claims to have every attribute."""
    if not hasattr(type(value), method):
        return None
    try:
        form = getattr(value, method)(**named)
    except Exception:  # As in IPython, a form that fails gives way to the next.
        return None
    return form[0] if isinstance(form, tuple) else form  # The second part is metadata.


def _words_of(page: str) -> str:
    from .html_text import words_of  # Few runs need it, and its parser would add 3 ms to importing nbtools.

    return words_of(page)
