"""The schema and the validator for parameters of plain types, which most tools have.

They are exactly what `pydantic_types` gives, but need only pydantic's core. To import the rest of
pydantic would add a fifth to the time from a process's start to its first answer.
"""

import inspect
import math
import typing
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, NamedTuple

from pydantic_core import CoreSchema, SchemaValidator, core_schema

from shirube.tools.validation import Validator, type_validator

Json = dict[str, Any]

_SCALARS: dict[type, tuple[CoreSchema, str]] = {
    str: (core_schema.str_schema(), "string"),
    int: (core_schema.int_schema(), "integer"),
    float: (core_schema.float_schema(), "number"),
    bool: (core_schema.bool_schema(), "boolean"),
}


class Parameter(NamedTuple):
    hint: Any
    default: Any
    description: str | None


class Shape(NamedTuple):
    """What a model is told of a tool's arguments, and what reads them."""

    schema: Json
    validate: Validator


class _NotPlain(Exception):
    pass


def read_plain(parameters: Mapping[str, Parameter]) -> Shape | None:
    """`None` unless every type is plain: text, a number, a bool, or a list or option of those."""
    fields, properties = {}, {}
    try:
        for name, parameter in parameters.items():
            fields[name], properties[name] = _field(*parameter)
    except _NotPlain:
        return None
    schema: Json = {"additionalProperties": False, "properties": properties}
    if required := [name for name, field in fields.items() if field["required"]]:
        schema["required"] = required
    core = core_schema.typed_dict_schema(fields, extra_behavior="forbid")
    validator = SchemaValidator(core)
    return Shape(schema | {"type": "object"}, type_validator(validator.validate_json, core))


def _field(
    hint: Any, default: Any, description: str | None
) -> tuple[core_schema.TypedDictField, Json]:
    core, schema = _schemas(hint)
    required = default is inspect.Parameter.empty
    if not required:
        if type(default) not in (*_SCALARS, NoneType):
            raise _NotPlain
        if isinstance(default, float) and not math.isfinite(default):
            raise _NotPlain
        core, schema["default"] = core_schema.with_default_schema(core, default=default), default
    if description:
        schema["description"] = description
    return core_schema.typed_dict_field(core, required=required), dict(sorted(schema.items()))


def _schemas(hint: Any) -> tuple[CoreSchema, Json]:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if type(hint) is type and hint in _SCALARS:
        core, name = _SCALARS[hint]
        return core, {"type": name}
    if origin is list and len(members) == 1:
        core, schema = _schemas(members[0])
        return core_schema.list_schema(core), {"items": schema, "type": "array"}
    if origin in (typing.Union, UnionType) and members[1:] == (NoneType,):
        core, schema = _schemas(members[0])
        return core_schema.nullable_schema(core), {"anyOf": [schema, {"type": "null"}]}
    raise _NotPlain
