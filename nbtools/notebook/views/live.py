"""A run before a person: the transcript and the cards as widgets, until it freezes to plain HTML."""

import threading
import time
from itertools import takewhile
from typing import Self

import ipywidgets as w
from IPython.display import display

from ...events import Event
from ...ui.base import Question
from ..cards.deck import Deck
from ..cards.parts import Parts
from ..kernel import publisher
from ..kernel.pump import Pump
from ..transcript.html import style
from .static import NOTHING, OUTLIVED, StaticView

FRAME_S = 0.12
SEAL_CHARS = 8000  # finished blocks past this size move to a widget of their own, and are not sent again
NO_WIDGETS = (
    "nbtools is running, and shows its progress and its questions in a widget. If you see only this text, "
    'interrupt, run os.environ["NBTOOLS_UI"] = "text", and resume.'
)


class LiveView(StaticView):
    def __init__(self, transcript: bool, pump: Pump) -> None:
        super().__init__(transcript)
        self.cannot_ask, self.unattended, self.wants_deltas = "", False, transcript
        self._pump, self._sealed, self._dirty = pump, 0, False
        self._painting, self._over = threading.Lock(), threading.Event()
        # A thread paints, so that the page keeps up while a tool holds the main one.
        self._painter = threading.Thread(target=self._keep_painting, name="nbtools-view", daemon=True)

    def __enter__(self) -> Self:
        parts = self._parts = Parts()
        self._history, self._tail = parts.box(), parts.make(w.HTML, "nbt-tail")
        self._deck = Deck(parts)
        self._root = parts.box(
            parts.make(w.HTML, "nbt-none", value=style(live=True)),
            self._history,
            self._tail,
            self._deck.box,
            css="nbt nbt-live",
        )
        self._display()
        self._painter.start()
        self._pump.start()
        return self

    def _display(self) -> None:
        view = {"version_major": 2, "version_minor": 0, "model_id": self._root.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": NO_WIDGETS}
        self._handle = display(bundle, raw=True, display_id=True)
        self._clears, self._displayed = publisher.clears, time.monotonic()

    def _display_again_if_cleared(self) -> None:
        if self._clears != publisher.clears:
            self._handle.update(NOTHING, raw=True)  # in case it was some other output that was cleared
            self._display()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._over.set()
        self._pump.stop()
        self._display_again_if_cleared()
        with self._painting:
            record = self.transcript.freeze(error) or NOTHING
            self._handle.update(record, raw=True)
            self._deck.close()
            if self._pump.reconnected:  # a reloaded page gets no display updates, so the widget must stay
                self._root.children = [self._parts.make(w.HTML, value=record["text/html"])]
            else:
                self._parts.close()
        self._painter.join()

    def handle(self, event: Event) -> None:
        super().handle(event)
        self._dirty = True

    def _keep_painting(self) -> None:
        rest = FRAME_S
        while not self._over.wait(rest):
            start = time.thread_time()
            size = self._paint()
            rest = max(FRAME_S, 8 * (time.thread_time() - start), size / 300_000)  # a long answer slows the frames

    def _paint(self) -> int:
        with self._painting:
            if not self._dirty or self._over.is_set():
                return 0
            self._dirty = False
            blocks = self.transcript.blocks[self._sealed :]
            done = list(takewhile(lambda block: block.final, blocks))
            finished, rest = ("".join(block.html() for block in part) for part in (done, blocks[len(done) :]))
            if len(finished) > SEAL_CHARS:
                self._history.children += (self._parts.make(w.HTML, value=finished),)
                self._sealed, finished = self._sealed + len(done), ""
            self._tail.value = finished + rest + self.transcript.footer()
            return len(finished + rest)

    def show(self, question: Question) -> None:
        self._deck.show(question)

    def wait_for(self, question: Question) -> None:
        if question.answer is None:
            self._deck.refresh(question)

    def withdraw(self, question: Question) -> None:
        self._deck.remove(question)

    @property
    def busy(self) -> bool:
        return self._deck.busy and not self.cannot_ask

    def poll(self, timeout: float) -> bool:
        if self._pump.outlived:
            self.cannot_ask = OUTLIVED
            self._pump.stop()
            return False
        self._deck.refresh()
        waiting = self._deck.waiting
        if waiting or time.monotonic() > self._displayed + 1:
            self._display_again_if_cleared()
        self._pump.step(timeout if waiting else 0)
        self._deck.tick()
        return waiting
