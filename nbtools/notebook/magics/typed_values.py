"""From what is typed on a magic's line to a variable, a path, a type or a setting."""

import ast
import re
import unicodedata
from contextvars import ContextVar
from typing import Any

from IPython.core.error import UsageError

from ..._util.text import shorten
from ...engine.template import Template
from ...messages import Result
from .syntax import unquoted

_TEXT_SETTINGS = ("model", "base_url", "system")

callers_variables: ContextVar[dict[str, Any]] = ContextVar("nbtools_callers_variables")


def in_scope(shell: Any) -> dict[str, Any]:
    """The notebook's variables, and over them those of the function that the running magic stands in."""
    return {**shell.user_ns, **callers_variables.get({})}


def variable(name: str, namespace: dict[str, Any]) -> Any:
    if not name.isidentifier():
        raise UsageError(f"Only a variable's name can stand between braces, not {shorten(name, 40)!r}.")
    if (normal := unicodedata.normalize("NFKC", name)) not in namespace:  # as Python reads a name
        raise UsageError(
            f"There is no variable named {name}. Run the cell that defines it, or write \\{{{{ for literal braces."
        )
    return namespace[normal]


def braced(text: str) -> str | None:
    match = re.fullmatch(r"\{\{([^{}:]*)\}\}", text)
    return match and match[1].strip()


def text_or_variable(text: str, namespace: dict[str, Any]) -> Any:
    name = braced(text)
    return text if name is None else variable(name, namespace)


def path(text: str, namespace: dict[str, Any]) -> str:
    """A file's name as {{name}}, in quotes, or bare."""
    if unquoted(text) != text:
        return unquoted(text)
    if braced(text) is None and re.search(r"[{}]|^\$", text):
        raise UsageError("To take the file's name from a variable, write {{name}} alone.")
    return str(text_or_variable(text, namespace))


def output_type(text: str | None, namespace: dict[str, Any]) -> Any:
    """The type that `--output` names, such as `Triage` or `list[str]`."""
    if text is None:
        return None
    try:
        return eval(braced(text) or text, namespace)
    except Exception as error:
        raise UsageError(f"--output takes a type, such as list[str] or a dataclass: {error}.") from None


def setting(text: str, namespace: dict[str, Any]) -> tuple[str, Any]:
    """NAME=VALUE, where the value is {{name}}, a Python literal, or plain text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError("Write it as %chat set NAME=VALUE, such as %chat set max_cost=0.5.")
    value = _without_comment(value, is_prose=name == "system")
    if (source := braced(value)) is not None:
        return name, variable(source, namespace)
    if name in ("api_key", "headers") and value != "None":
        raise UsageError(
            f"A notebook saves its cells, so {name} comes only from a variable: %chat set {name}={{{{name}}}}. "
            "Delete it from this line."
        )
    if name == "replay" and value.lower() in ("none", "off", "false"):
        return name, None
    try:
        literal = ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        if name not in _TEXT_SETTINGS and re.fullmatch(r"[\w.]+\(.*\)", value):
            raise UsageError(
                f"Code is not run here. Assign it to a variable, then: %chat set {name}={{{{variable}}}}"
            ) from None
        return name, Template(value, namespace).fill(lambda inner: Result(str(variable(inner, namespace))))[0]
    return name, value if name in _TEXT_SETTINGS and not isinstance(literal, str | None) else literal


def _without_comment(value: str, is_prose: bool) -> str:
    """Prose may well say "use # for headings", so there it takes two spaces to start a comment."""
    if value.startswith(("'", '"', "[", "(")) or re.match(r"\{(?!\{)", value):
        return value  # Python's own parser knows where a literal ends.
    is_variable = re.match(r"\{\{[^{}]*\}\}\s+#", value)
    return re.split(r"\s\s#" if is_prose and not is_variable else r"\s#", value)[0].strip()
