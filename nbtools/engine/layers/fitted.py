"""The layer that keeps a conversation inside the model's window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ..._util.text import shorten
from ...errors import ProviderError
from ...events import Notice, Retrying
from ...messages import Message, Shortening
from ...providers.base import Request, Setup
from .. import shortening
from ..context import Context
from ..conversation import Conversation
from ..response import Responder, Response
from ..run import Run

# Parts of the window. Shortening goes far at once, since each time it spoils the provider's cache.
FULL = 0.875  # past this, shorten
KEPT = 0.1  # the latest steps stay whole up to this
ROOMY = 0.45  # if stubs do not bring it under this, summarise

# The price list also has windows. It takes 0.1 s to load, so it is consulted only above these sizes, in tokens.
# A reseller's window may differ from the maker's, and is better learned from a refusal, which is free.
LISTED_ABOVE, RESOLD_ABOVE = 4_000, 100_000

SUMMARISE = (
    "Below are notes on the earlier part of a conversation between a user and an assistant with tools. Summarise them "
    "for that assistant, who will go on without them. Keep what the user wants, what was decided and done, exact names "
    "and figures, and the ids of results that may be needed. Write at most {words} words, and only the summary."
)


class Fitted:
    """Sends what the conversation says to send, and has it shortened before it overflows, or when it has."""

    def __init__(
        self, inner: Responder, summariser: Responder, context: Context, conversation: Conversation, run: Run
    ) -> None:
        self._inner, self._summariser = inner, summariser
        self._context, self._conversation, self._run = context, conversation, run

    async def respond(self, request: Request) -> Response:
        sent = self._as_sent(request)
        size = self._run.gauge.predict(sent.size)
        window = self._window(size)
        if window and size > max(min(FULL * window, window - (request.setup.max_tokens or 0)), window / 2):
            await self._make_room(request, window, refused=False)
            sent = self._as_sent(request)
        while True:
            try:
                return await self._inner.respond(sent)
            except ProviderError as error:
                if not error.too_long:
                    raise
                size = max(self._run.gauge.predict(sent.size), sent.size)
                window = error.window or int(size * 0.9)
                self._context.emit(Retrying(shorten(error.message, 300), 0))
                if not await self._make_room(request, window, refused=True):
                    raise
                self._context.memory.windows[self._context.model.label] = window
                sent = self._as_sent(request)

    def _window(self, size: int) -> int | None:
        context = self._context
        worth_looking = size > (LISTED_ABOVE if context.tariff.basis == "list" else RESOLD_ABOVE)
        return context.window or (context.tariff.window(context.model.name) if worth_looking else None)

    def _as_sent(self, request: Request) -> Request:
        made = self._conversation.shortening
        if made is None:
            return request
        left_out = sum(message.role == "assistant" for message in request.messages[: made.summary_before])
        has_results = any(message.results for message in request.messages)
        setup = self._with_reader if has_results and shortening.READER not in self._context.tools else request.setup
        preferred = request.preferred_tool if setup is request.setup else ""  # or the model could not read a stub
        sent = self._conversation.sent()
        return replace(request, setup=setup, messages=sent, preferred_tool=preferred, replies_left_out=left_out)

    @cached_property
    def _with_reader(self) -> Setup:
        setup = self._context.setup
        return replace(setup, tools=[*setup.tools, shortening.READER_DEFINITION])

    async def compact(self, request: Request) -> None:
        """By hand: summarise all but the last step."""
        before = self._size(request)
        cut = shortening.step_before(request.messages, 0)
        made = self._conversation.shortening
        await self._summarise(request.messages, cut, self._window(before) or max(before, 32_000))
        if self._conversation.shortening is made:
            self._context.emit(Notice("There is nothing more to summarise."))
        else:
            self._tell(request, before, "the earlier steps are summarised")

    async def _make_room(self, request: Request, window: int, refused: bool) -> bool:
        """Go through the ways, gentlest first, until there is enough room. False if none made any."""
        messages, before = request.messages, self._size(request)
        cut = shortening.step_before(messages, int(KEPT * window))
        self._stub(messages, cut)
        how = "old results are left out, and the model can read them again"
        stubbed = self._size(request)
        old = stubbed - self._run.gauge.predict(replace(request, messages=messages[cut:]).size)
        helpless = refused and stubbed >= before
        if helpless or (stubbed > ROOMY * window and old > 2 * KEPT * window):
            await self._summarise(messages, cut, window)
            how = "the oldest steps are summarised, and the model can read their results again"
        if self._size(request) > window or (refused and self._size(request) >= before):
            self._stub(messages, len(messages))
            how = "even the latest results are left out, and the model can read them in parts"
        if self._size(request) >= before:
            return False
        self._tell(request, before, how)
        return True

    def _size(self, request: Request) -> int:
        return self._run.gauge.predict(self._as_sent(request).size)

    def _tell(self, request: Request, before: int, how: str) -> None:
        sizes = f"What is sent goes from about {before:,} tokens to {self._size(request):,}."
        self._context.emit(Notice(f"To save room, {how}. {sizes}"))

    def _stub(self, messages: Sequence[Message], cut: int) -> None:
        made = self._conversation.shortening or Shortening()
        if any(
            shortening.is_large(result) for message in messages[made.stubs_before : cut] for result in message.results
        ):
            self._conversation.shorten(replace(made, stubs_before=cut))

    async def _summarise(self, messages: Sequence[Message], cut: int, window: int) -> None:
        made = self._conversation.shortening or Shortening()
        if cut > made.summary_before + 1:
            summary = await self._summary(made.summary, shortening.as_notes(messages, made.summary_before, cut), window)
            past_prompt = cut + 1 if messages[cut].role == "user" else cut
            self._conversation.shorten(Shortening(max(past_prompt, made.stubs_before), cut, summary))

    async def _summary(self, earlier: str, notes: Iterable[str], window: int) -> str:
        """Notes that are themselves too long for the window are folded in, a part at a time."""
        limit = min(window // 3, 12_000)  # characters, so about a twelfth of the window
        setup = replace(self._context.setup, tools=(), system=None, max_tokens=None)
        summary = earlier
        for part in _parts(notes, window):  # even at a token for each two characters, that is half the window
            known = f"Summary so far: {summary}\n" if summary else ""
            prompt = Message("user", f"{SUMMARISE.format(words=limit // 8)}\n\n{known}{part}")
            response = await self._summariser.respond(Request(setup, [prompt], purpose="summary"))
            written = response.message.text.strip() if response.message.finish_reason == "stop" else ""
            if not written:
                self._context.emit(Notice("The model gave no whole summary, so the latest notes stand in for one."))
            summary = shorten(written, limit) or shorten(summary, limit // 2) + "\n" + part[-limit // 2 :]
        return summary


def _parts(notes: Iterable[str], size: int) -> Iterator[str]:
    text = "\n".join(notes)
    return (text[start : start + size] for start in range(0, len(text), size))
