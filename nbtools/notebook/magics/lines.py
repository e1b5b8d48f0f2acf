"""What is typed on a magic's line."""

import ast
import re
import unicodedata
from typing import Any

from IPython.core.error import UsageError

from ..._util.template import Template
from ..._util.text import shorten
from ...messages import Result

TOOL_OPTIONS = {"approve": True, "parallel": False, "once": False, "review": False}  # whether each takes a value
MCP_OPTIONS = TOOL_OPTIONS | {"prefix": True, "env": True, "timeout": True}
_TEXT_SETTINGS = ("model", "base_url", "system")


def split_options(line: str, known: dict[str, bool]) -> tuple[dict[str, Any], str]:
    """The known options at either end of a line, and what is between them, exactly as typed."""
    flags, valued = ("|".join(name for name in known if known[name] is kind) for kind in (False, True))
    option = rf"--(?:({flags})|({valued})(?:\s*=\s*|\s+)(\S+))"
    options: dict[str, Any] = {}
    rest = line.strip()
    while match := re.match(rf"{option}(?!\S)", rest) or re.search(rf"(?<!\S){option}$", rest):
        options[match[1] or match[2]] = True if match[1] else match[3].strip("\"'")
        rest = (rest[: match.start()] + rest[match.end() :]).strip()
    if rest.startswith(("-", "—", "–")):
        usage = ", ".join(f"--{name}{' VALUE' * known[name]}" for name in known)
        raise UsageError(f"Cannot read the option {shorten(rest.split()[0], 30)}. The options are: {usage}.")
    return options, rest


def variable(name: str, namespace: dict[str, Any]) -> Any:
    if not name.isidentifier():
        raise UsageError(
            f"Only a variable's name can stand between braces, not {shorten(name, 40)!r}. "
            "Assign it to a variable first, or write \\{{ for literal braces."
        )
    if (normal := unicodedata.normalize("NFKC", name)) not in namespace:  # as Python reads a name
        raise UsageError(f"There is no variable named {name}. Run the cell that defines it.")
    return namespace[normal]


def braced(text: str) -> str | None:
    match = re.fullmatch(r"\{\{([^{}:]*)\}\}", text)
    return match and match[1].strip()


def path(text: str, namespace: dict[str, Any]) -> str:
    """A file's name as {{name}}, in quotes, or bare, with any comment after it left off."""
    quoted = re.match(r"""(["'])(.*?)\1\s*(#.*)?$""", text)
    if quoted:
        return quoted[2]
    text = re.sub(r"\s+#.*", "", text)
    if (name := braced(text)) is not None:
        return str(variable(name, namespace))
    if re.search(r"[{}]|^\$", text):
        raise UsageError("To take the file's name from a variable, write {{name}} alone.")
    return text


def setting(text: str, namespace: dict[str, Any]) -> tuple[str, Any]:
    """NAME=VALUE, where the value is {{name}}, a Python literal, or plain text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError("Write it as %chat set NAME=VALUE, such as %chat set max_cost=0.5.")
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
        return name, Template(value).fill(lambda inner: Result(str(variable(inner, namespace))))[0]
    return name, value if name in _TEXT_SETTINGS and not isinstance(literal, str | None) else literal
