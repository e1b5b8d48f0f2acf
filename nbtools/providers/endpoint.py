"""From a model's name and its settings to one URL, and the key that belongs to it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import parse_qsl, urlsplit

from .._util.text import SECRET_HEADER, digest
from ..errors import SettingError
from .presets import CUSTOM, EXAMPLE_MODEL, PRESETS, Preset

PATHS = {"chat": "/chat/completions", "messages": "/messages", "responses": "/responses"}
NO_MODEL = (
    'No model is set. For a small one that needs no key, run: %model local (in Python: Chat("local")).\n'
    f'For a hosted one: %model {EXAMPLE_MODEL} (in Python: Chat("{EXAMPLE_MODEL}")).'
)


@dataclass(frozen=True)
class Endpoint:
    """One model at one URL, in one format, with the key and headers that go there."""

    provider: str  # a preset's name, or the host of any other endpoint
    model: str
    api: str
    url: str = field(repr=False)
    preset: Preset = field(repr=False)
    key: str = field(default="", repr=False)
    extra_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    moved: bool = False  # the preset's URL was replaced through the environment
    api_is_assumed: bool = False  # neither `api` nor the URL named a format

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.model}"

    @cached_property
    def origin(self) -> str:
        """Who may see a reply's signatures again. One gateway serves many makers, so the family counts."""
        one_maker = self.preset.url_env and not self.moved
        family = "" if one_maker else re.split("(?<=[a-z])[-_. ]?[0-9]", self.model.lower())[0]  # up to its version
        return digest(self.api, _host(self.url), urlsplit(self.url).path, family)[:16]

    @cached_property
    def responses(self) -> "Endpoint":
        """The same model in the Responses format, if the choice is ours and the URL may have it; or else this one."""
        if not self.api_is_assumed or "/v1" + PATHS["chat"] not in self.url:
            return self
        return replace(self, api="responses", url=self.url.replace(PATHS["chat"], PATHS["responses"]))

    @property
    def lacks_key(self) -> bool:
        own_auth = any(SECRET_HEADER.search(name) for name in self.extra_headers)
        return bool(self.preset.key_env and not self.key and not own_auth)

    @cached_property
    def headers(self) -> dict[str, str]:
        if self.lacks_key:
            raise SettingError(
                f"No key for {self.provider}. Set the environment variable {self.preset.key_env}, or run "
                f"%model {self.label} to type it at a hidden prompt, or pass Chat(..., api_key=...)."
            )
        headers = {"content-type": "application/json"}
        if self.api == "messages":
            headers["anthropic-version"] = "2023-06-01"
        if self.key and self.api == "messages" and not self.preset.bearer:
            headers["x-api-key"] = self.key
        elif self.key:
            headers["authorization"] = f"Bearer {self.key}"
        return headers | dict(self.extra_headers)

    def secrets(self, shortest: int) -> list[str]:
        """What must appear in no output. `shortest` spares placeholder keys, which are ordinary words."""
        parts = urlsplit(self.url)
        named = [*self.extra_headers.items(), *parse_qsl(parts.query)]
        found = {self.key, parts.password or "", *(os.environ.get(p.key_env, "") for p in PRESETS.values())}
        found |= {value.rpartition(" ")[2] for name, value in named if SECRET_HEADER.search(name)}
        return sorted((s.strip() for s in found if len(s.strip()) >= shortest), key=len, reverse=True)


def resolve(
    model: str,
    base_url: str | None = None,
    api: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Endpoint:
    """A mistake in any of these settings raises SettingError."""
    model = model.strip()
    moved = ""
    if base_url is not None:
        root = _split(base_url)[0]
        # Only a preset's very own URL gets that preset's key.
        provider, preset = next((row for row in PRESETS.items() if row[1].url == root), (_host(root), CUSTOM))
        default_api = "chat"
    else:
        provider, _, model = model.partition("/")
        provider, model = provider.strip().lower(), model.strip()
        if provider not in PRESETS or not model:
            raise SettingError(
                f"Name the model as local or as provider/name, such as {EXAMPLE_MODEL}, or give a base_url "
                f"(--base-url in %model). The providers are: {', '.join(PRESETS)}."
            )
        preset = PRESETS[provider]
        default_api = preset.api
        moved = os.environ.get(preset.url_env, "").strip()
    root, named_api, query = _split(base_url or moved or preset.url, preset.url_env if moved else "The base URL")
    assumed = not (api or named_api)
    api = api or named_api or default_api
    if api not in PATHS:
        raise SettingError(f'api must be "chat", "messages" or "responses", not {api!r}.')
    if api == "messages" and not named_api and not re.search(r"/v\d+$", root):
        root += "/v1"  # Anthropic's SDK adds the version itself, so gateways give their URL without it
    key = _header_value("The API key", os.environ.get(preset.key_env, "") if api_key is None else api_key)
    extra = {name.strip().lower(): _header_value(f"Header {name!r}", v) for name, v in (headers or {}).items()}
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in extra):
        raise SettingError('A header\'s name must be letters, digits and hyphens, as in {"api-key": "..."}.')
    url = root + PATHS[api] + (f"?{query}" if query else "")
    return Endpoint(provider, model, api, url, preset, key, extra, moved=bool(moved), api_is_assumed=assumed)


def destination(model: object, base_url: str | None) -> str:
    """What a key was given for. When this changes, the key is dropped."""
    if base_url is not None:
        return _split(base_url)[0]
    return model.partition("/")[0].strip().lower() if isinstance(model, str) else ""


def _split(url: str, what: str = "The base URL") -> tuple[str, str | None, str]:
    """A URL as people paste it: its root, the format whose path was on its end, and its query."""
    root, _, query = url.strip().partition("?")
    root = root.rstrip("/")
    try:
        parts = urlsplit(root)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", root):
        raise SettingError(f"{what} must look like https://host/v1 or http://localhost:8080/v1.")
    for api, path in PATHS.items():
        if parts.path.endswith(path):
            return root.removesuffix(path), api, query
    return root, None, query


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _header_value(what: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch("[ -~]*", value.strip()):
        raise SettingError(f"{what} must be one line of ASCII text. Copy it again, with nothing round it.")
    return value.strip()
