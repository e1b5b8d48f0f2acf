"""Has pydantic read a type, including some that it would refuse."""

import math
import sys
import typing
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, PydanticJsonSchemaWarning
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypedDict

from .._util.text import Json


def adapt(kind: Any, scientific: bool = False) -> tuple[Json, Callable[[str], Any]]:
    """A type's JSON schema, and a function from JSON text to a value of it.

    With `scientific`, the type must allow arbitrary classes, and those of NumPy and pandas are given a JSON form.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PydanticJsonSchemaWarning)
        # Where arbitrary classes are allowed, pydantic only warns of what is no type at all, and then takes anything.
        warnings.filterwarnings("error", "(?s).* is not a Python type", UserWarning)
        try:
            adapter = _adapter(kind)
        except UserWarning as warning:
            raise TypeError(str(warning)) from None
        if not scientific:
            return adapter.json_schema(), adapter.validate_json
        core = _with_scalars(adapter.core_schema)
        return GenerateJsonSchema().generate(core), SchemaValidator(core).validate_json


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


def _with_scalars(node: Any) -> Any:
    """A copy of a core schema, in which each bare instance check is replaced by a conversion from JSON."""
    if type(node) is list or type(node) is tuple:
        return type(node)(map(_with_scalars, node))
    if type(node) is not dict:
        return node
    if node.get("type") == "is-instance":
        return {**_scalar(node["cls"]), "metadata": node.get("metadata", {})}
    # The first two hold data. In the third, pydantic has its own JSON form for the class, as for a Path.
    kept = ("default", "metadata", "python_schema") if isinstance(node.get("type"), str) else ()
    return {key: value if key in kept else _with_scalars(value) for key, value in node.items()}


def _scalar(kind: type) -> Any:
    np, pd = sys.modules.get("numpy"), sys.modules.get("pandas")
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
        raise TypeError(f"{kind.__name__} has no JSON form")
    return core_schema.no_info_after_validator_function(convert, sent)
