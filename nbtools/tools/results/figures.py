"""Matplotlib figures: which one a value belongs to, and its picture."""

import io
import sys
from typing import Any

from ..kinds import is_a


def pyplot() -> Any:
    """The module, or None if nobody has finished importing it."""
    module = sys.modules.get("matplotlib.pyplot")
    return module if hasattr(module, "show") and hasattr(module, "close") else None


def figure_of(value: Any) -> Any:
    """The figure that a figure, its axes, a line or a seaborn grid is drawn on. None for anything else."""
    if is_a(value, "matplotlib.figure", "Figure"):
        return value
    if is_a(value, "matplotlib.artist", "Artist") or type(value).__module__.startswith("seaborn.axisgrid"):
        return getattr(value.figure, "figure", None)  # The first may be a subfigure.
    return None


def as_png(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, bbox_inches="tight")
    return buffer.getvalue()


def close(figure: Any) -> None:
    """Left open, a figure would be drawn again under the cell, and before any review."""
    if plt := pyplot():
        plt.close(figure)
