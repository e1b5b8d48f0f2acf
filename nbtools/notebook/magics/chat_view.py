"""A chat as a cell shows it: the conversation as it will be sent, with its size."""

from collections.abc import Iterator
from contextlib import suppress
from html import escape

from ..._util.text import count, dumps, first_words, shorten, visible
from ...chat import Chat
from ...engine.conversation import Conversation
from ...errors import SettingError
from ...messages import Media, estimate_tokens
from ...settings import by_name
from .follower import NotebookChat

MAX_ROWS = 200
MAX_TEXT = 2000  # characters of each row, since the notebook's file holds them all

_CELL = "text-align:left;vertical-align:top"


class ChatView:
    """One row for the system prompt, the tools, and each prompt, answer, call and result."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        runs = chat.standing if isinstance(chat, NotebookChat) else chat.conversation.runs
        self._conversation = Conversation(runs)
        rows = list(self._parts())
        size = sum(tokens for _, _, tokens in rows)
        gauged = runs[-1].gauge.predict(size) if runs else size
        self._size = f"The next prompt follows {count(len(runs), 'run')}, about {count(gauged, 'token')}"
        with suppress(SettingError):  # There may be no model yet.
            if window := chat.context_tokens or chat.selected_model.window:
                self._size += f" of {window:,}"
        self._size += ", as shortened." if self._conversation.shortening else "."
        if (extra := len(rows) - MAX_ROWS) > 0:
            left_out = sum(tokens for _, _, tokens in rows[2 : 2 + extra])
            rows[2 : 2 + extra] = [("…", f"{extra:,} more are sent, and not shown here.", left_out)]
        self._rows = [(who, visible(shorten(chat.hide(text), MAX_TEXT)), tokens) for who, text, tokens in rows]

    def _parts(self) -> Iterator[tuple[str, str, int]]:
        tools = by_name(self._chat.tools)
        instructions = dict.fromkeys([self._chat.system, *(tool.instructions for tool in tools.values())])
        if system := "\n\n".join(filter(None, instructions)):
            yield "system", system, estimate_tokens(system)
        if tools:
            yield "tools", ", ".join(tools), sum(estimate_tokens(dumps(tool.definition)) for tool in tools.values())
        for message in self._conversation.sent():
            if message.role == "tool":
                for result in message.results:
                    yield _row("result", result.text, result.images)
                continue
            if message.text or message.images or message.reasoning:
                who, text, tokens = _row("you" if message.role == "user" else "model", message.text, message.images)
                yield who, text, tokens + estimate_tokens(message.reasoning)
            for call in message.calls:
                yield "call", f"{call.name}({call.arguments})", estimate_tokens(call.arguments)

    @property
    def text(self) -> str:
        rows = (f"{who:>6}  {tokens:>6,}  {shorten(' '.join(text.split()), 100)}" for who, text, tokens in self._rows)
        return "\n".join([repr(self._chat), self._size, *rows])

    @property
    def html(self) -> str:
        rows = "".join(
            f'<tr><th style="{_CELL}">{who}</th><td style="{_CELL}">{_folded(text)}</td><td>{tokens:,}</td></tr>'
            for who, text, tokens in self._rows
        )
        table = f"<table><tr><th></th><th></th><th>tokens</th></tr>{rows}</table>" if rows else ""
        heading = f"<p><b>{escape(repr(self._chat)[1:-1])}</b><br>{self._size}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}</div>'


def _row(who: str, text: str, media: tuple[Media, ...]) -> tuple[str, str, int]:
    attached = f" [with {count(len(media), 'attachment')}]" if media else ""
    return who, text + attached, estimate_tokens(text) + sum(item.tokens for item in media)


def _folded(text: str) -> str:
    if len(text) <= 120 and "\n" not in text:
        return escape(text)
    body = f'<pre style="white-space:pre-wrap">{escape(text)}</pre>'
    return f"<details><summary>{escape(first_words(text))}</summary>{body}</details>"
