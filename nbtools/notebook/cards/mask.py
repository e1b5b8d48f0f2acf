"""Keeps known keys out of a card's widgets, whose state a notebook may save."""

import os
from collections.abc import Sequence
from typing import Any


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
    """A copy of a JSON value, with these replacements in all its text."""
    if isinstance(value, dict):
        return {_replaced(key, replacements): _replaced(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, replacements) for item in value]
    if isinstance(value, str):
        for old, new in replacements.items():
            value = value.replace(old, new)
    return value
