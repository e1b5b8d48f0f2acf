"""The reader's old address."""

from .reader import Reader

__all__ = ["Reader"]
