"""`{{name}}` in a prompt."""

import re
from collections.abc import Callable

from ..errors import SettingError
from ..messages import Media, Result
from .text import shorten

_MARK = re.compile(r"\\\{\{|\{\{(?!\{)([^{}]*)\}\}|\{\{(?!\{)(?=[^\n]*\}\})")


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        self.names = list(dict.fromkeys(_name(match) for match in _MARK.finditer(text) if match[0][0] != "\\"))

    def fill(self, value_of: Callable[[str], Result]) -> tuple[str, list[Media]]:
        """What is put in is never searched again, so braces in data stay as they are."""
        values = {name: value_of(name) for name in self.names}
        text = _MARK.sub(lambda match: "{{" if match[0][0] == "\\" else values[_name(match)].text, self._text)
        return text, [image for value in values.values() for image in value.images]


def _name(match: re.Match[str]) -> str:
    if match[1] is None:
        found = shorten(match.string[match.start() :].partition("\n")[0], 40)
        raise SettingError(f"Only a name can stand between braces, in {found!r}. Write \\{{{{ for literal ones.")
    return match[1].strip()
