"""The magics: every form and option of each, and what it calls."""

from collections.abc import Callable
from typing import Any

from ...providers.presets import EXAMPLE_MODEL, PRESETS
from ...settings import NAMES
from ...tools.tool import RULES
from .model_choice import NO_KEY_HERE
from .syntax import Form, Magic, Option
from .toolbox import Toolbox
from .workspace import Workspace


def _on_toolbox(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda workspace, *arguments, **options: method(workspace.toolbox, *arguments, **options)


def _tool_names(workspace: Workspace) -> list[str]:
    return list(workspace.toolbox.tools)


def _tool_choices(workspace: Workspace) -> list[str]:
    return ["auto", "none", "required", *_tool_names(workspace)]


def _groups(workspace: Workspace) -> tuple[str, ...]:
    from ...usage.summaries import GROUPS  # It imports pandas.

    return GROUPS


_MODELS = ["local", *(f"{name}/" for name in PRESETS)]
_REVIEW = Option("review", "", "Show the result, to edit or withhold, before the model gets it.")
_POLICY = [
    Option("approve", "|".join(RULES), "Ask before each call (the default), never ask, or never run.", RULES),
    Option("parallel", "", "Neighbouring calls may overlap."),
    Option("once", "", "A call with the same arguments never runs twice by itself."),
    _REVIEW,
]
_SERVER = [
    Option("prefix", "TEXT", "Put this before each tool's name."),
    Option("env", "VAR,VAR", "The only environment variables that a command gets."),
    Option("timeout", "SECONDS", "The longest wait for the server."),
]
_OUTPUT = Option("output", "TYPE", "Ask for a typed answer, such as list[str]. It is the Reply's value.")

TOOL = Magic(
    "%%tool",
    "Turn a cell into tools that the model may call.",
    [
        Form(
            "",
            "[name(parameters)]",
            "Run the cell, and add each top-level function whose name has no leading _.",
            _on_toolbox(Toolbox.define),
            _POLICY,
        )
    ],
    notes="With a signature, the cell itself is the tool. It runs only when called, sees the notebook's variables,\n"
    "and returns its last expression. Its assignments are local, unless declared global.\n"
    "The schema comes from the signature and the docstring. Running the cell again replaces its tools.",
)

TOOLS = Magic(
    "%tools",
    "List, add, remove and export tools.",
    [
        Form("", "", "The tools and their policies, as a DataFrame.", _on_toolbox(Toolbox.table)),
        Form("add", "EXPR", "Add a function, a Tool or a list of them.", _on_toolbox(Toolbox.add), _POLICY),
        Form(
            "python",
            "",
            "Add python(code), which runs the model's code in the notebook, each time after you accept it.",
            _on_toolbox(Toolbox.add_python),
            [_REVIEW],
        ),
        Form(
            "mcp",
            "COMMAND_OR_URL",
            "Add an MCP server's tools. {{variable}} may hold the URL, or the command as text or a list of words.",
            _on_toolbox(Toolbox.connect),
            [*_POLICY, *_SERVER],
        ),
        Form("show", "NAME", "The definition, as it is sent.", _on_toolbox(Toolbox.show), choices=_tool_names),
        Form("remove", "NAME", "Take a tool away.", _on_toolbox(Toolbox.remove), choices=_tool_names),
        Form("revoke", "NAME", "Undo Always allow.", _on_toolbox(Toolbox.revoke), choices=_tool_names),
        Form("export", "FILE", "Write the tools as a module that needs no IPython.", _on_toolbox(Toolbox.export)),
    ],
)

MODEL = Magic(
    "%model",
    "Choose the model, keeping the conversation. Bare, it shows the model and the providers.",
    [
        Form(
            "",
            "[NAME]",
            f"local, provider/name (such as {EXAMPLE_MODEL}), or {{{{variable}}}}.",
            Workspace.choose_model,
            [
                Option("base-url", "URL", "Any endpoint in place of a provider's. NAME is then as it knows it."),
                Option("api", "FORMAT", "chat, messages or responses.", ["chat", "messages", "responses"]),
                Option("key-env", "VAR", "The environment variable that holds the key."),
            ],
            _MODELS,
        )
    ],
    notes="A missing key is asked for at a hidden prompt, and so is one that the provider has refused.",
    hint=NO_KEY_HERE,
)

ASK_LINE = Magic(
    "%ask",
    "Ask the model. `reply = %ask TEXT` gives the Reply. For options, see %%ask.",
    [Form("", "[TEXT]", "{{name}} is replaced by a variable.", Workspace.ask_line, verbatim=True)],
)

ASK = Magic(
    "%%ask",
    "Ask the model. The prompt is the rest of the cell.",
    [
        Form(
            "",
            "",
            "The prompt follows those above it on the page, and any below leave the conversation.",
            Workspace.ask_cell,
            [
                Option("out", "VAR", "Put the Reply in this variable."),
                Option("context", "", "Also send the code that has run, the last error, and its variables' types."),
                Option("model", "NAME", "Another model, for this prompt alone.", _MODELS),
                _OUTPUT,
                Option("new", "", "Ask in a fresh conversation, leaving the notebook's as it is."),
                Option("tools", "A,B", "Offer only these tools.", _tool_names),
                Option("tool-choice", "CHOICE", "auto, none, required or a tool's name.", _tool_choices),
                Option("again", "", "With a replay file, decide each call afresh."),
            ],
        )
    ],
    notes="{{name}} is replaced by a variable: text, a table, a figure, or the Path of a picture or a PDF.\n"
    "\\{{ is literal.",
    hint="The prompt goes on the next line.",
)

CHAT = Magic(
    "%chat",
    "See and manage the notebook's conversation.",
    [
        Form("", "", "The Chat behind the magics, shown as it will be sent.", lambda workspace: workspace.chat),
        Form("reset", "", "Start a new conversation. Tools, settings and usage stay.", Workspace.reset),
        Form("undo", "", "Drop the last run, and bring back any that it replaced.", Workspace.undo),
        Form("resume", "", "Carry on a run that stopped, and bind its --out.", Workspace.resume, [_OUTPUT]),
        Form("code", "", "Put the code that the last run ran successfully into a new cell.", Workspace.keep_code),
        Form("compact", "", "Have the earlier steps summarised, and send that from now on.", Workspace.compact),
        Form(
            "set",
            "NAME=VALUE",
            "Change a setting. VALUE is a Python literal, {{variable}}, or plain text.",
            Workspace.set,
            choices=[f"{name}=" for name in NAMES],
            verbatim=True,
        ),
        Form("save", "FILE", "Write the conversation, usage and calls to a JSON file.", Workspace.save),
        Form("load", "FILE", "Replace them with a saved file's.", Workspace.load),
    ],
)

USAGE = Magic(
    "%usage",
    "Tokens and cost.",
    [
        Form(
            "",
            "",
            "A DataFrame with one row for each request.",
            Workspace.usage,
            [
                Option("by", "GROUP", "Sum by run, model, cell, notebook or day, or estimate by tool.", _groups),
                Option("since", "WHEN", "Only since a span ago (12h, 7d), today, or a date.", ["today", "7d", "30d"]),
                Option("all", "", "Every chat in the journal, across restarts."),
                Option("plot", "", "Draw tokens by iteration, with the cost so far."),
            ],
        )
    ],
)

CALLS = Magic(
    "%calls",
    "The tool calls.",
    [
        Form(
            "",
            "",
            "A DataFrame of what was proposed, what was decided and by whom, and the result.",
            lambda workspace: workspace.chat.calls,
        )
    ],
)

MAGICS = [TOOL, TOOLS, MODEL, ASK_LINE, ASK, CHAT, USAGE, CALLS]
