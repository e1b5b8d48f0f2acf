"""The text that a piece of HTML shows."""

import re
from html.parser import HTMLParser


class _Words(HTMLParser):
    """Collects the text that a piece of HTML shows, with its rows and cells kept apart."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._in_code = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._in_code = tag in ("script", "style")
        if tag in ("td", "th"):
            self.parts.append("\t")
        elif re.fullmatch("p|div|br|li|tr|pre|h[1-6]", tag):
            self.parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        self._in_code = False

    def handle_data(self, data: str) -> None:
        if not self._in_code:
            self.parts.append(re.sub(r"\s+", " ", data))


def words_of(page: str) -> str:
    parser = _Words()
    parser.feed(page)
    parser.close()
    lines = (line.strip(" ").removeprefix("\t") for line in "".join(parser.parts).splitlines())
    return "\n".join(line for line in lines if line.strip())
