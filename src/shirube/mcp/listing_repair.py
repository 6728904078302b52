"""Mends a server's list of tools, all of which the `mcp` client would refuse for one odd entry."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from pydantic import ValidationError

_log = logging.getLogger("shirube.mcp")


async def repair_listing(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> Any:
    """Middleware for the `mcp` client."""
    result = await send(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    return {**result, "tools": [*filter(None, map(_repaired, result["tools"]))]}


def _repaired(entry: Any) -> dict[str, Any] | None:
    if isinstance(entry, dict):
        entry = {key: value for key, value in entry.items() if value is not None}
        entry.pop("outputSchema", None)  # Results are not checked against it.
        schema = entry.get("inputSchema") or {}
        if isinstance(schema, dict):
            stated = {key: value for key, value in schema.items() if value is not None}
            repaired = {**entry, "inputSchema": {"type": "object", **stated}}
            if _is_valid(repaired):
                return repaired
    name = entry.get("name") if isinstance(entry, dict) else None
    _log.warning("An MCP server's tool %r is left out: its definition is not valid.", name)
    return None


def _is_valid(entry: dict[str, Any]) -> bool:
    try:
        schema = types.Tool.model_validate(entry).input_schema
    except ValidationError:
        return False
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        schema["type"] == "object"
        and isinstance(properties, dict)
        and all(isinstance(each, dict | bool) for each in properties.values())
        and isinstance(required, list)
        and all(isinstance(each, str) for each in required)
    )
