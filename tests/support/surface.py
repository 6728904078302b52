"""Describes all that a program can rely on, one fact to a line.

An addition only ever adds lines, and a break removes or changes one.
"""

import dataclasses
import dis
import enum
import importlib
import inspect
import typing

import typer.main

from shirube._scanning import TextSpan
from shirube.store.approvals import Approvals
from shirube.store.records import RunRecord, SessionInfo, StoredApproval
from shirube.store.runs import Runs
from shirube.store.sessions import Sessions

MODULES = [
    "shirube",
    "shirube.conversations",
    "shirube.decisions",
    "shirube.evals",
    "shirube.graph",
    "shirube.guardrails",
    "shirube.knowledge",
    "shirube.mcp",
    "shirube.middleware",
    "shirube.providers",
    "shirube.routing",
    "shirube.serve",
    "shirube.store",
    "shirube.studio",
    "shirube.temporal",
    "shirube.testing",
]
# Programs are handed these, and never import or make them.
HANDED_OUT = {
    "Store.approvals": Approvals,
    "Store.approvals[]": StoredApproval,
    "Store.runs": Runs,
    "Store.runs[]": RunRecord,
    "Store.sessions": Sessions,
    "Store.sessions[]": SessionInfo,
    "guardrails.find_pii[]": TextSpan,
}


def surface():
    return sorted({*_python(), *_commands(), *_routes()})


def _python():
    for path, cls in HANDED_OUT.items():
        yield from _class(f"shirube.{path}", cls)
    first_names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            first = first_names.setdefault(id(value), path)
            yield from _describe(path, value) if first == path else [f"{path} is {first}"]


def _describe(path, value):
    if inspect.isclass(value):
        yield from _class(path, value)
    elif inspect.isroutine(value):
        yield from _function(path, value)
    else:
        yield path


def _class(path, cls):
    yield f"{path} is a class"
    if typing.is_typeddict(cls):
        yield from (f"{path} has the key {key}" for key in cls.__annotations__)
        return
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in cls)
        return
    ours = [base for base in cls.__mro__ if base.__module__.startswith("shirube")]
    if issubclass(cls, Exception):
        yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[1:-3])
    if any("__init__" in vars(base) for base in ours) and not _made_only_by_us(cls):
        yield from _parameters(path, cls)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    names = {name for base in ours for name in vars(base)} | {field.name for field in fields}
    names |= {name for base in ours for name in _set_by_constructor(base)}
    for name in names & {"__aenter__", "__aiter__", "__call__"}:
        yield f"{path}.{name}"
    for name in (name for name in names if not name.startswith("_")):
        member = inspect.getattr_static(cls, name, None)
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield from _function(f"{path}.{name}", getattr(cls, name))
        elif isinstance(member, str) and name in ("code", "type"):
            yield f"{path}.{name} = '{member}'"
        else:
            yield f"{path}.{name}"


def _set_by_constructor(cls):
    steps = dis.get_instructions(cls.__init__) if inspect.isfunction(cls.__init__) else ()
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def _made_only_by_us(cls):
    """A protocol has no constructor, and one that takes private things is no promise."""
    names = inspect.signature(cls).parameters
    return (
        getattr(cls, "_is_protocol", False)
        or cls in HANDED_OUT.values()
        or cls.__name__ in ("AgentBuilder", "RunHandle", "RunStream", "Tool")
        or any(name.startswith("_") for name in names)
    )


def _function(path, function):
    yield f"{path} is {'async' if inspect.iscoroutinefunction(function) else 'sync'}"
    yield from _parameters(path, function)


def _parameters(path, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield f"{path} needs ({', '.join(p.name for p in named if p.default is p.empty)})"
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield f"{path} takes more keywords"
            for typed in typing.get_args(parameter.annotation):
                yield from (f"{path} takes {key}" for key in getattr(typed, "__annotations__", ()))
            continue
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
        plain = isinstance(parameter.default, str | int | float | None)
        yield f"{path} takes {parameter.name}{f'={parameter.default!r}' if plain else ''}{place}"


def _commands(path="$ shirube", command=None):
    from shirube.cli.app import app

    command = command or typer.main.get_command(app)
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{path} takes argument {position + 1}" for position in range(len(arguments)))
    for option in (each for each in command.params if each not in arguments):
        yield from (f"{path} {flag}" for flag in option.opts + option.secondary_opts)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", subcommand)


def _routes():
    from shirube.serve.openapi import document

    api = document("agent", with_visitors=True)
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            route = f"HTTP {method.upper()} {path}"
            yield from (f"{route} answers {status}" for status in operation["responses"])
            for parameter in operation.get("parameters", ()):
                yield f"{route} takes {parameter['name']} in the {parameter['in']}"
    for name, schema in api["components"]["schemas"].items():
        yield from (f"HTTP {name} has {field}" for field in schema.get("properties", ()))
