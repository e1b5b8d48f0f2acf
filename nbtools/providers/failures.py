"""From whatever a provider says when it fails to a `ProviderError` that says what to try."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from .._util.text import as_text
from ..errors import ProviderError, resume_command, spell

_NO_CREDIT = r"insufficient.(quota|balance|credit|fund)|credit balance|billing.hard.limit"
_OPENS_WITH_NO_CREDIT = r"your credit balance|billing hard limit|insufficient (quota|balance|credit)"
_BAD_KEY = r"api key not valid|api key expired|incorrect api key|please pass a valid api key"
_TEMPORARY = r"overload|over capacity|rate.limit|server.error|api_error|unavailable|timeout|try again"
_PAGE = r"\s*<(!doctype|html|head|body|\?xml)"
_TOO_LONG = (
    r"context.(length|window|size|limit)|(prompt|input) (is )?too long|maximum context|too many input|max_model_len"
    r"|input token count.*exceeds|maximum (prompt|model|allowed input|input) length|model token limit"
    r"|reduce the length of the messages|range of input length|prompt token count.*exceeds|prompt exceeds max"
)
# Where each wording of "too long" gives the window.
_WINDOWS = (
    r"n_ctx\W+(\d+)",  # llama.cpp
    r"(\d+) maximum",  # Anthropic, Mistral
    r"\+ \d+ > (\d+)",  # Anthropic, when the input and the limit are too long together
    r"max_model_len\D{0,30}(\d+)",  # vLLM
    r"(?:(?:context|prompt|model|input) (?:length|size|window)|limit|allowed)(?: is| of)?(?: only)?[ (:]+(\d+)",
    r"input length should be \[\d+, ?(\d+)",  # Alibaba
)
_HINTS = {
    401: "Check the key, and that it belongs to this provider.",
    403: "Check that this key may use this model, from this network.",
    404: "Check the model's name, the base URL and the api.",
}


class RejectedCall(ProviderError):
    """The provider checked the model's call itself, and sent an error in its place. It is turned into a reply."""

    generation = ""  # what the model wrote


def failure(body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ProviderError:
    """`body` is an error reply or event, parsed or not. An event inside a stream has no `status`."""
    headers = headers or {}
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:
        body = body[0]
    details = _details(body)
    words = _words(body) or "The reply was empty."
    if details.get("code") == "tool_use_failed":
        rejected = RejectedCall(words, status)
        rejected.generation = as_text(details.get("failed_generation") or "")
        return rejected
    is_page = re.match(_PAGE, words, re.I)
    if is_page:
        page = re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", words[:20000])
        words = "An HTML page came in place of a reply: " + " ".join(page.split())
    # The rest of the body may repeat the request, whose words would mislead.
    labels = " ".join(str(details.get(name, "")) for name in ("code", "type", "status")).lower()
    said = f"{words[:4000].lower()} {labels}"
    code = status or _inner_status(details)
    error = ProviderError(words, code)
    if _lacks_credit(code, said, labels):
        error.hint = "The account has no credit left. Check its billing."
        error.fatal = True
    elif is_bad_key(error):
        error.hint = _HINTS[401]
        error.fatal = True
    elif code == 413 or (code != 429 and re.search(_TOO_LONG, said)):
        error.hint = f"The conversation does not fit the model's window. {too_long_hint()}"
        error.too_long = True
        error.window = _window(f"{said} n_ctx: {details.get('n_ctx')}")
    elif _is_temporary(code, said, headers):
        error.hint = _wait_hint()
        error.retryable = True
        error.retry_after = _retry_after(headers)
    elif code and code >= 500:
        error.hint = "The provider says that the same request would fail again."
    elif is_page or (code and 300 <= code < 400):
        error.hint = "Check the base URL, and any proxy or login page in the way."
        error.fatal = True
    else:
        error.hint = _HINTS.get(code or 0, "Check the model's name, params and tool_choice.")
        error.fatal = code == 404 and "image input" not in said  # OpenRouter's 404 for one prompt with a picture
    return error


def broken(reason: str) -> ProviderError:
    """A reply that began but cannot be used, so that it is worth asking again."""
    return ProviderError(reason, hint=f"Nothing from that reply was run. {_wait_hint()}", retryable=True)


def is_bad_key(error: ProviderError) -> bool:
    """Whether the key itself was refused. Most providers answer 401, but Gemini and xAI answer 400."""
    return error.status == 401 or (error.status == 400 and bool(re.match(_BAD_KEY, error.message, re.I)))


def too_long_hint() -> str:
    return f"Send less at once, or start a new conversation with {spell('chat.reset()', '%chat reset')}."


def _wait_hint() -> str:
    return f"Wait a little, then run {resume_command()}."


def _lacks_credit(code: int | None, said: str, labels: str) -> bool:
    if code in (400, 422, None):  # these often quote the prompt, which may be about someone else's money
        return bool(re.match(_OPENS_WITH_NO_CREDIT, said) or re.search(_NO_CREDIT, labels))
    return code == 402 or bool(re.search(_NO_CREDIT, said))


def _is_temporary(code: int | None, said: str, headers: Mapping[str, str]) -> bool:
    """By the same rule as OpenAI's and Anthropic's SDKs."""
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    return (code in (408, 409, 429) or code >= 500) if code else bool(re.search(_TEMPORARY, said))


def _window(said: str) -> int | None:
    said = re.sub(r"(?<=\d),(?=\d{3}\b)", "", said)
    found = (re.search(pattern, said) for pattern in _WINDOWS)
    return next((int(match[1]) for match in found if match and 3 <= len(match[1]) <= 8), None)


def _details(body: Any) -> dict[str, Any]:
    """The object that holds the error's code, which is the body itself for some providers."""
    if not isinstance(body, dict):
        return {}
    return inner if isinstance(inner := body.get("error"), dict) else body


def _words(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        match body:
            case {"metadata": {"raw": str(raw)}}:  # a gateway's summary, then what its provider said
                return f"{inner}: {raw}"
            case {"param": str(raw)} if " " in raw:  # the same, in place of a parameter's name
                return f"{inner}: {raw}"
        # Some gateways put a bare code in `error`, and the sentence in `message`.
        body = body["message"] if isinstance(inner, str) and body.get("message") else inner
    return as_text(body).strip()


def _inner_status(details: dict[str, Any]) -> int | None:
    if details.get("type") == "authentication_error":
        return 401
    values = [details.get(name) for name in ("status_code", "code", "status")]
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
