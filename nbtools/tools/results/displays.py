"""Chooses, among the forms in which a notebook can show something, the one that tells a model most."""

import base64
import re
from typing import Any

from ..._util.text import Json
from .charts import PLOTLY, drawn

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


def form_of_object(value: Any) -> Any:
    """Text, bytes or JSON for an object of a kind that we do not know."""
    if isinstance(value, type):
        return str(value)
    bundle = _call(value, "_repr_mimebundle_", include=None, exclude=None) or {}
    for kind, method in _METHODS.items():
        if form := bundle.get(kind) or _call(value, method):
            return form_of_bundle({kind: form})
    text = str(value)
    if _NO_VALUE.fullmatch(text):
        page = bundle.get("text/html") or _call(value, "_repr_html_") or ""
        return _words_of(page) or f"[An object of type {type(value).__name__}, which has no form as text]"
    if hasattr(value, "shape") and re.search(r"\.\.\.|…", text):
        text = f"[Only a preview of an object of type {type(value).__name__}. Values are left out.]\n{text}"
    return _ADDRESS.sub("", text)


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
    if text and not _NO_VALUE.fullmatch(text):
        return _ADDRESS.sub("", text)
    return _words_of(bundle.get("text/html", "")) or (text and "[A display that has no form as text]")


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
