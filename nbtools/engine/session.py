"""The wiring of one `ask`, `resume`, `compact` or `map`, and what must be done when it ends."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from .._util.text import redact
from ..errors import SettingError, resume_command
from ..events import RunStarted
from ..messages import Media, Message
from ..providers.base import Model, Request
from ..settings import Settings, by_name
from ..storage.journal import Journal
from ..storage.replay import Replay
from ..tools.running.invoke import outside_any_call
from ..tools.tool import Tool
from ..usage import cell_names
from . import answers
from .context import Context, Memory
from .conversation import Conversation
from .drivers import Driver, Poll
from .host import find_ui
from .layers import fitted
from .loop import converse
from .requests import check_tool_choice
from .run import Origin, Reply, Run, Task

D = TypeVar("D", bound=Driver)


def new_run(prompt: str, images: Sequence[Media], task: Task, origin: Origin, output: answers.Output | None) -> Run:
    if not prompt.strip():
        raise SettingError("The prompt is empty.")
    text = f"{prompt}\n\n{answers.REQUEST}" if output else prompt
    return Run(task, origin, [Message("user", text, tuple(images))], output)


def register(run: Run, context: Context) -> None:
    """Give a new run its place in the ledger, and take any known secret out of its prompt."""
    run.number = context.memory.ledger.new_run()
    run.settled[0] = replace(run.settled[0], run=run.number, text=redact(run.prompt, context.secrets))


def tools_for(task: Task, settings: Settings) -> dict[str, Tool]:
    tools = by_name(settings.tools if task.tools is None else task.tools)
    return tools if task.only is None else {name: tool for name, tool in tools.items() if name in task.only}


@contextmanager
def opened(
    settings: Settings,
    *,
    model: Model,
    memory: Memory,
    journal: Journal,
    replay: Replay | None,
    task: Task,
    output: answers.Output | None,
    make_driver: Callable[[Poll], D],
    transcript: bool,
) -> Iterator[tuple[Context, D]]:
    tools = tools_for(task, settings)
    offered = list(by_name([*tools.values(), *([output.tool] if output else [])]).values())
    with outside_any_call():
        if replay is None:
            model.prepare()  # a missing key is said before the run begins
        secrets = memory.learn_secrets(model, offered)
        ui = find_ui(transcript)
        ui.secrets = secrets
        driver = make_driver(ui.poll)
        context = Context(settings, memory, model, tools, offered, driver, ui, journal, replay, secrets)
        context.listeners += filter(None, [settings.on_event])
        try:
            yield context, driver
        except KeyboardInterrupt as interrupt:  # IPython shows this in place of a page of our frames
            hint = getattr(interrupt, "__notes__", [f"To carry on, use {resume_command()}."])
            vars(interrupt)["_render_traceback_"] = lambda: [f"KeyboardInterrupt: {' '.join(hint)}"]
            raise
        finally:
            journal.flush()


async def carry_on(context: Context, conversation: Conversation, run: Run, after: Sequence[int] | None) -> Reply:
    """Begin a new run, or resume one, before whoever is watching."""
    ui = context.ui
    check_tool_choice(context, run)
    if run.begun:
        conversation.rejoin(run)
    else:  # only now, when nothing can refuse it, does a new run touch the conversation
        register(run, context)
        conversation.begin(run, after)
        cell_names.remember(run.origin.notebook, run.origin.cell, run.title)
    run.interrupted_text = None
    try:
        with ui:
            _announce(context, conversation, run)
            return run.reply or await converse(context, conversation, run)
    except (KeyboardInterrupt, asyncio.CancelledError):
        run.interrupted_text = run.interrupted_text or ""
        raise
    except Exception:
        run.interrupted_text = None
        conversation.fail(run)
        raise
    finally:
        run.unseen = ui.unseen
        run.markers.append(ui.marker())


def _announce(context: Context, conversation: Conversation, run: Run) -> None:
    earlier = conversation.runs[:-1]
    follows = earlier[-1].title if earlier else ""
    context.emit(RunStarted(context.model.label, len(earlier), tuple(run.usage), follows))
    if run.unseen:
        for event in run.past_events():
            context.ui.handle(event)


async def compact(context: Context, conversation: Conversation) -> None:
    # A prompt that nothing answered may yet be dropped, and the summary must not go with it.
    conversation = Conversation([run for run in conversation.runs if run.iteration])
    if not conversation.runs:
        raise SettingError("There is no conversation to compact.")
    last = conversation.runs[-1]
    # The summary's cost is counted with the last run's number, but it is no part of that run's reply.
    payer = Run(Task(), last.origin, [], number=last.number, iteration=last.iteration, gauge=last.gauge)
    with context.ui:
        await fitted(context, conversation, payer).compact(Request(context.setup, conversation.messages))
