"""Keeps known keys out of a card's widgets, whose state a notebook may save."""

import os
from collections.abc import Sequence
from typing import Any

from ..._util.text import map_text


class Mask:
    """Shows a label in place of each key, and turns the label back into that key.

    Labels are random and made for one card, so a model cannot get a key into a call by writing its label.
    """

    def __init__(self, secrets: Sequence[str]) -> None:
        self._labels = {secret: f"[hidden key {os.urandom(4).hex()}]" for secret in secrets}

    def hide(self, value: Any) -> Any:
        return _replaced(value, self._labels)

    def restore(self, value: Any) -> Any:
        return _replaced(value, {label: secret for secret, label in self._labels.items()})


def _replaced(value: Any, replacements: dict[str, str]) -> Any:
    def replace_each(text: str) -> str:
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    return map_text(value, replace_each)
