"""A run before a person: the transcript as ordinary outputs, and under it the cards as a widget."""

import sys
import threading
import time
from collections import Counter
from typing import Self

from ...calls import CallRecord
from ...events import CallDecided, Event
from ...ui.base import Question
from ..cards.deck import Deck
from ..kernel import publisher
from ..kernel.pump import Pump, vanished_cells
from ..transcript import html
from ..transcript.pieces import Piece
from ..transcript.sheet import ROOM, WIDGET, Sheet
from .presence import Missing, Presence
from .static import OUTLIVED, StaticView, TextPrompt

FRAME_S = 0.12
RUN_AGAIN = "its cell was run again"
PAGE_LOST = "the page that showed it has gone. Run its cell again to carry on"
NO_WIDGETS = "A card waits here, in a widget. If none is drawn, nbtools will ask by text in a moment."

_outputs_used: Counter[int | None] = Counter()  # by the runs of the latest cell


class LiveView(StaticView):
    """A thread of its own paints, so that the page keeps up while a tool holds the main one."""

    def __init__(self, transcript: bool, pump: Pump) -> None:
        super().__init__(transcript)
        self.cannot_ask = ""
        self.unattended = False
        self.wants_deltas = transcript
        self._pump = pump
        # A cell that asks in a loop has to fit all its runs into the outputs that JupyterLab draws.
        used = _outputs_used[pump.cell]
        self._sheet = Sheet(pump.publish, max(1, ROOM // 2 - used) if used else ROOM)
        self._clears = publisher.clears
        self._awaited: list[Question] = []
        self._by_text: TextPrompt | None = None  # This takes over the questions if no card is drawn.
        self._below: list[Piece] = []
        self._script_has_run = False
        self._painted_for_tool = 0.0
        self._painting = threading.Lock()
        self._urgent = threading.Event()
        self._over = False
        self._painter = threading.Thread(target=self._keep_painting, name="nbtools-view", daemon=True)

    def __enter__(self) -> Self:
        super().__enter__()
        sys.stdout.flush()  # What the cell has printed so far belongs above the transcript.
        sys.stderr.flush()
        self._pump.start()
        self._deck = Deck(self.questions, self._stop, self.secrets)
        self._presence = Presence(self._pump, self._deck.echo)
        self._painter.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._over = True
        self._urgent.set()
        try:
            self._painter.join()
            self._notice_clearing()
            super().__exit__(kind, error, traceback)
            if not self._pump.outlived:
                self._pump.step(0)
                self.unseen = self.unseen or self._pump.rerun.requested or not self._presence.listening()
                if self._pump.rerun.requested:
                    self._pump.rerun.spare()
        finally:
            self._pump.stop()
            self._deck.close()
            used = _outputs_used[self._pump.cell] + self._sheet.used
            _outputs_used.clear()
            _outputs_used[self._pump.cell] = used

    def handle(self, event: Event) -> None:
        self._transcript.add(event, self.secrets)
        if isinstance(event, CallDecided):
            self._before_tool(event.call)

    def _before_tool(self, record: CallRecord) -> None:
        """A tool holds the main thread, so the cards must be right first. It may also crash the kernel."""
        if self._deck.questions:
            self._deck.refresh(self._awaited)
        self._place_deck()
        # What led up to a card is on the page already.
        if record.decided_by != "person" and time.monotonic() > self._painted_for_tool + 2 * FRAME_S:
            self._paint()
            self._painted_for_tool = time.monotonic()

    def _keep_painting(self) -> None:
        rest = FRAME_S
        painted = (0.0, 0)
        while not self._over:
            urgent = self._urgent.wait(rest)
            self._urgent.clear()
            state = (self._transcript.changed_at, int(time.monotonic()))  # The status line counts seconds.
            if urgent or state != painted:
                painted = state
                start = time.thread_time()
                size = self._paint()
                # A long answer slows the frames, but never so much that the run would seem to have gone quiet.
                rest = min(5, max(FRAME_S, 8 * (time.thread_time() - start), size / 300_000))
                self._transcript.price()  # This comes last, so that the first card does not wait for the price list.

    def _paint(self) -> int:
        with self._painting:
            if self._over:
                return 0
            pieces = self._transcript.pieces()
            if below := self._below:
                # The script borrows the status line's output, and so leaves no empty one behind.
                return self._sheet.draw(pieces, [*below, self._transcript.status(at_card=True)][:2])
            if self._transcript.everything:
                pieces.append(self._transcript.status(at_card=False))
            return self._sheet.draw(pieces)

    def _notice_clearing(self) -> None:
        """This is for the run's thread. The painter could redraw while the clearing is still on its way."""
        if self._clears != publisher.clears:
            self._clears = publisher.clears
            self._draw_anew()

    def _draw_anew(self) -> None:
        with self._painting:
            self._sheet.restart()
        self._urgent.set()

    def _stop(self) -> None:
        self.stopped = True
        for question in self._awaited:
            question.wake()

    def show(self, question: Question) -> None:
        if question.result:
            self._transcript.under_review(question.call)
        super().show(question)

    def wait_for(self, question: Question) -> None:
        self._awaited.append(question)
        if self._by_text:
            self._ask_by_text(self._by_text)

    def withdraw(self, question: Question) -> None:
        self._awaited = [held for held in self._awaited if held is not question]
        super().withdraw(question)

    @property
    def busy(self) -> bool:
        return self._deck.echo.busy and not self.cannot_ask

    def poll(self, timeout: float) -> bool:
        if self._pump.outlived:
            self.cannot_ask = OUTLIVED
            self._pump.stop()
            return False
        self._notice_clearing()
        self._deck.refresh(self._awaited)
        self._place_deck()
        waiting = self._deck.waiting
        self._pump.step(timeout if waiting else 0)
        self._deck.echo.tick()
        self._watch_page()
        return waiting

    def _place_deck(self) -> None:
        """The script comes with the cards, and goes once they are drawn, so that it is never saved."""
        below = []
        if self._deck.in_use:
            view = {"version_major": 2, "version_minor": 0, "model_id": self._deck.box.model_id}
            below.append(Piece(bundle={WIDGET: view, "text/plain": NO_WIDGETS}))
            if not self._script_has_run:
                below.append(Piece(bundle={"application/javascript": html.asset("cards/card.js"), "text/plain": ""}))
        if below != self._below:
            self._below = below
            self._urgent.set()

    def _watch_page(self) -> None:
        if self._pump.rerun.requested:
            self._give_up(RUN_AGAIN)
        elif self._presence.replaced():
            self._give_up(PAGE_LOST)
        elif not self.cannot_ask:
            self._script_has_run |= self._deck.drawn
            match self._presence.check(self._deck.waiting, self._deck.drawn):
                case Missing.CLEARED:
                    self._draw_anew()
                case Missing.CELL_GONE:
                    vanished_cells.add(self._pump.cell_id)
                    self._give_up(PAGE_LOST)
                case Missing.PAGE_LOST:
                    self._give_up(PAGE_LOST)
                case Missing.CANNOT_DRAW:
                    self._switch_to_text()

    def _give_up(self, reason: str) -> None:
        self.cannot_ask = reason
        self.unseen = True

    def _switch_to_text(self) -> None:
        self._by_text = TextPrompt(person=True, transcript=False)
        self._by_text.secrets = self.secrets
        self._by_text.questions = self.questions
        self._deck.questions = ()
        self._place_deck()
        self._ask_by_text(self._by_text)

    def _ask_by_text(self, prompt: TextPrompt) -> None:
        """The prompt is printed after our outputs, so the transcript goes on in new ones after the prompt."""
        with self._painting:
            self._sheet.draw(self._transcript.pieces())
            self._sheet.trim()
            for question in self._awaited:
                prompt.wait_for(question)
            sys.stdout.flush()
        if prompt.stopped:
            self._stop()
