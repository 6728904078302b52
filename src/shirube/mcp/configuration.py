"""`configure` and `close`: the servers and tools of the whole process."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from shirube.errors import ConfigError
from shirube.mcp import pool
from shirube.mcp.catalog import CATALOG, read_tools
from shirube.mcp.config_file import read_config
from shirube.mcp.selection import McpSelection, SelectedTools
from shirube.mcp.servers import McpServer, listed, read_servers
from shirube.runtime.toolsets import INHERITED

_EVERYTHING = SelectedTools(McpSelection())


def configure(
    path: str | os.PathLike[str] | None = None,
    *,
    internal: Iterable[Any] = (),
    external: Iterable[McpServer | Mapping[str, Any]] | str | os.PathLike[str] = (),
) -> None:
    """Set the tools that every agent inherits, unless it has `mcp=False`. Nothing connects yet.

    It applies to agents that are already built too. Each call replaces the last, and servers that
    are no longer named stop once their calls have ended.

    Args:
        path: An `mcp.json`, as Cursor and Claude Desktop write it.
        internal: Your own tools, which `serve` also offers. An agent among them is served, but is
            not inherited.
        external: Servers, or the path of an `mcp.json`.

    Raises:
        ConfigError: Something is wrong with a tool, a server or the file. Nothing has changed.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise ConfigError("configure takes the path of an mcp.json, or internal= and external=.")
    if isinstance(external, str | os.PathLike):
        external = read_config(external)
    in_file = () if path is None else read_config(path)
    servers = read_servers([*in_file, *listed("external", external)])
    tools = read_tools("internal", internal)

    replaced = [server for server in CATALOG.external if server not in servers]
    CATALOG.internal, CATALOG.external = tools, servers
    INHERITED.current = _EVERYTHING if servers or _EVERYTHING.internal() else None
    pool.abandon(replaced)


async def close() -> None:
    """Stop every MCP server of this process, whichever agents use it.

    A call in flight ends with its outcome unknown. A later run starts the servers again.
    """
    await pool.close_all()
