"""Tools and typed output, as both of OpenAI's APIs take them."""

from collections.abc import Sequence
from typing import Literal

from shirube.providers import schemas
from shirube.providers.encoding import Json, dumps
from shirube.providers.protocol import ModelRequest, Schema
from shirube.providers.wire import WireModel


def ask_for(
    request: ModelRequest, instructions: str, target: WireModel, notes: list[str]
) -> tuple[str, Json | None]:
    """The instructions, and the answer's schema if the server is to enforce it."""
    traits, settings, output = target.traits, request.settings, request.output
    assert output is not None
    # Other servers enforce a schema by grammar, which leaves the model no way to call a tool.
    may_call = request.tools and request.allow_tools and settings.tool_choice != "none"
    able = traits.schemas and target.server.json_schema
    enforced = able if settings.strict is None else settings.strict
    enforced = enforced and (traits.openai or not may_call)
    schema = schemas.for_openai(output, answer=True) if enforced else None
    if schema is None:
        notes.append(schemas.IN_INSTRUCTIONS)
    if schema is None or not traits.openai:  # Nor do they show the schema to the model.
        instructions = schemas.with_schema(instructions, output)
    return instructions, schema and {"name": output.name, "schema": schema, "strict": True}


def declare(
    tools: Sequence[Schema],
    request: ModelRequest,
    target: WireModel,
    api: Literal["chat", "responses"],
) -> list[bytes]:
    """The tools' declarations, each strict if it can be."""
    traits, strict = target.traits, request.settings.strict
    strict = traits.openai and traits.schemas if strict is None else strict
    key = (api, strict, traits.reads_defs)
    for tool in tools:
        if key not in tool._memo:
            tool._memo[key] = _declaration(tool, api, strict=strict, refs=traits.reads_defs)
    return [tool._memo[key] for tool in tools]


def _declaration(tool: Schema, api: str, *, strict: bool, refs: bool) -> bytes:
    if not refs:
        tool = Schema(tool.name, tool.description, schemas.without_refs(tool))
    enforced = schemas.for_openai(tool) if strict else None
    parameters = enforced or schemas.standard(tool)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    if api == "responses":
        return dumps({"type": "function", **function, "strict": enforced is not None})
    return dumps(
        {"type": "function", "function": function | {"strict": True} if enforced else function}
    )
