"""What `%%ask --context` sends: code that the model has not seen, the last error, and the variables that they name."""

import inspect
import os
import re
from collections.abc import Sequence
from html import escape
from typing import Any

from IPython.display import display

from ..._util.text import SECRET_PARAMETER, count, redact, visible
from ...engine.run import Run
from ...tools.kinds import is_a
from ...tools.results.cutting import cut
from ...tools.results.tables import describe
from .follower import Follower
from .page import Cell

MAX_VARIABLES = 50
SHORTEST_SECRET = 6  # characters; hiding a shorter one would damage ordinary words

_PROMPT = re.compile(r"\A(\s*#.*\n)*\s*%%ask\b[\s\S]*")
_OUR_LINES = re.compile(
    r"^(.*=)?[ \t]*%(ask|chat|model|tools|usage|calls|(re)?load_ext\s+nbtools)\b.*\n?", re.MULTILINE
)


def gather(follower: Follower, namespace: dict[str, Any], prompt: str, earlier: Sequence[Run]) -> str:
    """The text to put after the prompt, in a conversation that has had the `earlier` runs. It may be empty."""
    chat = follower.chat
    secrets = _secrets(namespace)

    def fenced(text: str, language: str = "") -> str:
        text = cut(redact(chat.hide(text), secrets), chat.max_result_chars)
        fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", text)))
        return f"{fence}{language}\n{text}\n{fence}"

    def unseen(blocks: list[str]) -> list[str]:
        return [block for block in dict.fromkeys(blocks) if not any(block in run.prompt for run in earlier)]

    cells = _cells(follower)
    sources = [source for cell in cells if (source := _code(cell))]
    code = unseen([fenced(source, "python") for source in sources])
    failed = follower.failed
    error = unseen([fenced(failed.error)]) if failed and failed.error and failed in cells else []

    written = [*sources, *(call.arguments for run in earlier for message in run.messages for call in message.calls)]
    made_here = set(_words(" ".join([*written, *(cell.source.partition("\n")[0] for cell in cells if cell.runs)])))
    names = [
        name
        for name in _words(" ".join([prompt, *error, *reversed(code)]))
        if _is_variable(name, namespace) and (name in made_here or follower.left_over.get(name) != id(namespace[name]))
    ]
    described = "\n".join(f"{name}: {_describe(namespace[name])}" for name in names[:MAX_VARIABLES])

    sections = {
        "Code that has run in the notebook:": code,
        "The last error:": error,
        "Variables:": [fenced(described)] if described else [],
    }
    return "\n\n".join("\n".join([title, *blocks]) for title, blocks in sections.items() if blocks)


def show(text: str) -> None:
    """A fold with exactly what is sent."""
    title = f"Context sent with this prompt: {count(len(text), 'character') if text else 'nothing new'}"
    body = f'<pre style="white-space:pre-wrap">{escape(visible(text))}</pre>'
    html = f'<details class="tex2jax_ignore mathjax_ignore"><summary>{title}</summary>{body}</details>'
    display({"text/plain": f"{title}\n{visible(text)}".strip(), "text/html": html}, raw=True)


def _cells(follower: Follower) -> list[Cell]:
    """Those above the prompt, and outside a Run All any others that may be above it, or that have just failed."""
    page, cell = follower.page, follower.cell
    if cell is None:
        return page.cells
    above = page.above(cell)
    below = [] if page.from_top else page.cells[len(above) + 1 :]
    return [*above, *(other for other in below if not other.placed or (other is follower.failed and other.error))]


def _code(cell: Cell) -> str:
    """Prompts and the magics' own commands are no part of it."""
    return _OUR_LINES.sub("", _PROMPT.sub("", cell.source.replace("\r\n", "\n"))).strip("\n").rstrip()


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W\d]\w*", text.replace("\\n", " "))))


def _is_variable(name: str, namespace: dict[str, Any]) -> bool:
    if name not in namespace or name.startswith("_") or name in ("In", "Out", "exit", "quit"):
        return False
    value = namespace[name]
    return not (inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value))


def _describe(value: Any) -> str:
    """Its type and size, and nothing that it holds."""
    try:
        if table := describe(value):
            return table
    except Exception:  # A lazy frame's source may be gone, or its connection closed.
        return type(value).__name__
    if is_a(value, "numpy", "ndarray"):
        return f"numpy ndarray, shape {value.shape}, {value.dtype}"
    if type(value) in (list, tuple, set, frozenset, dict):
        return f"{type(value).__name__}, {count(len(value), 'item')}"
    return type(value).__name__


def _secrets(namespace: dict[str, Any]) -> list[str]:
    """Code may spell out keys that the chat was never given. Those in a variable with a telling name are known too."""
    named = [*namespace.items(), *os.environ.items()]
    found = {value for name, value in named if isinstance(value, str) and SECRET_PARAMETER.search(name)}
    return sorted((value for value in found if len(value) >= SHORTEST_SECRET), key=len, reverse=True)
