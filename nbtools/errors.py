"""Every error that nbtools raises. After any of them a chat is whole, and `resume()` carries on.

NbtoolsError
├── ProviderError        the endpoint failed or refused
├── LimitReached         max_iterations or max_cost
├── ApprovalRequired     a decision is needed, and nobody can give it
├── Stopped              the person pressed Stop
├── ToolDefinitionError  this cannot be a tool
├── SettingError         a setting or a prompt cannot be used
└── StorageError         a journal, saved chat or replay file cannot be used
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from .calls import ToolCall

in_magic = ContextVar("nbtools_in_magic", default=False)


def spell(python: str, magic: str) -> str:
    """A command for a hint, in the form that its reader can type: there is no `chat` beside the magics."""
    return magic if in_magic.get() else python


def resume_command() -> str:
    return spell("chat.resume()", "%chat resume")


class NbtoolsError(Exception):
    """The base of every nbtools error."""

    partial: pd.DataFrame | None = None
    """When the error ended `Chat.map`: its result so far. A KeyboardInterrupt that did has it too."""

    fatal = False  # any other prompt would fail in the same way

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of our frames, which would only bury the advice.
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}", *getattr(self, "__notes__", ())]


class ProviderError(NbtoolsError):
    """A request failed. `message` holds the provider's own words, and `hint` what to try."""

    mended = False  # the model has learned from this refusal, so the same request is worth sending again at once
    too_long = False  # the conversation does not fit the model's window
    window: int | None = None  # that window in tokens, if the refusal tells it

    def __init__(
        self,
        message: str,
        status: int | None = None,
        hint: str = "",
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        fatal: bool = False,
    ) -> None:
        super().__init__(message)
        self.message, self.status, self.hint = message, status, hint
        self.retryable, self.retry_after = retryable, retry_after
        self.fatal = fatal

    def __str__(self) -> str:
        status = f"HTTP {self.status}: " if self.status else ""
        return f"{status}{self.message}\n{self.hint}".strip()


class LimitReached(NbtoolsError):
    """The run used up `max_iterations` or `max_cost`."""


class ApprovalRequired(NbtoolsError):
    """A call needs a decision that nobody is there to give. Give it later, by `resume(decisions=...)`."""

    calls: Sequence[ToolCall] = ()
    """The calls that wait, in order."""


class Stopped(NbtoolsError):
    """The person stopped the run."""


class ToolDefinitionError(NbtoolsError):
    """A function or a definition cannot be a tool."""


class SettingError(NbtoolsError, ValueError):
    """A setting, a prompt or an attachment cannot be used."""


class StorageError(NbtoolsError):
    """A journal, a saved chat or a replay file cannot be read or written, or lacks what is needed."""
