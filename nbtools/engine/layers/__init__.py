"""The layers round a model. Each has `respond(request)`, and the loop knows only the outermost."""

from ..context import Context
from ..conversation import Conversation
from ..response import Responder
from ..run import Run
from .budgeted import Budgeted
from .fitted import Fitted
from .metered import Metered
from .replayed import Replayed
from .retried import Retried


def fitted(context: Context, conversation: Conversation, run: Run) -> Fitted:
    live: Responder = Metered(context, run)
    if context.settings.max_cost is not None:
        live = Budgeted(live, context, run)
    live = Retried(live, context)
    return Fitted(live, _replayed(live, context, run), context, conversation, run)


def layered(context: Context, conversation: Conversation, run: Run) -> Responder:
    """Replay is outermost, so that a file matches on the whole conversation, however little of it was sent."""
    return _replayed(fitted(context, conversation, run), context, run)


def _replayed(inner: Responder, context: Context, run: Run) -> Responder:
    return Replayed(inner, context, run, context.replay) if context.replay else inner
