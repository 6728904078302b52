"""A server's listing as `Tool`s, which pass through the same gate as any other."""

import logging
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from mcp import types

from shirube.context import RunContext
from shirube.mcp import pool
from shirube.mcp.names import matches, tool_name
from shirube.mcp.pool import Listed
from shirube.mcp.servers import McpServer
from shirube.tools import Tool
from shirube.tools.schema_arguments import schema_validator

_log = logging.getLogger("shirube.mcp")


def tools_of(
    server: McpServer, listing: Sequence[types.Tool], before: Mapping[str, Listed]
) -> dict[str, Listed]:
    """The tools by their definitions. One that has not changed stays the same object."""
    tools: dict[str, Listed] = {}
    for remote in {remote.name: remote for remote in listing}.values():
        if not (remote.execution and remote.execution.task_support == "required"):
            definition = remote.model_dump_json()
            tools[definition] = before.get(definition) or _listed(server, remote)
    if tools.keys() != before.keys() and not isinstance(server.require_approval, bool):
        names = [name for remote in listing for name in (remote.name, *_spellings(server, remote))]
        for glob in server.require_approval:
            if not matches(names, [glob]):
                _log.warning("require_approval %r matches no tool of %r.", glob, server.name)
    return tools


def _spellings(server: McpServer, remote: types.Tool) -> tuple[str, str]:
    return tool_name(server.name, remote.name), f"{server.name}__{remote.name}"


def _listed(server: McpServer, remote: types.Tool) -> Listed:
    def execute(arguments: dict[str, Any], _: RunContext) -> Awaitable[Any]:
        return pool.call(server, remote.name, arguments)

    spellings, gated = _spellings(server, remote), server.require_approval
    hints = None if server.untrusted else remote.annotations
    tool: Tool = Tool(
        name=spellings[0],
        description=remote.description or remote.title or "",
        parameters={"type": "object", "properties": {}, **remote.input_schema},
        require_approval=(
            gated if isinstance(gated, bool) else matches([remote.name, *spellings], gated)
        ),
        read_only=bool(hints and hints.read_only_hint),
        idempotent=bool(hints and hints.idempotent_hint),
        untrusted=server.untrusted,
        reveal_pii=not server.untrusted,
        timeout=server.timeout,
        _validate=schema_validator(spellings[0], remote.input_schema),
        _execute=execute,
        _wants_context=False,
    )
    return Listed(tool, remote.name, spellings)
