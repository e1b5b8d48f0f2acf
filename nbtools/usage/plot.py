"""Tokens by iteration, with the cost so far."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from ..errors import NbtoolsError
from .dataframes import usage_frame
from .rows import Total, Usage

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = {"cached input": "#a9cbe8", "fresh input": "#2f7ab9", "output": "#f0993e"}
_LINES = ("#222222", "#b03060", "#2e8b57")


def plot(rows: Sequence[Usage]) -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise NbtoolsError("Plots need matplotlib: pip install matplotlib") from None

    class UsagePlot(Figure):
        """A notebook draws a plain figure only once pyplot has been used."""

        def _repr_png_(self) -> bytes:
            buffer = io.BytesIO()
            self.savefig(buffer, format="png")
            return buffer.getvalue()

    usage = usage_frame(rows)
    figure = UsagePlot(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    _draw_tokens(axes, usage)
    _draw_costs(axes, usage)
    title = str(Total.of(rows))
    if len(title) > 80:
        title = "\n".join(title.rsplit(" · ", 1))
    axes.set_title(title, fontsize=10, loc="left", parse_math=False, wrap=True)
    if rows:
        figure.legend(loc="outside lower center", ncols=5, frameon=False, columnspacing=1.2)
    return figure


def _draw_tokens(axes: Axes, usage: pd.DataFrame) -> None:
    from matplotlib.ticker import MaxNLocator

    sent, read, written = (usage[f"{n}_tokens"].fillna(0).to_numpy(int) for n in ("input", "cache_read", "output"))
    cached = np.minimum(read, sent)
    steps, bottom = np.arange(1, len(usage) + 1), np.zeros(len(usage))
    for (label, colour), height in zip(_COLOURS.items(), (cached, sent - cached, written), strict=True):
        if len(usage) <= 200:
            axes.bar(steps, height, bottom=bottom, label=label, color=colour)
        else:  # too many bars to see, and slow to draw
            axes.fill_between(steps, bottom, bottom + height, step="mid", label=label, color=colour, lw=0)
        bottom = bottom + height
    axes.set(xlabel="iteration, over all runs", ylabel="tokens", ylim=(0, bottom.max(initial=1) * 1.08))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(0.3, max(len(usage), 5) + 0.7)


def _draw_costs(axes: Axes, usage: pd.DataFrame) -> None:
    """A line for each currency, on a scale of its own."""
    steps = np.arange(1, len(usage) + 1)
    currencies = usage.loc[usage["cost"] > 0, "currency"].unique()
    for place, (currency, colour) in enumerate(zip(currencies, cycle(_LINES))):
        so_far = usage["cost"].where(usage["currency"].isin([currency]), 0).cumsum().to_numpy(float)
        costs = axes.twinx()
        costs.plot(steps, so_far, ".-" if len(usage) <= 50 else "-", color=colour, label=f"cost so far, {currency}")
        costs.set_ylabel(currency, color=colour)
        costs.set_ylim(0, so_far[-1] * 1.04)
        costs.spines["top"].set_visible(False)
        costs.spines["right"].set_position(("outward", 55 * place))
