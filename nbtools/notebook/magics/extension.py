"""Puts the magics, Tab completion and the prompt guard into IPython, and takes them out."""

import re
from typing import Any

from IPython.core.error import TryNext

from ...providers.presets import PRESETS
from ...settings import NAMES
from ...tools.tool import RULES
from .commands import NbtoolsMagics
from .lines import TOOL_OPTIONS

# Strings, comments and brackets are matched too, so that what looks like a magic inside them is passed over.
_TOKEN = re.compile(
    r"""
      ^(?P<lead>[ \t]*(?:(?:[^\#\n%!'"]|!=|'[^'\n]+'|"[^"\n]+")+=[ \t]*)?)
      %(?P<name>ask|chat) [^\S\r\n]+ (?P<text>(?:.*\\\r?\n(?=.))*[^\r\n]*)
    | ^[ \t]*(?:[\w.]+[ \t]*=[ \t]*)?(?:%[^\W\d]|!(?!=)).* | \#.*
    | (?P<quotes>"{3}|'{3}) (?:\\[\s\S]|[^\\])*? (?P=quotes)
    | (?P<quote>["']) (?:\\.|[^\\\n])*? (?P=quote)
    | (?P<bracket>[][(){}])
    """,
    re.MULTILINE | re.VERBOSE,
)


def keep_prompts(lines: list[str]) -> list[str]:
    """Left alone, IPython reads `%ask What is it?` as a request for help, and strips `>>> ` from a prompt."""
    cell = "".join(lines)
    if "%ask" not in cell and "%chat" not in cell:
        return lines
    if whole := re.match(r"\s*%%ask(?!\S)([^\n]*)\n?(.*)", cell, re.DOTALL):
        return [f"get_ipython().run_cell_magic('ask', {whole[1].strip()!r}, {whole[2]!r})\n"]
    if cell.lstrip().startswith("%%"):
        return lines
    depth = 0

    def as_call(match: re.Match[str]) -> str:
        nonlocal depth
        if match["bracket"] or (depth and match[0].lstrip().startswith("%")):  # inside brackets, % is the operator
            depth = max(0, depth + sum(map(match[0].count, "([{")) - sum(map(match[0].count, ")]}")))
        elif match["name"] and not depth:
            text = re.sub(r"\\\r?\n", " ", match["text"])
            quiet = ";" if match["name"] == "ask" and "=" not in match["lead"] else ""  # the transcript shows it
            return f"{match['lead']}get_ipython().run_line_magic({match['name']!r}, {text!r}){quiet}"
        return match[0]

    return _TOKEN.sub(as_call, cell).splitlines(keepends=True)


def _complete(shell: Any, event: Any) -> list[str]:
    if not (words := event.text_until_cursor.removesuffix(event.symbol).replace(",", " ").split()):
        raise TryNext
    magic, tools = words[0].lstrip("%"), list(shell._nbtools.toolbox.tools)
    options = [f"--{name}" for name in TOOL_OPTIONS]
    after = {
        "--approve": list(RULES),
        "--api": ["chat", "messages", "responses"],
        "--by": ["run", "model", "tool"],
        "--tool-choice": ["auto", "none", "required", *tools],
        "set": [f"{name}=" for name in NAMES],
        **dict.fromkeys(["--tools", "show", "remove", "revoke", *(tools if "--tools" in words else ())], tools),
    }
    first = {
        "tool": options,
        "tools": ["add", "show", "remove", "revoke", "mcp"] if len(words) == 1 else options * ("-" in event.symbol),
        "model": [f"{name}/" for name in PRESETS] * (len(words) == 1) + ["--base-url", "--api", "--key-env"],
        "ask": ["--out", "--new", "--tools", "--tool-choice"],
        "chat": ["reset", "undo", "resume", "set", "save", "load"] * (len(words) == 1),
        "usage": ["--by", "--plot", "--all"],
    }
    if not (found := [word for word in after.get(words[-1], first[magic]) if word.startswith(event.symbol)]):
        raise TryNext
    return found


_COMPLETED = ("%%tool", "%tools", "%model", "%%ask", "%chat", "%usage")


def load(shell: Any) -> None:
    unload(shell)
    # The conversation and tools outlive a reload, as the notebook's variables do.
    shell._nbtools = getattr(shell, "_nbtools", None) or NbtoolsMagics(shell)
    shell.register_magics(shell._nbtools)
    shell.input_transformers_cleanup.insert(0, keep_prompts)
    for name in _COMPLETED:
        shell.set_hook("complete_command", _complete, str_key=name)


def unload(shell: Any) -> None:
    if keep_prompts not in shell.input_transformers_cleanup:
        return
    shell.input_transformers_cleanup.remove(keep_prompts)
    for kind, magics in shell._nbtools.magics.items():
        for name in magics:
            shell.magics_manager.magics[kind].pop(name, None)
    for name in _COMPLETED:
        shell.strdispatchers["complete_command"].strs.pop(name, None)
