"""The settings of a `Chat`. Each is checked when it is set."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from ._util.paths import FilePath
from ._util.text import Json
from .calls import Decision, ToolCall
from .errors import SettingError, ToolDefinitionError
from .events import Listener
from .messages import Result
from .providers.base import Effort, Model
from .providers.endpoint import NO_MODEL, Endpoint, destination, resolve
from .storage.codec import is_plain_json
from .tools.tool import Tool, flatten
from .usage.prices import Prices

if TYPE_CHECKING:
    import httpx


@dataclass(eq=False, repr=False)
class Settings:
    """See `Chat` for what each one means."""

    model: str | Model | None = None
    _: KW_ONLY
    base_url: str | None = None
    api: str | None = None
    api_key: str | None = None
    tools: list[Any] = field(default_factory=list)
    system: str | None = None
    tool_choice: str | Json = "auto"
    stream: bool = True
    max_iterations: int = 20
    max_cost: float | None = None
    max_tokens: int | None = None
    reasoning_effort: Effort | None = None
    max_result_chars: int = 20_000
    context_tokens: int | None = None
    approver: Callable[[ToolCall], Decision] | None = None
    reviewer: Callable[[ToolCall, Result], Decision] | None = None
    on_event: Listener | None = None
    prices: Prices | None = None
    cache: bool = True
    retries: int = 2
    timeout: float = 600
    journal: bool | FilePath | None = True
    replay: FilePath | None = None
    trust_replay: bool = False
    strict_replay: bool = False
    executor: Executor | None = None
    params: Json | None = None
    headers: Mapping[str, str] | None = None
    http_client: httpx.Client | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            self.set(**{name: value})

    def set(self, **changes: Any) -> None:
        """Change settings, all or none. A new provider or `base_url` drops the earlier key and headers."""
        changes = {name: _checked(name, value) for name, value in changes.items()}
        if changes.keys() & {"model", "base_url"}:
            before = destination(self.model, self.base_url)
            after = destination(changes.get("model", self.model), changes.get("base_url", self.base_url))
            # A key that was set before any endpoint is meant for the first one.
            if before != after and (self.model is not None or self.base_url is not None):
                changes = {"api_key": None, "headers": None} | changes
        vars(self).update(changes)

    @property
    def settings(self) -> dict[str, Any]:
        """All of them by name, as `set` takes them."""
        return {name: getattr(self, name) for name in NAMES}

    def changed(self, **changes: Any) -> Settings:
        """A copy of the settings alone, with these changes."""
        other = Settings(**self.settings)
        other.set(**changes)
        return other

    @property
    def endpoint(self) -> Endpoint:
        """Where requests go, for a model that is reached by its name over HTTP."""
        if not isinstance(self.model, str):
            raise SettingError(NO_MODEL)
        return resolve(self.model, self.base_url, self.api, self.api_key, self.headers)


NAMES = [setting.name for setting in fields(Settings)]


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _from(least: float, *kinds: type[float]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds) and not isinstance(value, bool) and least <= value < math.inf


def _is_json(value: Any) -> bool:
    return isinstance(value, dict) and is_plain_json(value)


_RULES: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("model", "a name, or a ScriptedModel", _is(str, Model)),
    ("base_url api_key system", "text", _is(str)),
    ("api", '"chat", "messages" or "responses"', lambda value: value in ("chat", "messages", "responses")),
    ("tool_choice", '"auto", "none", "required" or a tool\'s name', lambda v: isinstance(v, str) or _is_json(v)),
    ("reasoning_effort", '"off", "low", "medium" or "high"', lambda value: value in ("off", "low", "medium", "high")),
    ("stream cache trust_replay strict_replay", "True or False", _is(bool)),
    ("max_iterations max_tokens max_result_chars context_tokens", "a whole number, 1 or more", _from(1, int)),
    ("retries", "a whole number, 0 or more", _from(0, int)),
    ("max_cost", "a number, 0 or more", _from(0, int, float)),
    ("timeout", "a number of seconds", _from(1e-3, int, float)),
    ("approver reviewer on_event", "a function", callable),
    ("prices", "a Prices(input=..., output=...)", _is(Prices)),
    ("journal", "a path, True or False", _is(bool, str, os.PathLike, type(None))),
    ("replay", "a path", _is(str, os.PathLike)),
    ("executor", "a concurrent.futures.Executor (from Dask: client.get_executor())", _is(Executor)),
    ("params", "a dict of JSON values", _is_json),
    ("headers", "a dict of text", lambda v: isinstance(v, Mapping) and all(map(_is(str), (*v, *v.values())))),
    ("http_client", "an httpx.Client, even for ask_async", lambda v: hasattr(v, "send") and hasattr(v, "close")),
]
_RULE = {name: (wanted, test) for names, wanted, test in _RULES for name in names.split()}


def _checked(name: str, value: Any) -> Any:
    if name not in NAMES:
        from difflib import get_close_matches

        close = get_close_matches(name, NAMES, 1, cutoff=0.7)
        hint = f"Did you mean {close[0]}?" if close else "For a field of the request, use params={'temperature': 0}."
        raise SettingError(f"That is not a setting. {hint}")
    if name == "tools":
        return list(by_name(value or []).values())
    wanted, test = _RULE[name]
    if not (value is None and getattr(Settings, name) is None) and not test(value):
        raise SettingError(f"{name} must be {wanted}.")
    return value


def by_name(tools: Any) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for tool in flatten(tools):
        if found.setdefault(tool.name, tool) is not tool:
            raise ToolDefinitionError(f"Two tools are named {tool.name}. Rename one: tool(function, name=...).")
    return found
