"""Keeps IPython's own rewriting of a cell away from the text of a prompt."""

import re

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
    if commented := re.match(r"(\s*#.*\n)+\s*(?=%%(ask|tool)(?!\S))", cell):  # IPython wants a cell magic first.
        cell = cell[commented.end() :]
        lines = cell.splitlines(keepends=True)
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
