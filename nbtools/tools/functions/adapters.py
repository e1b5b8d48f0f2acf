"""Has pydantic read a type, including some that it would refuse."""

import math
import re
import sys
import typing
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum
from functools import partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, PydanticJsonSchemaWarning
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypedDict

from ..._util.text import Json
from ..kinds import is_a
from ..schemas.patterns import expression_of, matcher, timed


def adapt(kind: Any, only_known_classes: bool) -> tuple[Json, Callable[[str], Any]]:
    """A type's JSON schema, and a function from JSON text to a value of it.

    Where the type allows arbitrary classes, those of NumPy and pandas are given a JSON form. pydantic leaves any
    other out of a union, unless `only_known_classes` refuses it.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PydanticJsonSchemaWarning)
        # Where arbitrary classes are allowed, pydantic only warns of what is no type at all, and then takes anything.
        warnings.filterwarnings("error", "(?s).* is not a Python type", UserWarning)
        try:
            adapter = _adapter(kind)
        except UserWarning as warning:
            raise TypeError(str(warning)) from None
        core = _rewritten(adapter.core_schema, _from_json)
        full = _JsonSchema().generate(core)
    nodes = _nodes(core)
    if any(node["type"] == "call" and not isinstance(node["function"], type) for node in nodes):
        raise TypeError("a function is not a type")  # pydantic would call it on the model's values, before approval.
    if only_known_classes and any(node["type"] == "is-instance" for node in nodes):
        raise TypeError("a class has no JSON form")
    if any(map(_backtracks, nodes)):
        return full, partial(_in_time, _rebuilt(_rewritten(core, _with_bounded_pattern)).validate_json)
    return full, (adapter if core == adapter.core_schema else _rebuilt(core)).validate_json


class _JsonSchema(GenerateJsonSchema):
    """Keeps two things that pydantic's own drops."""

    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        """Without a compiled pattern's flags, valid text would be refused."""
        pattern = {"pattern": expression_of(schema["pattern"])} if "pattern" in schema else {}
        return super().str_schema(schema) | pattern

    def enum_schema(self, schema: core_schema.EnumSchema) -> Json:
        """Without their names, a model could not choose among numbers."""
        written = super().enum_schema(schema)
        if not all(isinstance(member.value, str) for member in schema["members"]):
            written["enumNames"] = [member.name for member in schema["members"]]
        return written


def _adapter(kind: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(kind)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    # On Python 3.11 pydantic refuses `typing.TypedDict`, only because it cannot see config that one inherits. There
    # is no public switch, and the other way round is to rebuild every dataclass that holds one, after which the
    # function would get instances of our copies. So its private flag is set, just while this one type is read.
    from pydantic._internal import _generate_schema

    with ExitStack() as undo:
        undo.callback(setattr, _generate_schema, "_SUPPORTS_TYPEDDICT", False)
        _generate_schema._SUPPORTS_TYPEDDICT = True
        while True:
            try:
                return TypeAdapter(kind)
            except AttributeError as error:
                heir: Any = error.obj
                if error.name != "__orig_bases__" or not typing.is_typeddict(heir):
                    raise
                heir.__orig_bases__ = (TypedDict,)  # Python 3.11 leaves it off one that inherits.
                undo.callback(delattr, heir, "__orig_bases__")


def _rewritten(node: Any, change: Callable[[Json], Any]) -> Any:
    """A copy of a core schema, with this change made to each of its parts."""
    if type(node) is list or type(node) is tuple:
        return type(node)(_rewritten(item, change) for item in node)
    if type(node) is not dict:
        return node
    if not isinstance(node.get("type"), str):  # It holds parts by name, or is a config.
        return {key: _rewritten(value, change) for key, value in node.items()}
    # The first two hold data. In the third, pydantic has its own JSON form for the class, as for a Path.
    kept = ("default", "metadata", "python_schema")
    return change({key: value if key in kept else _rewritten(value, change) for key, value in node.items()})


def _nodes(core: Any) -> list[Json]:
    found: list[Json] = []
    _rewritten(core, found.append)
    return found


def _backtracks(node: Json) -> bool:
    """Whether pydantic would match a pattern with Python's `re`, which cannot be stopped."""
    engine = node.get("regex_engine") or node.get("config", {}).get("regex_engine")
    return isinstance(node.get("pattern"), re.Pattern) or engine == "python-re"


def _with_bounded_pattern(node: Json) -> Any:
    if node["type"] != "str" or "pattern" not in node:
        return node
    expression = expression_of(node.pop("pattern"))

    def check(text: str) -> str:
        if not matcher(expression)(text):
            raise ValueError(f"it does not match {expression!r}")
        return text

    return core_schema.no_info_after_validator_function(check, node, ref=node.pop("ref", None))


def _rebuilt(core: Any) -> SchemaValidator:
    """Without this flag, which old versions lack, a model's own validator is used in place of our changed copy."""
    try:
        return SchemaValidator(core, _use_prebuilt=False)
    except TypeError:
        return SchemaValidator(core)


def _in_time(validate: Callable[[str], Any], text: str) -> Any:
    with timed():
        return validate(text)


def _from_json(node: Json) -> Any:
    """Mends the parts that pydantic would not fill from JSON, or not with a value that can be read twice."""
    if node["type"] == "generator":  # That is what it makes of an `Iterable`.
        return node | {"type": "list"}
    if node["type"] == "literal" and any(_plain(choice) is not choice for choice in node["expected"]):
        choices = {_plain(choice): choice for choice in node["expected"]}
        sent = core_schema.literal_schema(list(choices))
        converted = core_schema.no_info_after_validator_function(choices.__getitem__, sent)
    elif node["type"] != "is-instance" or not (converted := _scalar(node["cls"])):
        return node
    return converted | {key: node[key] for key in ("metadata", "ref") if key in node}


def _plain(choice: Any) -> Any:
    if isinstance(choice, Enum):
        return choice.value
    return choice.item() if is_a(choice, "numpy", "number", "bool_") else choice


def _scalar(kind: type) -> Any:
    """The conversion from JSON to a class of NumPy or pandas. None for any other class."""
    np, pd = sys.modules.get("numpy"), sys.modules.get("pandas")
    if np:
        kind = {np.integer: np.int64, np.floating: np.float64}.get(kind, kind)  # These two are abstract.
    convert: Callable[[Any], Any] = kind
    sent: Any
    if (pd and kind is pd.Timestamp) or (np and kind is np.datetime64):
        sent = core_schema.union_schema([core_schema.date_schema(strict=True), core_schema.datetime_schema()])
    elif (pd and kind is pd.Timedelta) or (np and kind is np.timedelta64):
        sent = core_schema.timedelta_schema()
    elif np and kind in (np.bool_, np.str_):
        sent = core_schema.bool_schema() if kind is np.bool_ else core_schema.str_schema()
    elif np and issubclass(kind, np.integer):
        sent = core_schema.int_schema()

        def convert(number: Any) -> Any:
            limits = np.iinfo(kind)
            if not limits.min <= number <= limits.max:
                raise ValueError(f"{number} is not between {limits.min} and {limits.max}")
            return kind(number)

    elif np and issubclass(kind, np.floating):
        sent = core_schema.float_schema()

        def convert(number: Any) -> Any:
            with np.errstate(over="ignore"):
                if not math.isfinite(value := kind(number)):
                    raise ValueError(f"{number} is too large for {kind.__name__}")
            return value

    else:
        return None
    return core_schema.no_info_after_validator_function(convert, sent)
