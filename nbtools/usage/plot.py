"""Tokens by iteration, with the cost so far."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from ..errors import NbtoolsError
from .rows import Total, Usage
from .tables import usage_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"cached input": "#a9cbe8", "fresh input": "#2f7ab9", "output": "#f0993e"}
_LINES = ("#222222", "#b03060", "#2e8b57")


def plot(rows: Sequence[Usage]) -> Figure:
    try:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator
    except ImportError:
        raise NbtoolsError("Plots need matplotlib: pip install matplotlib") from None

    class UsagePlot(Figure):
        def _repr_png_(self) -> bytes:  # a notebook draws figures only once pyplot has been used
            self.savefig(buffer := io.BytesIO(), format="png")
            return buffer.getvalue()

    usage = usage_frame(rows)
    sent, read, written = (usage[f"{n}_tokens"].fillna(0).to_numpy(int) for n in ("input", "cache_read", "output"))
    cached, steps = np.minimum(read, sent), np.arange(1, len(usage) + 1)
    figure = UsagePlot(figsize=(8, 3.8), layout="constrained")
    tokens, bottom = figure.subplots(), np.zeros(len(usage))
    for (label, colour), height in zip(_COLOURS.items(), (cached, sent - cached, written), strict=True):
        if len(usage) <= 200:
            tokens.bar(steps, height, bottom=bottom, label=label, color=colour)
        else:  # too many bars to see, and slow to draw
            tokens.fill_between(steps, bottom, bottom + height, step="mid", label=label, color=colour, lw=0)
        bottom = bottom + height
    tokens.set(xlabel="iteration, over all runs", ylabel="tokens", ylim=(0, bottom.max(initial=1) * 1.08))
    tokens.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    tokens.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    tokens.yaxis.set_major_formatter("{x:,.0f}")
    tokens.spines[["top", "right"]].set_visible(False)
    tokens.set_xlim(0.3, max(len(usage), 5) + 0.7)
    title = str(Total.of(rows))
    title = title if len(title) <= 80 else "\n".join(title.rsplit(" · ", 1))
    tokens.set_title(title, fontsize=10, loc="left", parse_math=False, wrap=True)
    currencies = usage.loc[usage["cost"] > 0, "currency"].unique()
    for place, (currency, colour) in enumerate(zip(currencies, cycle(_LINES))):  # each on a scale of its own
        so_far = usage["cost"].where(usage["currency"].isin([currency]), 0).cumsum().to_numpy(float)
        costs = tokens.twinx()
        costs.plot(steps, so_far, ".-" if len(usage) <= 50 else "-", color=colour, label=f"cost so far, {currency}")
        costs.set_ylabel(currency, color=colour)
        costs.set_ylim(0, so_far[-1] * 1.04)
        costs.spines["top"].set_visible(False)
        costs.spines["right"].set_position(("outward", 55 * place))
    if rows:
        figure.legend(loc="outside lower center", ncols=5, frameon=False, columnspacing=1.2)
    return figure
