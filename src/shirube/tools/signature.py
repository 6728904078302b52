"""Reads a Python function as a tool: its description, its schema, and how to call it."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterable
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, cast

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.tools.schemas import json_schema
from shirube.tools.validation import type_validator

Arguments = dict[str, Any]


class Signature(NamedTuple):
    """A function's parameters, split into the model's and the one that takes the context."""

    description: str
    schema: dict[str, Any]
    validate: Callable[[str], Arguments]
    context_name: str | None


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    source = _source(function)
    description, documented = _read_docstring(inspect.getdoc(source) or "")
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fields, context_name = {}, None
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in bound:
            continue
        hint = _hint(parameter, source, name)
        if _is_context(hint):
            context_name = parameter.name
        else:
            fields[parameter.name] = _field(hint, parameter, documented.get(parameter.name))

    shape = cast(Any, TypedDict)("Arguments", fields)
    # An argument that the tool lacks is a slip to mend: dropping `dryrun` would mean a real run.
    shape.__pydantic_config__ = ConfigDict(extra="forbid")
    try:
        adapter = TypeAdapter(shape)
        return Signature(description, json_schema(adapter), type_validator(adapter), context_name)
    except PydanticUserError as error:
        raise ConfigError(
            f"Tool {name!r} has a parameter that a model cannot write as JSON. Pass such objects "
            f"as deps= and read them from a RunContext parameter. ({error.message})"
        ) from None


def _source(function: Any) -> Any:
    """The function that holds the docstring and the globals."""
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function if inspect.isroutine(function) else function.__call__)


def _read_docstring(docstring: str) -> tuple[str, dict[str, str | None]]:
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    parsed = docstring_parser.parse(docstring)
    described = {parameter.arg_name: parameter.description for parameter in parsed.params}
    return (parsed.description or "").strip(), described


def _hint(parameter: inspect.Parameter, source: Any, name: str) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise ConfigError(
            f"Tool {name!r} has the {parameter.kind.description} parameter {parameter.name!r}. "
            "A model passes arguments by name, so give each an ordinary named parameter."
        )
    if parameter.annotation is parameter.empty:
        if parameter.name == "self":
            raise ConfigError(f"{name!r} is a method. Give the agent tool(instance.{name}).")
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        scope = getattr(source, "__globals__", {})
        return typing.get_type_hints(holder, scope, include_extras=True)["hint"]
    except NameError as error:
        if str(parameter.annotation).partition("[")[0].endswith("RunContext"):
            return RunContext  # It, or its deps type, was imported for the type checker alone.
        raise ConfigError(
            f"The type of {parameter.name!r} in tool {name!r} cannot be found: {error}. "
            "Define or import it at the top level of the tool's module."
        ) from None


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (typing.Union, UnionType, Annotated):
        return any(map(_is_context, typing.get_args(hint)))
    return (origin or hint) is RunContext


def _field(hint: Any, parameter: inspect.Parameter, description: str | None) -> Any:
    if typing.get_origin(hint) is Iterable:  # Pydantic would validate it lazily, and once.
        hint = GenericAlias(list, typing.get_args(hint))
    if description:
        hint = Annotated[hint, Field(description=description)]
    if parameter.default is parameter.empty:
        return hint
    default = parameter.default
    return Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]
