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
_PASSWORD = re.compile(r"://([^/:@\s]*):([^/\s]+)@")
_QUERY = re.compile(r"[?&;]([\w.-]+)=([^&;#\s]+)")
_RANDOM_SEGMENT = re.compile(r"(?<=/)(?=[\w=-]*\d)[\w=-]{24,}(?=[/?#]|$)")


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
        return any(holds_secret(item, is_named_so or bool(SECRET_HEADER.search(name))) for name, item in value.items())
    if isinstance(value, list):
        return any(holds_secret(item, is_named_so) for item in value)
    return isinstance(value, str) and (is_named_so or any(_in_url(value)))


def _is_secret(name: str, value: str) -> bool:
    is_named_so = SECRET_PARAMETER.search(name) or _WORDS & set(re.split("[^a-z]+", name.lower()))
    return bool(is_named_so) and not value.startswith("--") and not os.path.exists(value)


def _in_url(text: str) -> Iterator[str]:
    if "://" not in text:
        return
    found = [value for name, value in _QUERY.findall(text) if SECRET_HEADER.search(name)]
    found += _RANDOM_SEGMENT.findall(text)  # Some hosts give each user a URL with a key in its path.
    for user, password in _PASSWORD.findall(text):
        found += [password, base64.b64encode(unquote(f"{user}:{password}").encode()).decode()]
    for secret in found:
        yield from (secret, unquote(secret))
