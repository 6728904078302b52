"""Declares tools in a form that a vendor accepts, and reads their calls back as the originals."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shirube.messages import ToolCall
from shirube.providers import history, schemas
from shirube.providers.encoding import Json, dumps, loads
from shirube.providers.protocol import Schema
from shirube.providers.schema_structure import nodes_in

_CLAUDES_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_GROUP = "more_tools__"


def with_legal_keys(tool: Schema) -> Schema:
    """The tool, with an alias for each parameter whose name Claude refuses, such as `$filter`."""
    if "aliased" not in tool._memo:
        tool._memo["aliased"] = _aliased(tool)
    return tool._memo["aliased"] or tool


def _aliased(tool: Schema) -> Schema | None:
    root: Json = loads(dumps(schemas.standard(tool)))
    objects = [node for node in nodes_in(root) if node.get("properties")]
    taken = dict.fromkeys(name for node in objects for name in node["properties"])
    aliases: dict[str, str] = {}
    for name in [name for name in taken if not _CLAUDES_KEY.fullmatch(name)]:
        alias = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:64]
        if alias in taken or not alias.strip("_"):
            alias = f"{alias[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        aliases[name], taken[alias] = alias, None
    if not aliases:
        return None
    for node in objects:
        for name, field in node["properties"].items():
            if name in aliases and isinstance(field, dict):
                field["description"] = f"{field.get('description', '')} ({name})".strip()
        node["properties"] = {aliases.get(k, k): field for k, field in node["properties"].items()}
    for node in nodes_in(root):
        if "required" in node:
            node["required"] = [aliases.get(name, name) for name in node["required"]]
    tool._memo["original keys"] = {alias: name for name, alias in aliases.items()}
    return Schema(tool.name, tool.description, root)


def grouped(tools: Sequence[Schema], most: int, first: str | None) -> Sequence[Schema]:
    """At most `most` tools, the last of which calls any that did not fit. `first` always fits."""
    if first:
        tools = sorted(tools, key=lambda tool: tool.name != first)
    rest = tools[most - 1 :]
    members, group = rest[0]._memo.get("group", ((), None))
    if members != rest:
        group = _group(rest)
        rest[0]._memo["group"] = rest, group
    return [*tools[: most - 1], group]


def _group(tools: Sequence[Schema]) -> Schema:
    parameters = {
        tool.name: {
            "type": "object",
            "description": f"{tool.description}\nArguments: {dumps(tool.parameters).decode()}",
        }
        for tool in tools
    }
    about = "Calls one more tool. Give only the property named for that tool, with its arguments."
    return Schema(_GROUP, about, {"type": "object", "properties": parameters})


def ungrouped(calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """The calls, with each call to the group as calls to the tools that it names."""
    found: list[ToolCall] = []
    for call in calls:
        if call.name != _GROUP:
            found.append(call)
            continue
        named = history.parsed(call.arguments)
        found += [
            ToolCall(f"{call.id}_{index}" if index else call.id, name, dumps(arguments).decode())
            for index, (name, arguments) in enumerate((named or {}).items())
            if arguments is not None
        ] or [call]
    return tuple(found)


def with_original_keys(
    calls: tuple[ToolCall, ...], tools: Sequence[Schema]
) -> tuple[ToolCall, ...]:
    """The calls, with the parameters' own names for their aliases."""
    if not calls:
        return calls
    originals = {tool.name: keys for tool in tools if (keys := tool._memo.get("original keys"))}
    return tuple(
        replace(call, arguments=dumps(_renamed(arguments, originals[call.name])).decode())
        if call.name in originals and (arguments := history.parsed(call.arguments))
        else call
        for call in calls
    )


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(each, names) for key, each in value.items()}
    return [_renamed(each, names) for each in value] if isinstance(value, list) else value
