"""A cell by its prompt's first words. The journal holds no prompt, so they come from this process or the notebook."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from .._util.text import first_words

_asked: dict[tuple[str | None, str], str] = {}


def remember(notebook: str | None, cell: str | None, prompt: str) -> None:
    if cell:
        _asked[notebook, cell] = first_words(prompt)


def name_cells(cells: list[tuple[str | None, str | None]]) -> list[str | None]:
    """For each (notebook, cell id), its words if they are known."""
    saved = cache(_saved_cells)
    return [_asked.get((notebook, cell)) or saved(notebook).get(cell) if cell else None for notebook, cell in cells]


def _saved_cells(notebook: str | None) -> dict[str, str]:
    with suppress(OSError, ValueError, LookupError, TypeError):  # it may have been moved, or never saved
        if notebook and notebook.endswith(".ipynb") and Path(notebook).is_file():
            cells = json.loads(Path(notebook).read_bytes())["cells"]
            return {cell["id"]: first_words(_prompt("".join(cell["source"]))) for cell in cells}
    return {}


def _prompt(source: str) -> str:
    return re.split(r"%%ask.*\n|%ask\s", source, maxsplit=1)[-1]
