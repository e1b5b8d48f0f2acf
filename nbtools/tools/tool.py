"""A function, its schema and its policy."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, TypedDict, Unpack, overload

from .._util.text import Json, digest
from ..calls import ToolCall
from ..errors import SettingError, ToolDefinitionError
from .functions import langchain, reloads
from .functions.binding import Bound, fitted
from .functions.parameters import parameters_of, read_function
from .functions.sources import Version, reread, source_of
from .kinds import is_a
from .names import VALID_NAME
from .schemas.portable import portable
from .schemas.schema import Schema

Rule = Literal["ask", "auto", "deny"]
Policy = Rule | Callable[[ToolCall], Rule]
RULES = ("ask", "auto", "deny")
_RELOADED = ("_own_description", "approve", "parallel", "once", "review")  # A reload sets those not changed since.


class Options(TypedDict, total=False):
    """What `tool` takes besides the function. `Tool` explains each."""

    name: str
    description: str
    approve: Policy
    parallel: bool
    once: bool | Callable[[ToolCall], object]
    review: bool


@dataclass(frozen=True)
class _Reading:
    """What a tool knows of one version of its function."""

    version: Version
    description: str
    schema: Schema
    source: str
    by_position: list[inspect.Parameter]

    @cached_property
    def parameters(self) -> Json:
        return portable(self.schema.full)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.source)


class Tool:
    """A function that a model may call. It can still be called as before.

    Options:
        name, description: In place of the function's own name and docstring.
        approve: "ask", "auto", "deny", or a function from the call to one of these.
        parallel: Neighbouring calls may overlap, on other threads or on the chat's `executor`.
        once: A call with the same arguments never runs twice by itself. Or a function from the call to a key.
        review: A person sees the result before the model does.
    """

    name: str
    approve: Policy = "ask"
    parallel = False
    once: bool | Callable[[ToolCall], object] = False
    review = False
    runs_code = False  # its argument is code, so no policy, grant or NBTOOLS_UNATTENDED may approve a call
    secrets: Sequence[str] = ()  # keys that it was given, to be hidden wherever they turn up
    instructions = ""  # for the system prompt, from the MCP server that it belongs to
    _is_by_hand = False  # Its schema came from `from_schema`, and must be fitted to the function.

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        schema: Schema | None = None,
        source: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not callable(function):
            problem = f"A tool must be a function, not {type(function).__name__}."
            if isinstance(function, Mapping):
                problem += " For a definition, use Tool.from_schema(definition, function)."
            elif hasattr(function, "name") and hasattr(function, "description"):
                problem += " Pass the function that it wraps, or use Tool.from_schema(definition, function)."
            raise ToolDefinitionError(problem)
        inner = function.func if isinstance(function, partial) else function
        self.function = self.__wrapped__ = function
        self.__doc__ = inner.__doc__
        # %autoreload updates a method only while its first class lives.
        self._first_class = type(getattr(inner, "__self__", None))
        self.name = self.__name__ = options.get("name", getattr(inner, "__name__", type(inner).__name__))
        self._own_schema = schema
        self._own_description: str | None = None
        self._definition: Json = {}
        self._inherited: Json = {}
        self._reading = self._read(source_of(function) if source is None else source)
        self._set(options)
        self._inherited = {name: getattr(self, name) for name in _RELOADED}

    def _read(self, source: str, annotations: Json | None = None, description: str = "") -> _Reading:
        function = self.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ToolDefinitionError(f"{self.name} cannot be a tool: it yields. Return a list.")
        schema = self._own_schema
        if schema is None:
            try:
                description, parameters = read_function(function, annotations)
                from .functions.signature import of_parameters  # pydantic is slow to import

                schema = of_parameters(parameters)
            except ToolDefinitionError as error:
                raise ToolDefinitionError(f"{self.name} cannot be a tool: {error}.") from None
        elif self._is_by_hand:
            schema = fitted(schema, function, self.name)
        by_position = [p for p in parameters_of(function) if p.kind is p.POSITIONAL_ONLY]
        return _Reading(Version(function), description, schema, source, by_position)

    @property
    def _current(self) -> _Reading:
        """The function is read again once %autoreload has given it new code."""
        if not self._reading.version.is_current:
            self._reading = self._read(*reread(self.function), self._reading.description)
        return self._reading

    def _follow(self, newer: Tool) -> None:
        """Become the tool that its reloaded module has made, but for what was changed here since it was made."""
        self.function = self.__wrapped__ = newer.function
        self.__doc__ = newer.__doc__
        kept = [name for name, value in self._inherited.items() if getattr(self, name) == value]
        self._inherited = {name: getattr(newer, name) for name in kept}
        vars(self).update(self._inherited)
        self._reading = replace(newer._reading, schema=self._own_schema or newer.schema)

    @classmethod
    def from_schema(cls, definition: Json, function: Callable[..., Any], **options: Unpack[Options]) -> Tool:
        """A tool from an OpenAI- or Anthropic-style definition. `function` gets the arguments by name."""
        inner = definition.get("function", definition) if isinstance(definition, Mapping) else None
        if not isinstance(inner, Mapping) or "name" not in inner:
            raise ToolDefinitionError('A definition is a dict with "name", and "parameters" or "input_schema".')
        try:
            given = inner.get("parameters") or inner.get("input_schema") or inner.get("inputSchema")
            schema = Schema.written_by_hand(given or {"properties": {}, "additionalProperties": False})
        except ToolDefinitionError as error:
            raise ToolDefinitionError(f"{inner['name']} cannot be a tool: {error}.") from None
        named: Options = {"name": inner["name"], "description": inner.get("description") or ""}
        made = cls(function, schema=schema, **(named | options))
        made._is_by_hand = True
        made._reading = made._read(made.source)
        return made

    def _set(self, options: Options) -> None:
        """What is set after the tool was made outlasts a reload."""
        if unknown := options.keys() - Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise ToolDefinitionError(f"{min(unknown)!r} is not an option of a tool. They are: {known}.")
        if not isinstance(options.get("description", ""), str):
            raise ToolDefinitionError(f"The description of {self.name} must be text.")
        given = {"_own_description" if name == "description" else name: value for name, value in options.items()}
        vars(self).update(given)
        self._inherited = {name: value for name, value in self._inherited.items() if name not in given}
        if not isinstance(self.name, str) or not VALID_NAME.fullmatch(self.name):
            raise ToolDefinitionError(
                f"Providers refuse the tool name {self.name!r}. Use up to 64 Latin letters, digits, _ and -, "
                "starting with a letter: rename the function, or pass name=."
            )
        if self.approve not in RULES and not callable(self.approve):
            raise ToolDefinitionError(f'approve must be "ask", "auto", "deny" or a function, not {self.approve!r}.')

    def with_options(self, **options: Unpack[Options]) -> Tool:
        """A copy of this tool, with these options changed."""
        changed = copy(self)
        changed._set(options)
        reloads.note_copy(self, changed)
        return changed

    @property
    def description(self) -> str:
        return self._current.description if self._own_description is None else self._own_description

    @description.setter
    def description(self, text: str) -> None:
        self._set({"description": text})

    @property
    def schema(self) -> Schema:
        """The full schema, by which calls are checked."""
        return self._current.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self._reading = replace(self._current, schema=schema)
        self._own_schema = schema

    @property
    def definition(self) -> Json:
        """The name, description and parameters, as they are sent. It is the same object until they change."""
        latest = {"name": self.name, "description": self.description, "parameters": self._current.parameters}
        if any(value is not self._definition.get(name) for name, value in latest.items()):
            self._definition = latest
        return self._definition

    @property
    def source(self) -> str:
        """The code that a card shows."""
        return self._current.source

    @source.setter
    def source(self, text: str) -> None:
        self._reading = replace(self._current, source=text)

    @property
    def fingerprint(self) -> str:
        """Changes when the source does."""
        return self._current.fingerprint

    def rule(self, call: ToolCall) -> Rule:
        rule = self.approve(call) if callable(self.approve) else self.approve
        if rule not in RULES:
            raise SettingError(f'The policy of {self.name} gave {rule!r}, not "ask", "auto" or "deny".')
        return rule

    def bind(self, values: Json) -> Callable[[], Any]:
        """The function with checked values filled in."""
        named = dict(values)
        first = [named.pop(parameter.name, parameter.default) for parameter in self._current.by_position]
        return Bound(self.function, first, named)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        if instance is None:
            return self
        raise ToolDefinitionError(f"@tool cannot go on a method. Use tool(instance.{self.name}) instead.")

    def __repr__(self) -> str:
        policy = self.approve if isinstance(self.approve, str) else "policy function"
        flags = [name for name in ("parallel", "once", "review") if getattr(self, name)]
        names = ", ".join(self.definition["parameters"]["properties"])
        return f"<Tool {self.name}({names}): {', '.join([policy, *flags])}>"


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a function a `Tool`, as `@tool`, `@tool(approve="auto")` or `tool(function, ...)`."""
    if function is None:
        return partial(tool, **options)
    if isinstance(function, Tool):
        return function.with_options(**options) if options else function
    if langchain.is_tool(function):
        adopted = Tool.from_schema(langchain.definition(function), langchain.runner(function), **options)
        adopted.source = langchain.source(function)
        return adopted
    made = Tool(function, **options)
    for earlier in reloads.earlier_versions(made, function):
        earlier._follow(made)
    return made


def flatten(tools: Any) -> list[Tool]:
    """A function, a `Tool`, or any nesting of lists of them (such as an MCP server's)."""
    # Other frameworks' tools are often pydantic models, which iterate over their fields.
    is_single = callable(tools) or isinstance(tools, str | Mapping) or is_a(tools, "pydantic.main", "BaseModel")
    if isinstance(tools, Iterable) and not is_single:
        return [inner for item in tools for inner in flatten(item)]
    return [tool(tools)]
