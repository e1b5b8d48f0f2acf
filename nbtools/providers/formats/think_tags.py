"""Many open models write their reasoning between `<think>` and `</think>`, at the start of their text."""

OPEN = "<think>"
CLOSE = "</think>"


def split_thinking(text: str) -> tuple[str, str]:
    """A whole text's reasoning and answer. If the tag is never closed, the model never got as far as an answer."""
    start = text.lstrip()
    if not start.startswith(OPEN):
        return "", text
    reasoning, _, answer = start.removeprefix(OPEN).partition(CLOSE)
    return reasoning.strip(), answer.lstrip()


class ThinkTags:
    """The same split for a text that is still arriving, whose tags may be cut anywhere."""

    def __init__(self) -> None:
        self.seen: list[str] = []
        self._held = ""  # what may yet turn out to be a tag
        self._place = "before"

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer that this piece reveals. After any answer, all the rest is answer too."""
        self.seen.append(piece)
        reasoning = ""
        text, self._held = self._held + piece, ""
        if self._place == "before":
            text = text.lstrip()
            if len(text) < len(OPEN) and OPEN.startswith(text):
                self._held = text
                return "", ""
            if not text.startswith(OPEN):
                return "", "".join(self.seen)
            text = text.removeprefix(OPEN)
            self._place = "inside"
        if self._place == "inside":
            reasoning, closed, text = text.partition(CLOSE)
            if not closed:
                tag = reasoning.rfind("<")
                if tag >= 0 and CLOSE.startswith(reasoning[tag:]):
                    reasoning, self._held = reasoning[:tag], reasoning[tag:]
                return reasoning, ""
            self._place = "after"
        return reasoning, text.lstrip()
