"""Pictures and PDFs, in a format and a size that every provider takes."""

import base64
import io
import re
from typing import Any

from ...errors import SettingError
from ...messages import Media

MAX_SIDE = 2000  # Anthropic refuses more pixels than this once a conversation has over 20 pictures.
MAX_IMAGE = 3_750_000  # In base64 this many bytes become 5 MB, the lowest limit among providers.
MAX_PDF = 10_000_000  # Every later request carries it too, and Anthropic takes 32 MB in all.

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF.{4}WEBP",
    "application/pdf": rb"%PDF-\d",
}


def media_type(data: bytes | bytearray) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)


def as_media(data: bytes | bytearray) -> Media | None:
    """None unless the bytes are in a format that providers take. A picture that is too large is scaled down."""
    kind = media_type(data)
    if kind is None:
        return None
    if kind == "application/pdf":
        if len(data) > MAX_PDF:
            raise SettingError(f"The PDF is over the limit of {MAX_PDF // 10**6} MB. Send some pages, or its text.")
        return _media(kind, data)
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(data)) as image:
            if max(image.size) > MAX_SIDE or len(data) > MAX_IMAGE:
                image.draft(None, (MAX_SIDE, MAX_SIDE))  # A JPEG can be decoded at a fraction of its size.
                return _scaled(image)
            image.load()  # A provider would refuse a damaged picture, and with it every later request.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = "it is damaged" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")
        raise SettingError(f"The image cannot be read: {reason}.") from None
    return _media(kind, data)


def from_pillow(image: Any) -> Media:
    if max(image.size) <= MAX_SIDE and len(png := _saved(_ordinary(image), "png")) <= MAX_IMAGE:
        return _media("image/png", png)
    return _scaled(image)


def _scaled(original: Any) -> Media:
    from PIL import Image, ImageOps

    image = _ordinary(ImageOps.exif_transpose(original))  # That is a copy, and upright without its metadata.
    if (scale := MAX_SIDE / max(image.size)) < 1:
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    is_photo = original.format in ("JPEG", "MPO")
    if not is_photo and len(png := _saved(image, "png")) <= MAX_IMAGE:
        return _media("image/png", png)
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    return _media("image/jpeg", _saved(opaque, "jpeg", quality=85))  # Even pure noise then takes only 3 MB.


def _ordinary(image: Any) -> Any:
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow would clip 16 bits to white, and fractions to black.
        image = image.convert("F")
        low, high = image.getextrema()
        if low < 0 or high > 255 or 0 < high <= 1:
            low = min(low, 0)
            image = image.point(lambda level: (level - low) * (255 / ((high - low) or 1)))
        image = image.convert("L")
    return image if image.mode in ("RGB", "L") else image.convert("RGBA")


def _saved(image: Any, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format=kind, **options)
    return buffer.getvalue()


def _media(kind: str, data: bytes | bytearray) -> Media:
    return Media(kind, base64.b64encode(data).decode())
