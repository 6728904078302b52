"""The process's connections, one for each distinct server, and the way to them from any thread.

Connections live on the daemon loop, and only that loop changes them.
"""

import asyncio
import atexit
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from shirube._concurrency import in_background, off_loop, start_in_background
from shirube._options import import_extra
from shirube.mcp.servers import McpServer
from shirube.tools import Tool

if TYPE_CHECKING:
    from shirube.mcp.connection import Connection

_MOST_SPARE = 8  # Connections that no agent holds, kept for agents that are built per request.
_LONGEST_EXIT = 10


class Listed(NamedTuple):
    """A server's tool, its name there, and the `server__tool` names by which a glob may know it."""

    tool: Tool
    own_name: str
    spellings: tuple[str, ...]


Listing: TypeAlias = Sequence[Listed]

_connections: "dict[McpServer, Connection]" = {}
_parents: "list[Connection]" = []


def listing_at_hand(server: McpServer, holder: object) -> Listing | None:
    """The listing, if it can be had without waiting or crossing to another thread."""
    connection = _connections.get(server)
    return connection.fresh_listing() if connection and holder in connection.holders else None


async def listing(server: McpServer, holder: object) -> Listing:
    """Connect if need be, and keep the server running for `holder`."""

    async def hold_and_list() -> Listing:
        connection = _connection_to(server)
        connection.hold(holder)
        return await connection.listing()

    if "shirube.mcp.connection" not in sys.modules:  # It takes a second, so no loop waits for it.
        await off_loop(import_extra, "shirube.mcp.connection", "mcp")
    return await in_background(hold_and_list())


async def call(server: McpServer, tool: str, arguments: dict[str, Any]) -> Any:
    async def send() -> Any:
        return await _connection_to(server).call(tool, arguments)

    return await in_background(send())


async def release(holder: object) -> None:
    """Stop the servers that `holder` has used, unless another agent holds them."""

    async def release_all() -> None:
        await asyncio.gather(*(each.release(holder) for each in _connections.values()))

    if _connections:
        await asyncio.shield(in_background(release_all()))


def abandon(servers: Sequence[McpServer]) -> None:
    """Stop `servers` once their calls have ended, without waiting for that."""

    async def abandon_all() -> None:
        for connection in filter(None, map(_connections.get, servers)):
            connection.abandon()

    if _connections:
        start_in_background(abandon_all())


async def close_all() -> None:
    if _connections:
        await asyncio.shield(in_background(_close(list(_connections.values()))))


async def _close(connections: "list[Connection]") -> None:
    await asyncio.gather(*(connection.close() for connection in connections))


def _connection_to(server: McpServer) -> "Connection":
    from shirube.mcp.connection import Connection

    if server not in _connections:
        spare = [connection for connection in _connections.values() if connection.spare]
        for connection in sorted(spare, key=lambda each: each.last_used)[:-_MOST_SPARE]:
            connection.abandon()
        _connections[server] = Connection(server, _forget)
    return _connections[server]


def _forget(connection: "Connection") -> None:
    if _connections.get(connection.server) is connection:
        del _connections[connection.server]


@atexit.register
def _close_at_exit() -> None:
    # An HTTP session is left to expire: an exiting interpreter can no longer look up a host.
    if children := [each for each in list(_connections.values()) if each.server.command]:
        with suppress(TimeoutError):
            start_in_background(_close(children)).result(_LONGEST_EXIT)


def _leave_to_parent() -> None:
    _parents.extend(_connections.values())  # Collecting them would kill the parent's servers.
    _connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
