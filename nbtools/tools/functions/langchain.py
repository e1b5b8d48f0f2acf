"""What it takes to make a `Tool` of a LangChain tool."""

from collections.abc import Callable
from copy import deepcopy
from importlib import import_module
from typing import Any

from ..._util.text import Json
from ..kinds import is_a
from ..names import accepted_name
from .defaults import drop_private_defaults
from .sources import source_of


def is_tool(value: object) -> bool:
    return is_a(value, "langchain_core.tools.base", "BaseTool")


def definition(theirs: Any) -> Json:
    convert = import_module("langchain_core.utils.function_calling").convert_to_openai_tool
    given: Json = convert(theirs)["function"]
    # LangChain would drop an unknown argument that the card had shown.
    parameters = {"additionalProperties": False} | deepcopy(given.get("parameters", {}))
    drop_private_defaults(parameters)
    return given | {"name": accepted_name(given["name"]), "parameters": parameters}


def runner(theirs: Any) -> Callable[..., Any]:
    """A function that takes the arguments by name. It is async if the tool can only be awaited."""

    def run(**arguments: Any) -> Any:
        return theirs.run(arguments)

    async def run_async(**arguments: Any) -> Any:
        return await theirs.arun(arguments)

    return run_async if getattr(theirs, "coroutine", None) and not getattr(theirs, "func", None) else run


def source(theirs: Any) -> str:
    return source_of(getattr(theirs, "func", None) or getattr(theirs, "coroutine", None) or type(theirs))
