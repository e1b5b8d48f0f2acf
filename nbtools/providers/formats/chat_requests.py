"""Requests in Chat Completions. Its replies vary so much between servers that reading them has its own file."""

from collections.abc import Sequence
from typing import Any

from ..._util.text import Json, encode
from ...messages import Media, Message, Proposal
from ...tools.names import accepted_name
from ..base import Effort
from ..choices import CHOICES
from .limits import LIMIT_FIELDS, Limit
from .writer import ACKNOWLEDGEMENT, EFFORTS, Writer

IMAGES_FOLLOW = "The images in the tool results above, in order:"
FILES_FOLLOW = "The files in the tool results above, in order:"
# Gemini's documented stand-in for the signature on a call that it did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
_GEMINI_BUDGETS = {"low": 1024, "medium": 8192, "high": 24_576}  # what it makes of `reasoning_effort` itself


class ChatWriter(Writer):
    """Writes Chat Completions."""

    def head(self) -> Json:
        setup, rules = self.setup, self.rules
        return {
            "cache_control": {"type": "ephemeral"} if rules.caches_on_request and setup.cache else None,
            "stream_options": {"include_usage": True} if setup.stream and rules.takes_stream_options else None,
            "tools": [{"type": "function", "function": tool} for tool in self.definitions.sent] or None,
        }

    def thinking_options(self, effort: Effort | None) -> dict[str, Json]:
        if effort is None and self.setup.tools and self.rules.tools_need_no_effort:
            return {"none": {"reasoning_effort": "none"}}
        if effort == "off" and self.rules.has_thinking_switch:
            return {"disabled": {"thinking": {"type": "disabled"}}}
        levels = EFFORTS[effort] if effort else ()
        return self._summary_option(effort) | {level: {"reasoning_effort": level} for level in levels}

    def _summary_option(self, effort: Effort | None) -> dict[str, Json]:
        """Gemini shows its thinking only through a field of its own, which it refuses beside `reasoning_effort`."""
        field = self.rules.thinking_config
        if not field or effort == "off" or self.setup.params.keys() & {"reasoning_effort", "extra_body"}:
            return {}
        config: Json = {"include_thoughts": True}
        if effort:
            config[field] = _GEMINI_BUDGETS[effort] if field == "thinking_budget" else effort
        return {f"summary at {effort}": {"extra_body": {"google": {"thinking_config": config}}}}

    def limit(self, fields: Json) -> Limit:
        name = next((name for name in LIMIT_FIELDS if fields.get(name) is not None), self.rules.limit_field)
        return Limit(self.setup, self.rules, fields, name)

    def choice(self, choice: str) -> str | Json:
        return choice if choice in CHOICES else {"type": "function", "function": {"name": choice}}

    def framed(self, history: list[bytes]) -> list[bytes]:
        return [encode({"role": "system", "content": self.setup.system}), *history] if self.setup.system else history

    def items(self, message: Message) -> list[Json]:
        if message.role == "user":
            return [_user(message.text, message.images)]
        if message.role == "assistant":
            return [self._reply(message)] if message.text.strip() or message.calls else []
        pairs = zip(message.calls, message.results, strict=True)
        items = [{"role": "tool", "tool_call_id": call.id, "content": result.text} for call, result in pairs]
        # A tool message can hold only text, so a user message follows with the rest.
        if media := [item for result in message.results for item in result.images]:
            if not self.rules.user_after_tool:
                items.append(self._reply(ACKNOWLEDGEMENT))
            items.append(_user(FILES_FOLLOW if any(item.is_pdf for item in media) else IMAGES_FOLLOW, media))
        return items

    def _reply(self, message: Message) -> Json:
        signature = _UNSIGNED if self.rules.needs_signatures else {}
        item = message.native or assistant_item(message.text, [call_item(call) | signature for call in message.calls])
        if self.rules.needs_reasoning_content and not item.get("reasoning_content"):
            return item | {"reasoning_content": " "}
        return item

    def without_thinking(self, native: Any) -> Any:
        return {name: value for name, value in native.items() if not name.startswith(("reasoning", "thinking"))}


def _user(text: str, media: Sequence[Media]) -> Json:
    return {"role": "user", "content": [{"type": "text", "text": text}, *map(_part, media)] if media else text}


def _part(media: Media) -> Json:
    if media.is_pdf:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": media.url}}
    return {"type": "image_url", "image_url": {"url": media.url}}


def call_item(call: Proposal) -> Json:
    # A model may invent a name that its own provider then refuses in the history.
    function = {"name": accepted_name(call.name), "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def assistant_item(content: str | list[Json], calls: list[Json]) -> Json:
    return {"role": "assistant", "content": content or None} | ({"tool_calls": calls} if calls else {})
