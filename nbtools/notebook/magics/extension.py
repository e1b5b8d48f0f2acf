"""Puts the magics, their Tab completion and their hooks into IPython, and takes them out."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from IPython.core.error import TryNext, UsageError
from IPython.core.magic import needs_local_scope, no_var_expand

from ...chat import Chat
from ...errors import NbtoolsError, SettingError, ToolDefinitionError, in_magic
from .commands import ASK, MAGICS
from .prompt_guard import keep_prompts
from .syntax import Magic
from .typed_values import callers_variables
from .workspace import Workspace


def load(shell: Any) -> None:
    unload(shell)
    workspace = shell._nbtools = getattr(shell, "_nbtools", None) or Workspace(shell)
    for magic in MAGICS:
        shell.register_magic_function(_function(shell, magic), _kind(magic), magic.name.lstrip("%"))
        shell.set_hook("complete_command", partial(_complete, magic), str_key=magic.name)
    shell.input_transformers_cleanup.insert(0, keep_prompts)
    shell.ast_transformers.append(workspace.kept_code)
    formatters = shell.display_formatter.formatters
    formatters["text/html"].for_type(Chat, lambda chat: _view(chat).html)
    formatters["text/plain"].for_type(Chat, _print_chat)
    workspace.follower.watch()


def unload(shell: Any) -> None:
    if keep_prompts not in shell.input_transformers_cleanup:
        return
    shell.input_transformers_cleanup.remove(keep_prompts)
    shell.ast_transformers[:] = [other for other in shell.ast_transformers if other is not shell._nbtools.kept_code]
    for magic in MAGICS:
        shell.magics_manager.magics[_kind(magic)].pop(magic.name.lstrip("%"), None)
        shell.strdispatchers["complete_command"].strs.pop(magic.name, None)
    for kind in ("text/html", "text/plain"):
        shell.display_formatter.formatters[kind].pop(Chat, None)
    shell._nbtools.follower.stop()


def _kind(magic: Magic) -> str:
    return "cell" if magic.name.startswith("%%") else "line"


def _function(shell: Any, magic: Magic) -> Callable[..., Any]:
    """What IPython calls. It leaves `$` and braces on the line alone, and answers a mistake with one line."""

    def run(line: str, *body: str, local_ns: dict[str, Any] | None = None) -> Any:
        __tracebackhide__ = True
        token = in_magic.set(True)
        scope = callers_variables.set(local_ns or {})
        try:
            form, arguments, options = magic.read(line)
            return form.run(shell._nbtools, *body, *arguments, **options)
        except BaseException as error:
            if magic is ASK:
                _unbind_out(shell.user_ns, line, *body)
            if isinstance(error, SettingError | ToolDefinitionError):
                raise UsageError(" ".join(str(error).split("\n"))) from None
            if not isinstance(error, NbtoolsError):
                _start_at_users_code(error, shell.user_global_ns)
            raise
        finally:
            callers_variables.reset(scope)
            in_magic.reset(token)

    run.__doc__ = magic.help
    return needs_local_scope(no_var_expand(run))


def _unbind_out(namespace: dict[str, Any], line: str, prompt: str) -> None:
    """No old reply is left for Run All to go on with, even if the line is wrong. A variable in the prompt stays."""
    named = re.search(r"""--out[\s=]+["']?(\w+)["']?(?!\S)""", line)
    if named and not re.search(r"\{\{\s*" + named[1] + r"\s*\}\}", prompt):
        namespace.pop(named[1], None)


def _start_at_users_code(error: BaseException, namespace: dict[str, Any]) -> None:
    """Our frames would only bury the line of the user's that failed."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is not namespace:
        frames = frames.tb_next
    error.__traceback__ = frames or error.__traceback__


def _complete(magic: Magic, shell: Any, event: Any) -> list[str]:
    before = event.text_until_cursor.removesuffix(event.symbol).split()
    offered = magic.completions(before[1:], shell._nbtools) if before else []
    # An option is offered once its dash is typed, or where nothing else could be meant.
    takes_code = before[:2] == ["%tools", "add"] and not event.symbol
    if takes_code or not (found := [word for word in offered if word.startswith(event.symbol)]):
        raise TryNext
    return found


def _view(chat: Chat) -> Any:
    from .chat_view import ChatView

    return ChatView(chat)


def _print_chat(chat: Chat, printer: Any, cycle: bool) -> None:
    is_alone = len(printer.stack) <= 1  # Within a list, a chat takes one line.
    printer.text(_view(chat).text if is_alone else repr(chat))
