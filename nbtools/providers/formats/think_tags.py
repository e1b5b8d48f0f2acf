"""Many models write their reasoning between tags such as `<think>` and `</think>`, at the start of their text."""


class ThinkTags:
    """Splits a text into reasoning and answer: whole, or while it arrives, when its tags may be cut anywhere."""

    def __init__(self, tag: str = "think") -> None:
        self._open = f"<{tag}>"
        self._close = f"</{tag}>"
        self.seen: list[str] = []
        self._held = ""  # what may yet turn out to be a tag
        self._place = "before"

    def split(self, text: str) -> tuple[str, str]:
        """A whole text's reasoning and answer. If the tag is never closed, the model never got as far as an answer."""
        start = text.lstrip()
        if not start.startswith(self._open):
            return "", text
        reasoning, _, answer = start.removeprefix(self._open).partition(self._close)
        return reasoning.strip(), answer.lstrip()

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer that this piece reveals. After any answer, all the rest is answer too."""
        self.seen.append(piece)
        reasoning = ""
        text, self._held = self._held + piece, ""
        if self._place == "before":
            text = text.lstrip()
            if len(text) < len(self._open) and self._open.startswith(text):
                self._held = text
                return "", ""
            if not text.startswith(self._open):
                return "", "".join(self.seen)
            text = text.removeprefix(self._open)
            self._place = "inside"
        if self._place == "inside":
            reasoning, closed, text = text.partition(self._close)
            if not closed:
                tag = reasoning.rfind("<")
                if tag >= 0 and self._close.startswith(reasoning[tag:]):
                    reasoning, self._held = reasoning[:tag], reasoning[tag:]
                return reasoning, ""
            self._place = "after"
        return reasoning, text.lstrip()
