"""The ledger as DataFrames."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from ..calls import CallRecord
from ..errors import SettingError
from .ledger import Ledger
from .rows import Usage

TOKENS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"]
USAGE = {
    "run": "int64",
    "iteration": "int64",
    "started": "datetime64[us, UTC]",
    "provider": "string",
    "model": "string",
    **dict.fromkeys(TOKENS, "Int64"),
    "cost": "Float64",
    "currency": "string",
    "cost_source": "string",
    "latency_s": "Float64",
    "first_token_s": "Float64",
    "tool_calls": "int64",
    "finish_reason": "string",
}
CALLS = {
    "run": "int64",
    "iteration": "int64",
    "call_id": "string",
    "tool": "string",
    "proposed": "object",
    "arguments": "object",
    "decision": "string",
    "decided_by": "string",
    "status": "string",
    "result": "object",
    "wait_s": "Float64",
    "duration_s": "Float64",
}
# The columns whose attribute on a row goes by another name.
_ATTRIBUTES = {
    **{name: "tokens." + name.removesuffix("_tokens") for name in TOKENS},
    "cost": "cost.amount",
    "currency": "cost.currency",
    "cost_source": "cost.source",
    "call_id": "id",
    "tool": "name",
}


def column(values: Sequence[Any], dtype: str) -> Any:
    if dtype != "object":
        return pd.Series(values, dtype=dtype)
    cells = np.empty(len(values), dtype=object)
    for position, value in enumerate(values):  # one by one, or NumPy would unpack frames and lists
        cells[position] = value
    return pd.Series(cells, dtype=object)


def _frame(dtypes: dict[str, str], rows: Sequence[object]) -> pd.DataFrame:
    columns = {}
    for name, dtype in dtypes.items():
        cell = attrgetter(_ATTRIBUTES.get(name, name))
        columns[name] = column([cell(row) for row in rows], dtype)
    return pd.DataFrame(columns)


def usage_frame(rows: Sequence[Usage]) -> pd.DataFrame:
    return _frame(USAGE, rows)


def calls_frame(records: Sequence[CallRecord]) -> pd.DataFrame:
    return _frame(CALLS, records)


def grouped(usage: pd.DataFrame, by: str) -> pd.DataFrame:
    """Sums, a row for each currency. `unpriced` and `uncounted` count the requests that they leave out."""
    if by not in ("run", "model"):
        raise SettingError(f'Usage can be grouped by "run", "model" or "tool", not {by!r}.')
    keys = [name for name in ("chat", "run") if name in usage] if by == "run" else ["provider", "model"]
    usage = usage.assign(
        # An unpriced request goes with the priced ones of its group, where the gap must show.
        currency=usage["currency"].fillna(usage.groupby(keys)["currency"].transform("first")),
        requests=1,
        unpriced=usage["cost"].isna(),
        uncounted=usage[["input_tokens", "output_tokens"]].isna().any(axis=1),
    )
    groups = usage.groupby([*keys, "currency"], dropna=False, sort=False)
    sums = groups[["requests", *TOKENS, "tool_calls", "cost", "unpriced", "uncounted"]].sum(min_count=1)
    sources = groups["cost_source"].agg(lambda names: ", ".join(sorted(set(names.dropna()))))
    order = [*keys, "requests", *TOKENS, "tool_calls", "cost", "currency", "cost_source", "unpriced", "uncounted"]
    return sums.assign(cost_source=sources.astype("string").replace("", None)).reset_index()[order]


def by_tool(ledger: Ledger) -> pd.DataFrame:
    """An estimate of where the reported input tokens went."""
    parts = ["definition", "arguments", "results"]
    rows = [
        (tool or "(prompts and answers)", *(round(shares.get(part, 0)) for part in parts), round(sum(shares.values())))
        for tool, shares in ledger.shares.items()
    ]
    dtypes = {"tool": "string"} | {f"est_{part}_tokens": "int64" for part in (*parts, "input")}
    frame = pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
    frame = frame.sort_values("est_input_tokens", ascending=False, kind="stable", ignore_index=True)
    total = sum(row.tokens.input or 0 for row in ledger.usage)
    if len(frame):  # rounding must not change the total
        frame.loc[0, "est_input_tokens"] += total - frame["est_input_tokens"].sum()
    uncounted = sum(row.tokens.input is None for row in ledger.usage)
    frame["est_share"] = frame["est_input_tokens"] / (total or 1)
    return frame.assign(uncounted=uncounted) if uncounted else frame
