"""The names that providers accept for a tool."""

import re

from .._util.text import digest

VALID_NAME = re.compile("[A-Za-z_][A-Za-z0-9_-]{0,63}")


def accepted_name(name: str) -> str:
    """A valid name, which is `name` itself if that is one. One that loses much gets a hash, to stay distinct."""
    plain = re.sub("[^A-Za-z0-9_-]", "_", name)
    plain = plain if re.match("[A-Za-z_]", plain) else f"_{plain}"
    return plain if len(plain) <= 64 and name.isascii() else f"{plain[:55]}_{digest(name)[:8]}"
