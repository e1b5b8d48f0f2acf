"""From what a tool returns, or a prompt attaches, to the text and media that a model gets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._util.text import redact
from ...errors import SettingError
from ...messages import Result
from .cutting import cut


def names_media(text: str) -> bool:
    """Whether text is the name of a picture or a PDF."""
    name = text.strip().lower()
    return "\n" not in name and name.endswith((".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"))


def render(value: Any, limit: int, secrets: Sequence[str] = ()) -> Result:
    """A value as a model gets it, in about `limit` characters at most."""
    if isinstance(value, Result):
        return Result(cut(redact(value.text, secrets), limit), value.images, value.is_error)
    if type(value) is str:
        return Result(cut(redact(value, secrets), limit))
    from .renderer import Renderer  # Text needs nothing of tables, charts or pictures.

    renderer = Renderer(secrets)
    return Result(renderer.text(value, limit), tuple(renderer.media))


def attach(value: Any, limit: int, secrets: Sequence[str] = ()) -> Result:
    """Like `render`, but a path is a picture or a PDF to read, and text is never cut."""
    if isinstance(value, str) and not (names_media(value) or os.path.isfile(value)):
        return Result(redact(value, secrets))
    if not isinstance(value, str | Path):
        return render(value, limit, secrets)
    from .media import as_media, media_type

    name = redact(str(value), secrets)
    try:
        with Path(str(value).strip()).expanduser().open("rb") as file:
            start = file.read(16)  # A file of another kind may be huge.
            media = as_media(start + file.read()) if media_type(start) else None
    except OSError as error:
        raise SettingError(f"Cannot attach {name}: {error.strerror}.") from None
    except SettingError as error:
        raise SettingError(f"Cannot attach {name}. {error}") from None
    if media is None:
        raise SettingError(f"Cannot attach {name}: it is not a PNG, JPEG, GIF, WebP or PDF. Attach its text or table.")
    return Result("", (media,))
