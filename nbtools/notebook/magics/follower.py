"""Keeps the notebook's chat in step with its page, through IPython's events before and after each cell."""

from collections.abc import Sequence
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet

from IPython.core.error import UsageError

from ..._util.paths import FilePath
from ..._util.text import shorten
from ...chat import Chat
from ...engine.run import Reply, Run, Task
from ...errors import NbtoolsError
from ...messages import Result
from ...tools.results.render import attach
from ..kernel.pump import request, vanished_cells
from .page import Cell, Execution, Page
from .setup_log import SetupLog
from .tracebacks import short_traceback


class Follower:
    """Knows the running cell, and which runs stand above it."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.chat = NotebookChat()
        self.chat._follower = self
        self.page = Page()
        self.setup = SetupLog(self.chat)
        self.cell: Cell | None = None  # the one that is running
        self.failed: Cell | None = None  # the last that ended in an error
        self.left_over: dict[str, int] = {}  # during a Run All, the id of each variable's value from before it
        self._running: tuple[Any, Any] = (None, None)  # IPython's info on that cell, and the id of its request
        self._cell_of: WeakKeyDictionary[Run, Cell] = WeakKeyDictionary()
        self._conversation = self.chat.conversation  # the one that those runs are of
        self._loaded: WeakSet[Run] = WeakSet()  # those that came from a file
        self._erased: list[Run] = []  # the finished runs that the running cell showed until now

    def watch(self) -> None:
        shell = self._shell
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        info = getattr(shell.displayhook.exec_result, "info", None)
        if info and info is not self._running[0]:  # It is the cell that loads the extension.
            self.cell = None
            self._before(info)
            if len(self.page.cells) == 1:
                self.page.cells[:0] = [Cell(None, source) for source in shell.history_manager.input_hist_raw[1:-1]]

    def stop(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before)
        self._shell.events.unregister("post_run_cell", self._after)

    def _before(self, info: Any) -> None:
        message = request(getattr(self._shell, "kernel", None))
        if self.cell and message.get("msg_id") == self._running[1] and not getattr(info, "cell_id", None):
            return  # A magic such as %%capture runs its body as a cell within the cell.
        page = self.page
        conversation = self.chat.conversation
        execution = Execution.read(message, info)
        self.setup.note(None)
        if not page.continues(execution):
            page.end_batch()
            self.left_over = {}
        elif page.from_top:
            self.setup.go_on()
        leaving = self._forget_deleted(execution)
        was_from_top = page.from_top
        self.cell = page.start(execution)
        self._running = (info, message.get("msg_id"))
        own = [run for run in conversation.runs if self._cell_of.get(run) is self.cell]
        self._erased = [run for run in own if run.task.on_page and run.reply]
        if page.from_top and not was_from_top:
            self.setup.set_aside(page.cells)
            self.left_over = {name: id(value) for name, value in self._shell.user_ns.items()}
        elif page.in_sequence and not page.from_top:
            self.setup.hide({self.cell, *page.known_below(self.cell)}, page.above(self.cell))
        lost = conversation.latest
        if lost and lost.origin.cell == self.cell.id and len(page.batch) > 1:
            lost.unseen = False  # The cells before may have reset what its calls did, so it must be asked anew.
        if leaving and not page.from_top:  # A cell that was cut and pasted still shows its output, unmarked.
            titles = shorten(", ".join(repr(run.title) for run in leaving), 200)
            print(f"Left the conversation, since the cell was deleted or cut: {titles}.")

    def _forget_deleted(self, execution: Execution) -> list[Run]:
        """Take out the cells that were deleted, and return the runs that thereby leave the conversation."""
        conversation = self.chat.conversation
        deleted = {*execution.deleted, *vanished_cells} - {cell.id for cell in self.page.batch} - {execution.cell_id}
        vanished_cells.clear()
        if not deleted:
            return []
        leaving = [run for run in conversation.runs if run.origin.cell in deleted]
        known = [*self._cell_of, *conversation.runs]  # `undo` could bring back those that a rewind took out.
        conversation.drop([run.number for run in known if run.origin.cell in deleted])
        self.page.delete(deleted)
        return leaving

    def _bring_back_setup(self) -> None:
        """Running the top cell by itself must lose nothing, so only a batch that has asked forgets what is gone."""
        page = self.page
        has_asked = any(cell.runs for cell in page.batch)
        deleted = self.setup.cells_aside - set(page.cells)
        self.setup.bring_back(gone={*page.batch, *deleted} if has_asked else ())

    def _after(self, result: Any) -> None:
        cell = self.cell
        if cell is None or (result and result.info is not self._running[0]):
            return
        self._adopt(cell)
        self.setup.note(cell)
        if self.page.from_top:
            self._bring_back_setup()
        self.setup.unhide()
        error = result and (result.error_before_exec or result.error_in_exec)
        if result and not error and not cell.runs and self._erased:  # It is no longer a prompt.
            self.chat.conversation.drop([run.number for run in self._erased])
        if isinstance(error, Exception) and not isinstance(error, NbtoolsError | UsageError):
            cell.error = short_traceback(error, self._shell)
            self.failed = cell
        self.cell = None
        self._erased = []
        self.page.finish()

    def _adopt(self, running: Cell) -> None:
        """Put down each new run to its cell. One from a file or a callback goes to the running cell."""
        conversation = self.chat.conversation
        if conversation is not self._conversation:  # One was loaded, whose runs have numbers of their own.
            self._conversation = conversation
            self._erased = []
            self._cell_of.clear()
            self._loaded.update(conversation.runs)
        for run in [*conversation.runs, *filter(None, [conversation.latest])]:
            if run not in self._cell_of:
                cell = self._cell_of[run] = self.page.find(run.origin.cell) or running
                cell.runs.append(run)
                cell.has_asked = cell.placed = True

    def claim_latest(self) -> None:
        """A run that the page had lost is shown again by its cell, and is then that execution's own."""
        run = self.chat.conversation.latest
        if self.cell and run and self._cell_of.get(run) is self.cell and run not in self.cell.runs:
            self.cell.runs.append(run)

    def followed(self) -> list[Run]:
        """The runs that a prompt in the running cell follows: those above it, and the cell's own so far."""
        page = self.page
        cell = self.cell
        runs = self.chat.conversation.runs
        if cell is None:
            return list(runs)
        self._adopt(cell)
        if not (cell.placed or page.in_sequence):
            last = next((self._cell_of[run] for run in reversed(runs) if self._cell_of[run] in page.cells), None)
            page.place_after(cell, last)
        batch = set(page.batch)
        above = set(page.above(cell)) - batch
        # Runs from a file stay when the cell that loaded them is deleted, until a Run All.
        unplaced = set() if page.from_top else set(self._cell_of.values()) - set(page.cells)
        fresh = {run for member in batch for run in member.runs}
        return [run for run in runs if run in fresh or self._cell_of[run] in above or self._cell_of[run] in unplaced]

    def asked_above(self, cell: Cell) -> list[Run]:
        """What the cells above asked when they last ran, whether or not it is in the conversation."""
        runs = (run for above in self.page.above(cell) for run in (*above.runs, *above.asides))
        return [run for run in runs if run not in self._loaded]

    def standing(self) -> list[Run]:
        """The conversation for anything but a prompt. In a Run All, the runs of the cells below have yet to come."""
        return self.followed() if self.page.in_sequence else list(self.chat.conversation.runs)

    def catch_up(self) -> None:
        """Leave the conversation with only the runs that are `standing`."""
        standing = self.standing()
        if later := [run.number for run in self.chat.conversation.runs if run not in standing]:
            self.chat.conversation.drop(later)

    @property
    def in_sequence(self) -> bool:
        return self.cell is not None and self.page.in_sequence


class NotebookChat(Chat):
    """The `Chat` behind the magics. In a Run All it acts as if the cells below had never run."""

    _follower: Follower | None = None  # A fork, or a side conversation, has none.
    __doc__ = Chat.__doc__

    def submit(self, prompt: str, *attachments: Any, task: Task, after: Sequence[int] | None = None) -> Reply:
        if after is None and self._follower and self._follower.in_sequence:
            after = [run.number for run in self._follower.followed()]
        reply = super().submit(prompt, *attachments, task=task, after=after)
        if self._follower:
            self._follower.claim_latest()
        return reply

    async def ask_async(self, prompt: str, *attachments: Any, **options: Any) -> Reply:
        self._catch_up()
        return await super().ask_async(prompt, *attachments, **options)

    def undo(self) -> None:
        self._catch_up()
        if self._follower and self._follower.in_sequence and self.conversation.runs:
            self.conversation.drop([self.conversation.runs[-1].number])  # The last pass must not come back.
        else:
            super().undo()

    def compact(self) -> None:
        self._catch_up()
        super().compact()

    def fork(self, **changes: Any) -> Self:
        self._catch_up()
        return super().fork(**changes)

    def save(self, path: FilePath) -> None:
        self._catch_up()
        super().save(path)

    def dumps(self) -> str:
        self._catch_up()
        return super().dumps()

    def as_attachment(self, value: Any) -> Result:
        """Keys are hidden before the value is cut, since one that was cut in two could not be."""
        return attach(value, self.max_result_chars, self._secrets())

    def _catch_up(self) -> None:
        if self._follower:
            self._follower.catch_up()

    @property
    def standing(self) -> list[Run]:
        """The runs of the conversation, without those that a Run All under way is about to replace."""
        return self._follower.standing() if self._follower else list(self.conversation.runs)
