"""The ledger as DataFrames."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from .._util.text import hide
from ..calls import CallRecord
from .rows import Usage

TOKENS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"]
USAGE = {
    "run": "int64",
    "iteration": "int64",
    "cost": "Float64",  # early, so that it is in view on a laptop's screen
    "currency": "string",
    "started": "datetime64[us, UTC]",
    "provider": "string",
    "model": "string",
    **dict.fromkeys(TOKENS, "Int64"),
    "cost_source": "string",
    "latency_s": "Float64",
    "first_token_s": "Float64",
    "tool_calls": "int64",
    "finish_reason": "string",
    "row": "string",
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
    "row": "string",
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


def calls_frame(records: Sequence[CallRecord], secrets: Sequence[str]) -> pd.DataFrame:
    """The table is shown, and so saved with the notebook. A person may have typed a key into a call."""
    frame = _frame(CALLS, records)
    for name in ("proposed", "arguments"):
        frame[name] = column([hide(arguments, secrets) for arguments in frame[name]], "object")
    return frame
