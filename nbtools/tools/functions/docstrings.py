"""Splits a docstring into a tool's description and a note on each parameter. No other word of it is lost."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

_PARAMETER_TITLES = "Args|Arguments|Parameters|Params|Other Parameters|Keyword Args|Keyword Arguments|Attributes"
_EMPTY_SECTION = re.compile(
    rf"^(?:{_PARAMETER_TITLES})(?::[ ]*$(?!\s*\n[ \t]+\S)|[ ]*\n-+[ ]*$(?=\s*\Z|\n\n|\n.+\n---))", re.MULTILINE
)
_MORE_THAN_A_TYPE = re.compile(r"""[{'"]|\b\d|\b(?!(?:of|or|default)\b)\w+ (?!(?:of|or)\b)\w""")


def split(text: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    if "\n" not in text and not text.startswith(":"):
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return text, {}
    notes: dict[str, str] = {}
    rest = text
    for entry in parsed.params:
        names = [name.strip() for name in entry.arg_name.split(",")]
        if any(name.lstrip("*\\") in parameters for name in names):
            rest = _without(entry, rest)
            if note := _note(entry):
                notes |= dict.fromkeys(names, note)
    rest = re.sub(r"\n{3,}", "\n\n", _EMPTY_SECTION.sub("", rest)).strip()
    return _compact(parsed, rest) or rest, notes


def _note(entry: Any) -> str:
    """A type is left to the annotation, unless it says more, as `{'fast', 'slow'}` and `str, upper case` do."""
    kind = f"({entry.type_name})" if _MORE_THAN_A_TYPE.search(entry.type_name or "") else ""
    return " ".join(f"{entry.description or ''} {kind}".split())


def _without(entry: Any, text: str) -> str:
    """The text without one parameter's entry, in Google's, NumPy's or Sphinx's style."""
    name = re.escape(entry.arg_name)
    heading = rf"[ \t]*{name}(?:[ ]*\(.*?\))?[ ]*:|{name}(?:[ ]*:.*)?$|[:@]\w+ (?:.* )?{name}:"
    words = "".join(rf"\s*{re.escape(word)}" for word in (entry.description or "").split())
    text = re.sub(rf"^[:@]type {name}:.*\n?", "", text, flags=re.MULTILINE)
    return re.sub(rf"^(?:{heading}){words}[ ]*$\n?", "", text, count=1, flags=re.MULTILINE)


def _compact(parsed: Any, rest: str) -> str:
    """The summary and what is returned, if that is all there is. Replay files match on this wording."""
    returns = parsed.returns
    said = returns and returns.description and f"Returns: {returns.description}"
    joint = "\n\n" if parsed.blank_after_short_description else "\n"
    text = joint.join(filter(None, [parsed.short_description, parsed.long_description, said]))
    markup = f"Returns Yields returns return rtype {returns.type_name} {returns.return_name}" if returns else ""
    return "" if _words(rest) - _words(f"{text} {markup}") else text


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))
