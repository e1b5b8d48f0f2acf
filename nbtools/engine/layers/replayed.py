"""The layer that answers from a replay file, and records what it cannot answer."""

from dataclasses import replace
from functools import cached_property

from ..._util.text import digest, shorten
from ...errors import StorageError
from ...events import Notice
from ...providers.base import Request
from ...storage.replay import RecordedReply, Replay
from ..accounting import record_usage, usage_row
from ..context import Context
from ..response import Responder, Response
from ..run import Run


class Replayed:
    """A request matches on what the user asked for, and not on how that is put to one provider."""

    def __init__(self, inner: Responder, context: Context, run: Run, replay: Replay) -> None:
        self._inner, self._context, self._run, self._replay = inner, context, run, replay

    @cached_property
    def _asked(self) -> str:
        context, settings = self._context, self._context.settings
        tools = {tool.name: tool.definition for tool in context.offered}
        effort = [settings.reasoning_effort] if settings.reasoning_effort else []
        return digest(context.model.name, settings.system, tools, settings.max_tokens, settings.params or {}, *effort)

    async def respond(self, request: Request) -> Response:
        context, replies = self._context, self._replay.replies
        shared = digest(self._asked, request.tool_choice, [message.digest for message in request.messages])
        occurrence = 0 if request.purpose == "summary" else self._occurrence(shared)
        key = digest(shared, occurrence) if occurrence else shared
        recorded = replies.get(key)
        if recorded is None and shared in replies and replies[shared].occurrence is None:
            recorded = replies[shared]
        if recorded and not self._is_failure(recorded):
            context.memory.is_live = False
            response = Response(recorded.message, recorded.tokens, key, replayed=True)
            record_usage(context, self._run, request, usage_row(context, self._run, request, response))
            return response
        self._go_live()
        response = await self._inner.respond(request)
        prompt = shorten(request.messages[-1].text, 200)
        entry = RecordedReply("reply", key, prompt, response.message, response.tokens, occurrence)
        self._replay.record(entry, context.secrets)
        return replace(response, replay_key=key)

    def _occurrence(self, request: str) -> int:
        run, origin = self._run, self._run.origin
        if run.occurrence is None:
            cell = origin.cell or origin.source
            run.occurrence = self._context.memory.occurrences.of(request, cell, origin.execution)
        return run.occurrence.number

    def _is_failure(self, recorded: RecordedReply) -> bool:
        """A reply that was cut off fails a row or a typed answer, and those deserve another try."""
        cut = recorded.message.finish_reason in ("length", "content_filter") and not recorded.message.calls
        fails = self._run.origin.row is not None or self._run.output is not None
        return cut and fails and not self._context.settings.strict_replay

    def _go_live(self) -> None:
        context, replay = self._context, self._replay
        differs = self._run.replayed
        why = "a tool's result differs from the recording" if differs else "this request is not in the recording"
        if context.settings.strict_replay:
            raise StorageError(f"{replay.path}: {why}, and strict_replay forbids going live.")
        if replay.replies and not (context.told_live or context.memory.is_live):
            context.emit(Notice(f"Going live: {why} ({replay.path.name})."))
        context.told_live = context.memory.is_live = True
        replay.check_writable()
