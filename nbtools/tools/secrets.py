"""Finds the secrets among what a tool is given: a function's defaults, or an MCP server's address and variables."""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from .._util.text import SECRET_HEADER, SECRET_PARAMETER

# In the name of a variable or an option these count only as whole words, unlike in AUTHOR or PATH.
_WORDS = {"key", "auth", "authorization", "pass", "passwd", "pat", "credential", "credentials", "cookie", "bearer"}
_SIGNED = {"key", "sig", "signature"}  # In a URL's query, these are secret whatever they hold.
_PASSWORD = re.compile(r"://([^/:@\s]*):([^/\s]+)@")
_QUERY = re.compile(r"[?&;]([\w.-]+)=([^&;#\s]+)")
_RANDOM = r"(?=[\w=+-]*(?:\d[A-Za-z]|[A-Za-z]\d|\d{12}))"  # Words and numbers, as in report-2024, do not mix so.
_RANDOM_SEGMENT = re.compile(rf"(?<=/){_RANDOM}[\w=-]{{24,}}(?=[/?#]|$)")
_RANDOM_WORD = re.compile(rf"(?<![\w=+-]){_RANDOM}[\w=+/-]{{12}}")
_CREDENTIAL = re.compile(
    r"authoriz|authentic|cookie|(?<![a-z])auth(?![a-z])|(-|access_?|private_?)key(?![a-z])", re.IGNORECASE
)


def secrets_of(words: list[str], env: Mapping[str, str], headers: Mapping[str, str]) -> list[str]:
    """`words` are those of its command, or its URL alone. The longest secret comes first, as one may hold another."""
    options = [(option, value) for option, value in pairwise(words) if option.startswith("-") and "=" not in option]
    options += [(match[1], match[2]) for word in words if (match := re.fullmatch(r"([\w-]+)[=:](.+)", word))]
    found = {value for name, value in [*env.items(), *options] if _is_secret(name, value)}
    found |= {value for name, value in headers.items() if SECRET_HEADER.search(name)}
    # A server may echo only the token of "Bearer TOKEN", or only one cookie's value.
    for value in list(found):
        found |= {*re.findall(r"^\s*\w+ +(\S+)\s*$", value), *re.findall(r"\w=([^;=\s][^;\s]*)", value)}
    for text in [*words, *env.values(), *headers.values()]:
        found |= set(_in_url(text))
    found = {secret.strip() for secret in found}
    return sorted((secret for secret in found if len(secret) >= 4), key=lambda secret: (-len(secret), secret))


def holds_secret(value: Any, is_named_so: bool) -> bool:
    """Whether a JSON value has text under a secret's name, or a URL with a secret in it."""
    if isinstance(value, dict):
        return any(holds_secret(item, is_named_so or _is_secret_entry(name, str(item))) for name, item in value.items())
    if isinstance(value, list):
        return any(holds_secret(item, is_named_so) for item in value)
    return isinstance(value, str) and (is_named_so or any(_in_url(value)))


def _is_secret_entry(name: str, value: str) -> bool:
    """A dict or a query may hold headers, but also `sort_key` or `author`. Under such a name, the value decides."""
    if SECRET_PARAMETER.search(name) or _CREDENTIAL.search(name):
        return True
    return bool(SECRET_HEADER.search(name) and _RANDOM_WORD.search(value))


def _is_secret(name: str, value: str) -> bool:
    is_named_so = SECRET_PARAMETER.search(name) or _WORDS & set(re.split("[^a-z]+", name.lower()))
    return bool(is_named_so) and not value.startswith("--") and not os.path.exists(value)


def _in_url(text: str) -> Iterator[str]:
    if "://" not in text:
        return
    found = [value for name, value in _QUERY.findall(text) if name.lower() in _SIGNED or _is_secret_entry(name, value)]
    found += _RANDOM_SEGMENT.findall(text)  # Some hosts give each user a URL with a key in its path.
    for user, password in _PASSWORD.findall(text):
        found += [password, base64.b64encode(unquote(f"{user}:{password}").encode()).decode()]
    for secret in found:
        yield from (secret, unquote(secret))
