"""What `%model` does, and where the notebook's keys come from."""

import os
import re
from getpass import getpass
from typing import Any

from IPython.core.error import UsageError

from ...chat import Chat
from ...engine.host import find_ui
from ...providers.endpoint import Endpoint, destination
from ...providers.presets import EXAMPLE_MODEL, PRESETS
from ...providers.selection import is_local
from ...settings import Settings

NO_KEY_HERE = "Never put a key on this line: it is asked for, or read from --key-env."


class Keys:
    """The keys that were typed, or named by `--key-env`. Each is kept for its own destination alone."""

    def __init__(self) -> None:
        self._typed: dict[str, str] = {}
        self._from_variable: dict[str, tuple[str, str]] = {}  # the variable's name, and the key that it last gave
        self._refused: dict[str, str] = {}

    def read_variable(self, name: str, settings: Settings) -> str:
        if not (key := os.environ.get(name, "").strip()):
            named = name if re.fullmatch("[A-Z_][A-Z_0-9]{,40}", name) else "given"
            raise UsageError(f"The environment variable {named} is not set. --key-env takes a name, not a key.")
        self._from_variable[destination(settings.model, settings.base_url)] = (name, key)
        return key

    def refuse(self, settings: Settings) -> None:
        """The provider has refused the key of these settings."""
        if endpoint := _endpoint(settings):
            self._refused[destination(settings.model, settings.base_url)] = endpoint.key

    def renew(self, settings: Settings, ask_if_missing: bool) -> None:
        """Give the settings their key as it is now. A person is asked for it again after it was refused."""
        where = destination(settings.model, settings.base_url)
        name, last_read = self._from_variable.get(where, ("", ""))
        if name and settings.api_key == last_read:
            settings.api_key = self.read_variable(name, settings) if os.environ.get(name) else last_read
            return
        if settings.api_key not in (None, self._typed.get(where)):
            return  # The user set it from a variable, and will set it again.
        refused = self._refused.pop(where, None)
        if refused and self._typed.get(where) == refused:
            del self._typed[where]
        settings.api_key = self._typed.get(where)
        if (endpoint := _endpoint(settings)) is None or not endpoint.preset.key_env:
            return
        is_needed = (endpoint.lacks_key and (ask_if_missing or refused)) or endpoint.key == refused
        if is_needed and not find_ui(False).cannot_ask:
            lead = "The last key was refused. " if refused else ""
            prompt = f"{lead}API key for {endpoint.provider} (or set {endpoint.preset.key_env}; Enter skips): "
            if key := getpass(prompt).strip():
                settings.api_key = self._typed[where] = key


def _endpoint(settings: Settings) -> Endpoint | None:
    is_remote = isinstance(settings.model, str) and not is_local(settings.model, settings.base_url)
    return settings.endpoint if is_remote else None


def check(chat: Chat, changes: dict[str, Any]) -> Chat:
    """A chat with these changes. Making it shows any mistake in them, while the real one is still as it was."""
    return Chat(**chat.changed(**changes).settings)


def for_one_prompt(chat: Chat, model: Any, keys: Keys) -> dict[str, Any]:
    """The changes that `%%ask --model` makes. The chat's format and prices are those of its own model."""
    changes = {"model": model} if model == chat.model else {"model": model, "prices": None}
    if destination(model, chat.base_url) != destination(chat.model, chat.base_url):
        changes["api"] = None
    other = check(chat, changes)
    keys.renew(other, ask_if_missing=chat.replay is None)
    return changes | {"api_key": other.api_key}


def report(chat: Chat, in_full: bool) -> str:
    if chat.model is None:
        lines = [f"No model is set. Try %model local, which needs no key, or %model {EXAMPLE_MODEL}."]
    else:
        script = "" if isinstance(chat.model, str) else " (a script, not a real model)"
        prices = ", at your own prices" if chat.prices else ""
        lines = [f"Model: {chat.selected_model.label}{script}{prices}"]
    if in_full:
        lines.append(f"Providers: {', '.join(PRESETS)}. For any other, add --base-url.")
        lines.append("%model local is a small model that runs here, with no key.")
    return "\n".join(lines)
