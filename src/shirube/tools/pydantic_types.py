"""The schema and the validator for any type that pydantic can read. It loads on first use."""

import inspect
import typing
from collections.abc import Iterable, Mapping
from types import GenericAlias, UnionType
from typing import Annotated, Any, cast

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from shirube.errors import ConfigError
from shirube.tools.plain_types import Parameter, Shape
from shirube.tools.validation import type_validator


class _WithoutTitles(GenerateJsonSchema):
    """A field's title only repeats its name, and costs tokens on every call."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    schema = adapter.json_schema(schema_generator=_WithoutTitles)
    if "$ref" in schema:  # A recursive type. Vendors want the object itself at the root.
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    schema.pop("title", None)
    return schema


def read_type(kind: Any) -> Shape:
    adapter = TypeAdapter(kind)
    return Shape(json_schema(adapter), type_validator(adapter.validate_json, adapter.core_schema))


def read_parameters(parameters: Mapping[str, Parameter], name: str) -> Shape:
    """The arguments of the tool `name`, as one object."""
    fields = {key: _field(*parameter) for key, parameter in parameters.items()}
    arguments = cast(Any, TypedDict)("Arguments", fields)
    # An argument that the tool lacks is a slip to mend: dropping `dryrun` would mean a real run.
    arguments.__pydantic_config__ = ConfigDict(extra="forbid")
    try:
        return read_type(arguments)
    except PydanticUserError as error:
        if error.code == "typed-dict-version":
            raise ConfigError(
                f"Tool {name!r} takes a typing.TypedDict, which pydantic cannot read before "
                "Python 3.12. Define it with: from typing_extensions import TypedDict"
            ) from None
        raise ConfigError(
            f"Tool {name!r} has a parameter that a model cannot write as JSON. Pass such objects "
            f"as deps= and read them from a RunContext parameter. ({error.message})"
        ) from None


def _annotations(hint: Any) -> list[str]:
    """The texts in `Annotated[str, "text"]`, also where that is one member of a union."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        texts = (getattr(each, "documentation", each) for each in members[1:])  # As in `Doc`.
        return [*_annotations(members[0]), *(text for text in texts if isinstance(text, str))]
    if origin in (typing.Union, UnionType):
        return [text for member in members for text in _annotations(member)]
    return []


def _field(hint: Any, default: Any, documented: str | None) -> Any:
    texts = [*_annotations(hint), documented]
    if any(texts) and typing.get_origin(hint) is Annotated:
        texts.insert(0, FieldInfo.from_annotation(hint).description)
    description = " ".join(dict.fromkeys(filter(None, texts)))
    if typing.get_origin(hint) is Iterable:  # Pydantic would validate it lazily, and once.
        hint = GenericAlias(list, typing.get_args(hint))
    if description:
        hint = Annotated[hint, Field(description=description)]
    if default is inspect.Parameter.empty:
        return hint
    return Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]
