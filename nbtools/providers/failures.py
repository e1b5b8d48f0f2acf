"""From whatever a provider says when it fails to a `ProviderError` that says what to try."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from .._util.text import as_text, shorten
from ..errors import ProviderError

_NO_QUOTA = re.compile(r"insufficient.(quota|balance|credit|fund)|credit balance|billing.hard.limit", re.I)
_TOO_LONG = re.compile(r"context.(length|window|size)|prompt is too long|maximum context|too many input", re.I)
_PASSING = re.compile(r"overload|rate.limit|server.error|api_error|unavailable|timeout|try again", re.I)
_HINTS = {
    401: "Check the key, and that it belongs to this provider.",
    403: "Check that this key may use this model, from this network.",
    404: "Check the model's name, the base URL and the api.",
    413: "Send less: lower max_result_chars, or start a new conversation.",
    429: "Wait a little, then resume (%chat resume, or chat.resume()).",
}


def failure(body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ProviderError:
    """`body` is an error reply or event, parsed or not. An event inside a stream has no `status`."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:
        body = body[0]
    said = shorten(as_text(body), 4000)
    words = _words(body) or "The reply was empty."
    is_page = re.match(r"\s*<(!doctype|html|head|body|\?xml)", words, re.I)
    if is_page:
        page = re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", words[:20000])
        words = "An HTML page came in place of a reply: " + " ".join(page.split())
    code = status or _inner_status(body)
    passing = (code in (408, 429) or code >= 500) if code else _PASSING.search(said)
    error = ProviderError(words, code, fatal=code in (401, 402, 404))
    if code == 402 or _NO_QUOTA.search(said):
        error.hint, error.fatal = "The account has no credit left. Check its billing.", True
    elif code != 429 and _TOO_LONG.search(said):
        error.too_long = True
        error.hint = "The conversation is too long. Use %chat undo or %chat reset, or lower max_result_chars."
    elif passing:
        error.retryable, error.retry_after = True, _retry_after(headers or {})
        error.hint = _HINTS[429]
    elif is_page or (code and 300 <= code < 400):
        error.hint, error.fatal = "Check the base URL, and any proxy or login page in the way.", True
    else:
        error.hint = _HINTS.get(code or 0, "Check the model's name, params and tool_choice.")
    return error


def broken(reason: str) -> ProviderError:
    return ProviderError(reason, hint="Nothing from that reply was run. " + _HINTS[429], retryable=True)


def _words(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        match body:
            case {"metadata": {"raw": str(raw)}}:  # a gateway's summary, then what its provider said
                return f"{inner}: {raw}"
        # Some gateways put a bare code in `error`, and the sentence in `message`.
        body = body["message"] if isinstance(inner, str) and body.get("message") else inner
    return as_text(body).strip()


def _inner_status(body: Any) -> int | None:
    error = body.get("error") if isinstance(body, dict) else None
    values = [error.get(name) for name in ("status_code", "code", "status")] if isinstance(error, dict) else []
    return next((int(str(v)) for v in values if re.fullmatch(r"[45]\d\d", str(v))), None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"([0-9]*\.)?[0-9]+", value):
            return float(value) * unit
    try:
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
