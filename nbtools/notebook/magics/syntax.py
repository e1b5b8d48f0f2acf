"""How a magic's line is declared and read. Its help, its usage and Tab completion come from the same declaration."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from IPython.core.error import UsageError

from ..._util.text import shorten

Choices = Sequence[str] | Callable[[Any], Iterable[str]]
"""What Tab offers: fixed words, or a function from the notebook's `Workspace` to words."""

_PIECE = re.compile(r"""(?<!\w)(?:"[^"]*"|'[^']*')|\s+|.""")
_DASHES = ("-", "—", "–")


class Option(NamedTuple):
    """`--name`, or `--name VALUE` if it has a `value` to show in the help."""

    name: str
    value: str
    help: str
    choices: Choices = ()

    @property
    def usage(self) -> str:
        return f"--{self.name} {self.value}".strip()


class Form(NamedTuple):
    """One way to write a magic: perhaps an action, perhaps an argument, and options before or after that.

    `run` gets the workspace, a cell magic's body, the argument if the form has one, and the options by name.
    """

    action: str
    argument: str  # as the help shows it, in square brackets if it may be left out
    help: str
    run: Callable[..., Any]
    options: Sequence[Option] = ()
    choices: Choices = ()
    verbatim: bool = False  # the argument is the whole rest of the line, with any # or -- in it

    @property
    def usage(self) -> str:
        return " ".join(filter(None, [self.action, self.argument, "[options]" if self.options else ""]))


class Magic(NamedTuple):
    """A magic, by its name with its % or %%."""

    name: str
    summary: str
    forms: Sequence[Form]
    notes: str = ""
    hint: str = ""  # what to say when there is too much on the line

    def read(self, line: str) -> tuple[Form, list[str], dict[str, Any]]:
        """The form, its argument and its options. What cannot be read is not repeated back, since it may be a key."""
        action, rest = [*line.split(None, 1), "", ""][:2]
        form = self._form(action)
        rest = (rest if form.action else line).strip()
        options, argument = ({}, rest) if form.verbatim else self._split(form, rest)
        is_needed = form.argument and not form.argument.startswith("[")
        if (argument and not form.argument) or (is_needed and not argument):
            raise self._misuse(form)
        return form, [argument] if form.argument else [], options

    def _form(self, action: str) -> Form:
        forms = {form.action: form for form in self.forms}
        return forms.get(action, forms[""])

    def _misuse(self, form: Form) -> UsageError:
        if not form.action and len(self.forms) > 1:
            usage = "[" + " | ".join(other.usage for other in self.forms if other.action) + "]"
        else:
            usage = " ".join([form.action, form.argument, *(f"[{option.usage}]" for option in form.options)])
        return UsageError(" ".join(f"Write it as {self.name} {usage}".split()) + f". {self.hint}".rstrip())

    def _split(self, form: Form, text: str) -> tuple[dict[str, Any], str]:
        """The options at either end, and what is between them exactly as typed, which may be a command with its own."""
        known = {f"--{option.name}": option for option in form.options}
        spans = list(words(text))
        options: dict[str, Any] = {}

        def take(some: list[tuple[int, int]]) -> bool:
            """Note the option that these very words are, if they are one."""
            match = re.fullmatch(r"(--[\w-]+)(?:(?:\s*=\s*|\s+)(?!--)([^\s=].*))?", text[some[0][0] : some[-1][1]])
            option = match and known.get(match[1])
            if not (match and option) or bool(option.value) != bool(match[2]):
                return False
            if option.value and len(list(words(match[2]))) > 1:
                return False
            options[option.name.replace("-", "_")] = unquoted(match[2]) if option.value else True
            return True

        while spans:  # `--name = value` is the longest, at three words
            if size := next((n for n in (1, 2, 3) if take(spans[:n])), 0):
                del spans[:size]
            elif size := next((n for n in (1, 2, 3) if take(spans[-n:])), 0):
                del spans[-size:]
            else:
                break
        rest = text[spans[0][0] : spans[-1][1]] if spans else ""
        if known and rest.startswith(_DASHES):
            name = shorten(re.split(r"[\s=]", rest)[0], 20)
            usage = ", ".join(option.usage for option in form.options)
            raise UsageError(f"Cannot read the option {name}. The options are: {usage}. {self.hint}".strip())
        return options, rest

    @property
    def help(self) -> str:
        lines = [self.summary, ""]
        for form in self.forms:
            lines += [f"{self.name} {form.usage}".strip(), f"    {form.help}"]
            width = max((len(option.usage) for option in form.options), default=0)
            lines += [f"    {option.usage:{width}}  {option.help}" for option in form.options]
        return "\n".join([*lines, "", self.notes]).strip()

    def completions(self, before: list[str], workspace: Any) -> list[str]:
        """What may follow these words of its line. A word that ends in a comma is a list that goes on."""
        form = self._form(before[0] if before else "")
        while before and before[-1].endswith(","):
            before = before[:-1]
        for option in form.options:
            if option.value and before[-1:] == [f"--{option.name}"]:
                return _listed(option.choices, workspace)
        found = [] if before else [other.action for other in self.forms if other.action]
        if len(before) == bool(form.action):
            found += _listed(form.choices, workspace)
        return found + [f"--{option.name}" for option in form.options]


def _listed(choices: Choices, workspace: Any) -> list[str]:
    return list(choices(workspace) if callable(choices) else choices)


def words(text: str) -> Iterator[tuple[int, int]]:
    """Where each word starts and ends, up to any comment. Quotes, brackets, commas and | hold a word together."""
    start: int | None = None
    end = depth = 0
    for piece in _PIECE.finditer(text):
        if piece[0].isspace():
            continue
        after_space = start is None or piece.start() > end
        if piece[0] == "#" and after_space and not depth:
            break
        if start is None:
            start = piece.start()
        elif after_space and not depth and text[end - 1] not in ",|" and piece[0] not in (",", "|"):
            yield start, end
            start = piece.start()
        depth = max(0, depth + (piece[0] in ("(", "[", "{")) - (piece[0] in (")", "]", "}")))
        end = piece.end()
    if start is not None:
        yield start, end


def unquoted(text: str) -> str:
    match = re.fullmatch(r"""(["'])((?:(?!\1).)*)\1""", text)
    return match[2] if match else text
