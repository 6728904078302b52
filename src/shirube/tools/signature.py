"""Reads a Python function as a tool: its description, its schema, and how to call it."""

import functools
import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple

from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.tools.docstrings import read_docstring
from shirube.tools.plain_types import Parameter, read_plain

Arguments = dict[str, Any]


class Signature(NamedTuple):
    """A function's parameters, split into the model's and the one that takes the context."""

    description: str
    schema: dict[str, Any]
    validate: Callable[[str], Arguments]
    context_name: str | None


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    source, docstring = _source(function)
    parameters = inspect.signature(function).parameters
    description, documented = read_docstring(docstring, parameters)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fields, context_name = {}, None
    for parameter in parameters.values():
        if parameter.name in bound:
            continue
        hint = _hint(parameter, source, name)
        if _is_context(hint):
            context_name = parameter.name
        else:
            fields[parameter.name] = Parameter(
                hint, parameter.default, documented.get(parameter.name)
            )

    if (shape := read_plain(fields)) is None:
        from shirube.tools.pydantic_types import read_parameters

        shape = read_parameters(fields, name)
    return Signature(description, *shape, context_name)


def _source(function: Any) -> tuple[Any, str]:
    """The function that holds the globals, and the docstring: for an object, its class's too."""
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.isroutine(function) or hasattr(function, "__wrapped__"):
        source = inspect.unwrap(function)
        return source, inspect.getdoc(source) or ""
    kind = type(function)
    # A dataclass with no docstring is given its constructor's signature as one.
    of_class = "" if (kind.__doc__ or "").startswith(f"{kind.__name__}(") else kind.__doc__
    texts = filter(None, (of_class, function.__call__.__doc__))
    return inspect.unwrap(function.__call__), "\n\n".join(map(inspect.cleandoc, texts))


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
