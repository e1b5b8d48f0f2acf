"""`{{name}}` in a prompt."""

import ast
import re
from collections.abc import Callable, Container

from .._util.text import shorten
from ..errors import SettingError
from ..messages import Media, Result

_MARK = re.compile(r"\\\{\{|\{\{(?!\{)([^{}]*)\}\}")
_ENDS_IN_LATEX = re.compile(r"(\\[A-Za-z]+|[\^_}])\Z")
_LONGEST_CODE = 200  # characters


class Template:
    """Text with names in double braces. Braces that belong to pasted LaTeX, JSX or JSON stay as they are.

    With `variables`, a name is a Python name. Without, it is any text, as a column's name may be.
    """

    def __init__(self, text: str, variables: Container[str] | None = None) -> None:
        self._text, self._variables = text, variables
        self.names = list(dict.fromkeys(name for name in map(self._name, _MARK.finditer(text)) if name is not None))

    def fill(self, value_of: Callable[[str], Result]) -> tuple[str, list[Media]]:
        """What is put in is never searched again, so braces in data stay as they are."""
        values = {name: value_of(name) for name in self.names}

        def replacement(match: re.Match[str]) -> str:
            name = self._name(match)
            return match[0].removeprefix("\\") if name is None else values[name].text

        return _MARK.sub(replacement, self._text), [image for value in values.values() for image in value.images]

    def _name(self, match: re.Match[str]) -> str | None:
        if match[1] is None:
            return None
        inner = match[1].strip()
        if self._variables is None or inner in self._variables:
            return inner
        if _ENDS_IN_LATEX.search(self._text[max(0, match.start() - 30) : match.start()]):
            return None
        if inner.isidentifier():
            return inner
        if _uses_a_variable(inner, self._variables):
            raise SettingError(
                f"Only a variable's name can stand between braces, not {shorten(inner, 40)!r}. "
                "Assign it to a variable first, or write \\{{ for literal braces."
            )
        return None


def _uses_a_variable(text: str, variables: Container[str]) -> bool:
    """Whether it reads like `df.head()`, or like `total + 1` or `total:.2f` where `total` is a variable."""
    if formatted := re.fullmatch(r"(\w+)(![rsa]|:[<>^+,_\d]*(\.\d+[fge%]?|[,_]d?|\d[ds]|[<>^]\d+))", text):
        return formatted[1] in variables
    try:
        expression = ast.parse(text, mode="eval").body if len(text) <= _LONGEST_CODE else None
    except (SyntaxError, ValueError):
        return False
    if expression is None:
        return False
    if isinstance(expression, ast.Call | ast.Attribute | ast.Subscript):
        return True
    return any(isinstance(node, ast.Name) and node.id in variables for node in ast.walk(expression))
