"""Who spent it: usage summed by run, model, cell, notebook or day, or shared out among tools."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from ..errors import SettingError
from .attribution import WRITTEN
from .cell_names import name_cells
from .dataframes import TOKENS, column, usage_frame
from .rows import Usage, price

GROUPS = ("run", "model", "cell", "notebook", "day", "tool")
_KEYS = {"run": ["chat", "run"], "model": ["provider", "model"], "cell": ["notebook", "cell"]}
_PARTS = ("definition", "arguments", "results")


def summarise(rows: Sequence[Usage], by: str | None, chats: Sequence[str] | None) -> pd.DataFrame:
    """`chats` names each row's chat, where the rows come from many."""
    if by not in (None, *GROUPS):
        raise SettingError(f"Usage can be grouped by {', '.join(GROUPS[:-1])} or {GROUPS[-1]}, not {by!r}.")
    if by == "tool":
        return _by_tool(rows)
    usage = usage_frame(rows)
    if chats is not None:
        usage["chat"] = column(chats, "string")
    if by is None:
        return usage
    usage["notebook"] = column([row.notebook for row in rows], "string")
    usage["cell"] = column([row.cell for row in rows], "string")
    if by == "day":
        usage["day"] = column([row.started.astimezone().date() for row in rows], "object")
    if by in ("cell", "notebook", "day"):  # nothing was spent on a replayed reply
        usage = usage[usage["cost_source"].ne("replayed").fillna(True)]
    sums = _sums(usage, [key for key in _KEYS.get(by, [by]) if key in usage])
    if by == "cell":
        places = sums[["notebook", "cell"]].astype(object).where(sums[["notebook", "cell"]].notna(), None)
        sums.insert(0, "prompt", column(name_cells(list(places.itertuples(index=False, name=None))), "string"))
    if by in ("cell", "notebook"):  # the dearest first, with the money in view
        first = ["prompt" if by == "cell" else "notebook", "cost", "currency"]
        last = ["notebook", "cell"] if by == "cell" else []
        sums = sums[[*first, *sums.columns.drop([*first, *last]), *last]]
        sums = sums.sort_values("cost", ascending=False, kind="stable", ignore_index=True)
    return sums


def _sums(usage: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A row for each currency. `unpriced` and `uncounted` count the requests that the sums leave out."""
    # A refused request is free at any price, and must not make a group of unknown cost look free.
    refused = (usage["finish_reason"] == "error") & usage["cost"].eq(0).fillna(False)
    priced = usage[["cost", "currency", "cost_source"]].mask(refused, axis=0)
    currency = priced["currency"].groupby([usage[key] for key in keys], dropna=False).transform("first")
    usage = usage.assign(
        requests=1,
        unpriced=usage["cost"].isna(),
        uncounted=usage[["input_tokens", "output_tokens"]].isna().any(axis=1),
        cost=priced["cost"],
        cost_source=priced["cost_source"],
        currency=priced["currency"].fillna(currency),  # an unpriced request goes where the gap must show
    )
    groups = usage.groupby([*keys, "currency"], dropna=False, sort=False)
    sums = groups[["requests", *TOKENS, "tool_calls", "cost", "unpriced", "uncounted"]].sum(min_count=1)
    sums["cost"] = sums["cost"].mask(sums["unpriced"].eq(0) & sums["cost"].isna(), 0)
    sources = groups["cost_source"].agg(lambda names: ", ".join(sorted(set(names.dropna()))))
    order = [*keys, "requests", *TOKENS, "tool_calls", "cost", "currency", "cost_source", "unpriced", "uncounted"]
    return sums.assign(cost_source=sources.astype("string").replace("", None)).reset_index()[order]


def _by_tool(rows: Sequence[Usage]) -> pd.DataFrame:
    """An estimate of where the reported input, and the money, went."""
    paid = {row.cost.currency for row in rows if row.cost.amount}
    usual = min(filter(None, paid), default=None) or next((r.cost.currency for r in rows if r.cost.currency), None)
    sums: dict[tuple[str, str | None], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in rows:
        currency = row.cost.currency if row.cost.amount else usual
        for tool, part, tokens, cost in _shares(row):
            sums[tool, currency][part] += tokens
            sums[tool, currency]["input"] += tokens
            sums[tool, currency]["cost"] += cost
    any_priced = any(row.cost.amount is not None and row.tokens.input != 0 for row in rows)
    table = [
        (tool, held["cost"] if any_priced else None, currency, *(round(held[part]) for part in (*_PARTS, "input")))
        for (tool, currency), held in sums.items()
    ]
    dtypes = {"tool": "string", "est_cost": "Float64", "currency": "string"}
    dtypes |= {f"est_{part}_tokens": "int64" for part in (*_PARTS, "input")}
    frame = pd.DataFrame(table, columns=list(dtypes)).astype(dtypes)
    frame = frame.sort_values("est_input_tokens", ascending=False, kind="stable", ignore_index=True)
    total = sum(row.tokens.input or 0 for row in rows)
    if len(frame):  # rounding must not change the total
        frame.loc[0, "est_input_tokens"] += total - frame["est_input_tokens"].sum()
    frame["est_share"] = frame["est_input_tokens"] / (total or 1)
    gaps = {
        "uncounted": sum(row.tokens.input is None for row in rows),
        "unpriced": sum(row.cost.amount is None for row in rows),
    }
    return frame.assign(**{name: requests for name, requests in gaps.items() if requests})


def _shares(row: Usage) -> Iterator[tuple[str, str, float, float]]:
    """Each part's input tokens and cost, in proportion to its estimated size."""
    cost, tokens = row.cost.amount or 0, row.tokens.input or 0
    if not (cost or tokens):
        return
    parts = [(tool or "(prompts and answers)", *part) for tool, held in row.weights.items() for part in held.items()]
    sent = [part for part in parts if part[1] != WRITTEN and part[2]] or [("(not recorded)", "text", 1)]
    written = [part for part in parts if part[1] == WRITTEN and part[2]]
    input_cost = cost * _input_fraction(row) if written else cost
    for group, group_tokens, group_cost in ((sent, tokens, input_cost), (written, 0, cost - input_cost)):
        size = sum(weight for *_, weight in group)
        for tool, part, weight in group:
            yield tool, part, group_tokens * weight / size, group_cost * weight / size


def _input_fraction(row: Usage) -> float:
    """By the prices where they are known. A gateway's reported cost for an unlisted model goes by the tokens."""
    tokens = replace(row.tokens, reported_cost=None)
    whole, input = (price(t, row.tariff, row.model, row.started).amount for t in (tokens, replace(tokens, output=0)))
    if whole and input is not None:
        return input / whole
    return (tokens.input or 0) / ((tokens.input or 0) + (tokens.output or 0) or 1)
