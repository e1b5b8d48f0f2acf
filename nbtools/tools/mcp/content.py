"""Reads an MCP tool's answer."""

import base64
import json
from typing import Any

from ..._util.text import canonical, dumps
from ...errors import SettingError
from ...messages import Result
from ..results.media import as_media


def read_answer(answer: Any) -> Result:
    """Its blocks in order, and then its structured content, unless they already say exactly that."""
    parts = [_block(block) for block in answer.content]
    texts = [part.text for part in parts]
    if answer.structured_content is not None and not _is_copy(answer.structured_content, texts):
        texts.append(dumps(answer.structured_content))
    return Result("\n".join(texts), tuple(media for part in parts for media in part.images))


def _is_copy(structured: Any, texts: list[str]) -> bool:
    """The SDKs wrap what is not an object as {"result": ...}, and give each item of a list a block of its own."""
    values = [structured]
    if isinstance(structured, dict) and list(structured) == ["result"]:
        values.append(inner := structured["result"])
        if isinstance(inner, list) and len(inner) == len(texts) > 0 and all(map(_spells, texts, inner)):
            return True
    return any(_spells(text, value) for text in texts for value in values)


def _spells(text: str, value: Any) -> bool:
    try:
        return text == value or canonical(json.loads(text)) == canonical(value)
    except (ValueError, RecursionError):
        return False


def _block(block: Any) -> Result:
    if block.type == "resource_link":
        details = filter(None, [block.name, block.title, str(block.uri), block.mime_type, block.description])
        return Result(f"[link: {' | '.join(details)}]")
    inner = getattr(block, "resource", block)
    if (text := getattr(inner, "text", None)) is not None:
        return Result(text)
    kind = getattr(inner, "mime_type", None) or ""
    missing = f"{block.type} not shown: {getattr(inner, 'uri', None) or kind}"
    try:
        data = base64.b64decode(getattr(inner, "data", None) or getattr(inner, "blob", None) or "")
        if media := as_media(data):
            return Result("[PDF]" if media.is_pdf else "[image]", (media,))
        if data and (kind.startswith("text/") or kind == "application/json"):
            return Result(data.decode())
    except (SettingError, ValueError) as error:  # One bad block must not cost the others.
        return Result(f"[{missing}. {error}]")
    return Result(f"[{missing}]")
