"""`Tool`, and the ways to make one."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from shirube._concurrency import off_loop, settle
from shirube._options import check_number, refuse_unknown
from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.tools.schemas import object_schema
from shirube.tools.signature import read_signature

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
InputT = TypeVar("InputT")

# What all the vendors accept.
LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")

_CONFLICTS = {
    ("public", "untrusted"): "what strangers can write is not your own content",
    ("external", "public"): "its result is only the user's claim, and is checked as a prompt is",
    ("external", "confirm"): "the user already decides whether to answer an external call",
    ("external", "require_approval"): "it runs on the user's side, where staff cannot hold it",
    ("external", "timeout"): "no run waits for an external call",
}


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool`. `Tool` describes each."""

    name: str
    description: str
    require_approval: bool | Callable[..., bool | Awaitable[bool]]
    idempotent: bool
    read_only: bool
    untrusted: bool
    reveal_pii: bool
    timeout: float | None
    max_result_chars: int
    enabled: bool | Callable[[RunContext], bool | Awaitable[bool]]
    sequential: bool
    public: bool
    confirm: bool
    external: bool


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Tool(Generic[P, R]):
    """Something that a model can call. Make one with `tool`; calling it calls your function.

    Attributes:
        name: What the model calls it.
        description: What the model is told about it.
        parameters: The JSON Schema of its arguments.
        require_approval: Whether a person must allow each call, or a function that says so, given
            as keywords those of the validated arguments that it names.
        idempotent: Running it twice does no harm, so it may be repeated after a crash.
        read_only: It changes nothing, so it needs no approval after a crash or an untrusted result.
        untrusted: Strangers can write its results. They are fenced as data, and from then on tools
            that are not `read_only` need approval.
        reveal_pii: Whether it gets real values for placeholders. True unless it is `untrusted`.
        timeout: Seconds after which a call is given up, with its outcome unknown.
        max_result_chars: Longer results are cut, with a marker.
        enabled: Whether the model is offered it, or a function of the `RunContext` that says so.
        sequential: It runs alone, in its place among the calls of a reply.
        public: Its results are your own content, for this user to read, so they are not masked.
        confirm: The user who asked must confirm each call, with `agent.confirm`.
        external: It runs elsewhere, as in the browser, and `agent.resolve` gives its result. Its
            function only describes it, and is never run.
    """

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(repr=False)
    require_approval: bool | Callable[..., bool | Awaitable[bool]] = False
    idempotent: bool = False
    read_only: bool = False
    untrusted: bool = False
    reveal_pii: bool = True
    timeout: float | None = None
    max_result_chars: int = 40_000
    enabled: bool | Callable[[RunContext], bool | Awaitable[bool]] = True
    sequential: bool = False
    public: bool = False
    confirm: bool = False
    external: bool = False
    # JSON text to arguments, or ValueError. `dict()` of the arguments gives them as keywords.
    _validate: Callable[[str], Any] = field(repr=False)
    _execute: Callable[[Any, RunContext], Awaitable[Any]] = field(repr=False)
    # Set if the tool's code is sync, and so needs a thread.
    _blocking: Callable[[Any, RunContext], Any] | None = field(default=None, repr=False)
    _function: Callable[P, R] | None = field(default=None, repr=False)
    _wants_context: bool = field(default=True, repr=False)
    # The spec of the agent that the tool consults, if `as_tool` made it.
    _agent: Any = field(default=None, repr=False)
    # An option or middleware of Shirube's added it, and relies on its being offered.
    _built_in: bool = field(default=False, repr=False)
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not LEGAL_NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot be a tool's name. Use tool(name=...) with up to 64 ASCII "
                "letters, digits, '_' and '-', starting with a letter or '_'."
            )
        if not (isinstance(self.require_approval, bool) or callable(self.require_approval)):
            raise ConfigError(f"require_approval of {self.name!r} must be a bool or a function.")
        if not (isinstance(self.enabled, bool) or callable(self.enabled)):
            raise ConfigError(f"enabled of {self.name!r} must be a bool or a function.")
        if self.timeout is not None:
            check_number(f"timeout of {self.name!r}", self.timeout, above=True)
        check_number("max_result_chars", self.max_result_chars, least=1, whole=True)
        self._check_flags()

    def _check_flags(self) -> None:
        for flag in ("public", "confirm", "external"):
            if not isinstance(getattr(self, flag), bool):
                raise ConfigError(f"{flag} of {self.name!r} must be True or False.")
        for (one, other), reason in _CONFLICTS.items():
            if getattr(self, one) and getattr(self, other):
                raise ConfigError(f"Tool {self.name!r} cannot have {one} and {other}: {reason}.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._function is None:
            raise TypeError(f"Tool {self.name!r} has no function to call. Give it to an agent.")
        return self._function(*args, **kwargs)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(
    *,
    parameters: type[InputT],
    execute: Callable[[InputT, RunContext], Any],
    **options: Unpack[ToolOptions],
) -> Tool: ...
@overload
def tool(
    *,
    parameters: Mapping[str, Any],
    execute: Callable[[dict[str, Any], RunContext], Any] | None = None,
    **options: Unpack[ToolOptions],
) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Any = None, /, *, parameters: Any = None, execute: Any = None, **options: Any
) -> Any:
    """Make a tool from a function, or from `parameters` and `execute(input, ctx)`.

    Use it as `@tool` or `@tool(read_only=True)`. The function's docstring describes the tool and
    its parameters, and a parameter of type `RunContext` gets the context. `Tool` lists the options.

    `parameters` is a pydantic model, and `input` an instance of it; or it is a JSON Schema, and
    `input` the validated dict, with no defaults added. An `external` tool needs no `execute`.
    """
    refuse_unknown("tool", options, ToolOptions.__annotations__)
    if "untrusted" in options:
        options.setdefault("reveal_pii", not options["untrusted"])
    if parameters is not None or execute is not None:
        return _from_parameters(parameters, execute, options)
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, Tool):
        kept = {item.name: getattr(function, item.name) for item in fields(Tool) if item.init}
        return Tool(**kept | options)
    return _from_function(function, options)


def as_tool(value: Any) -> Tool:
    """An entry of `tools=`. A plain function is read once, however many agents use it."""
    if isinstance(value, Tool):
        return value
    if not inspect.isfunction(value):
        return _from_function(value, {})
    known: Tool | None = value.__dict__.get("_shirube_tool")
    if known is None or known._function is not value:  # `functools.wraps` copies the attribute.
        known = value.__dict__["_shirube_tool"] = _from_function(value, {})
    return known


def built_in(function: Callable[..., Any], name: str, **flags: bool) -> Tool:
    """A search that Shirube's own middleware offers. It gets placeholders, as its index has."""
    fixed = {"name": name, "read_only": True, "reveal_pii": False, "_built_in": True}
    return _from_function(function, fixed | flags)


def _from_function(function: Any, options: dict[str, Any]) -> Tool:
    if not callable(function) or isinstance(function, type):
        raise ConfigError(
            f"{function!r} is not a tool. Give a function, @tool(...), agent.as_tool(), "
            "or tool(name=, parameters=Model, execute=). An McpServer goes in mcp=."
        )
    named = function.func if isinstance(function, functools.partial) else function
    name = options.get("name") or getattr(named, "__name__", type(named).__name__)
    signature = read_signature(function, name)

    def execute(arguments: dict[str, Any], context: RunContext) -> Any:
        if signature.context_name:
            arguments = {**arguments, signature.context_name: context}
        return function(**arguments)

    return Tool(
        **{"description": signature.description, **options, "name": name},
        parameters=signature.schema,
        _validate=signature.validate,
        **_ways_to_run(execute, function),
        _function=function,
        _wants_context=signature.context_name is not None,
    )


def _from_parameters(parameters: Any, execute: Any, options: dict[str, Any]) -> Tool:
    is_schema = isinstance(parameters, Mapping)
    can_run = callable(execute) or (execute is None and options.get("external"))
    if (
        not (is_schema or hasattr(parameters, "model_fields"))
        or not can_run
        or "name" not in options
    ):
        raise ConfigError(
            "This form of tool() needs name=, parameters= (a pydantic model or a JSON Schema) "
            "and execute= (a function of the input and the context)."
        )
    if is_schema:
        from shirube.tools.schema_arguments import schema_validator

        schema = object_schema(options["name"], parameters)
        validate = schema_validator(options["name"], schema)
        description = schema.get("description", "")
    else:
        from shirube.tools.pydantic_types import read_type

        schema, validate = read_type(parameters)
        description = schema.pop("description", "")
    return Tool(
        **{"description": description, **options},
        parameters=schema,
        _validate=validate,
        **_ways_to_run(execute, execute),
        _function=execute,
    )


def _is_async(function: Any) -> bool:
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


def _ways_to_run(execute: Callable[[Any, RunContext], Any], function: Any) -> dict[str, Any]:
    """`execute` calls the user's `function`."""
    if inspect.iscoroutinefunction(function):
        return {"_execute": execute}
    if _is_async(function):
        return {"_execute": lambda arguments, context: settle(execute(arguments, context))}
    return {"_execute": functools.partial(off_loop, execute), "_blocking": execute}
