"""Which of the MCP tools an agent has."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shirube._options import option_group
from shirube.errors import ConfigError, McpError
from shirube.mcp import pool
from shirube.mcp.catalog import CATALOG, agent_behind
from shirube.mcp.names import could_match, matches
from shirube.mcp.servers import McpServer, globs, listed, read_servers
from shirube.runtime.spec import RemoteTools
from shirube.tools import Tool

_log = logging.getLogger("shirube.mcp")


@dataclass(frozen=True, slots=True)
class McpSelection:
    """Part of what `mcp.configure` set up, for an agent's `mcp=`.

    Attributes:
        external: Names of configured servers, or servers of the agent's own. `None` means all that
            are configured.
        include: Globs such as `"github__*"`. If given, only tools that match one are kept.
        exclude: Globs of tools to leave out, even if included. As in `require_approval`, one such
            as `"delete_*"` needs no server's name.
        internal: Whether the agent has the internal tools. The globs apply to those too.
    """

    external: Sequence[str | McpServer | Mapping[str, Any]] | None = None
    include: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    internal: bool = True

    def __post_init__(self) -> None:
        if self.external is not None:
            entries = listed("external", self.external)
            names = dict.fromkeys(entry for entry in entries if isinstance(entry, str))
            own = read_servers(entry for entry in entries if not isinstance(entry, str))
            object.__setattr__(self, "external", (*names, *own))
        if self.include is not None:
            object.__setattr__(self, "include", globs("include", self.include))
        object.__setattr__(self, "exclude", globs("exclude", self.exclude))
        if not isinstance(self.internal, bool):
            raise ConfigError("McpSelection's internal is True or False. Pick tools with include=.")


def toolset_for(value: object) -> RemoteTools:
    """The toolset for an agent's `mcp=`: a list of servers, a selection or a dict of its fields."""
    if isinstance(value, McpSelection | Mapping):
        return SelectedTools(option_group(McpSelection, value))
    if isinstance(value, list | tuple):
        return SelectedTools(McpSelection(value, internal=False))
    raise ConfigError(
        f"mcp= takes True, False, a list of servers or McpSelection(...), not "
        f"{type(value).__name__}. For an mcp.json, call shirube.mcp.configure(path)."
    )


class SelectedTools:
    """A selection, applied to whatever is configured at the time of each run.

    It holds the servers that it has used, until it is closed or collected.
    """

    def __init__(self, selection: McpSelection) -> None:
        self._selection = selection
        self._unchecked = selection.include or ()

    async def tools(self, skipped: Callable[[str], None]) -> Sequence[Tool]:
        servers = self._servers()
        listings = [pool.listing_at_hand(server, self) for server in servers]
        if None in listings:
            listings = await self._list_all(servers, skipped)
        remote = [each for listing in listings for each in listing or ()]
        if self._unchecked:
            self._report_idle_globs(remote)
        tools = {tool.name: tool for tool in self.internal()}
        for tool, own_name, spellings in remote:
            if self._admits(own_name, spellings):
                tools.setdefault(tool.name, tool)
        return list(tools.values())

    async def close(self) -> None:
        await pool.release(self)

    def internal(self) -> list[Tool]:
        tools = CATALOG.internal if self._selection.internal else ()
        admitted = (tool for tool in tools if self._admits(tool.name, [tool.name]))
        return [tool for tool in admitted if not agent_behind(tool)]  # Or it would get itself.

    async def _list_all(
        self, servers: Sequence[McpServer], skipped: Callable[[str], None]
    ) -> list[pool.Listing | None]:
        tasks = [asyncio.create_task(self._list(server, skipped)) for server in servers]
        try:
            return list(await asyncio.gather(*tasks))
        finally:  # The first failure does not wait for slow servers.
            for task in tasks:
                task.cancel()

    async def _list(self, server: McpServer, skipped: Callable[[str], None]) -> pool.Listing:
        try:
            return await pool.listing(server, self)
        except McpError as error:
            if not server.optional:
                raise
            skipped(f"Going on without an optional server. {error}")
            return ()

    def _servers(self) -> Sequence[McpServer]:
        chosen, include = self._selection.external, self._selection.include
        servers = CATALOG.external if chosen is None else read_servers(map(_look_up, chosen))
        return [each for each in servers if include is None or could_match(each.name, include)]

    def _admits(self, own_name: str, spellings: Sequence[str]) -> bool:
        include, exclude = self._selection.include, self._selection.exclude
        if exclude and matches([own_name, *spellings], exclude):
            return False
        return include is None or matches(spellings, include)

    def _report_idle_globs(self, remote: pool.Listing) -> None:
        names = [tool.name for tool in CATALOG.internal]
        names += [name for each in remote for name in each.spellings]
        for glob in self._unchecked:
            if not matches(names, [glob]):
                _log.warning("include %r matches no tool. A server's are named server__tool.", glob)
        self._unchecked = ()


def _look_up(entry: object) -> object:
    if not isinstance(entry, str):
        return entry
    configured = {server.name: server for server in CATALOG.external}
    if entry not in configured:
        raise ConfigError(
            f"No MCP server is named {entry!r}. Add it with shirube.mcp.configure(external=...). "
            f"Configured: {', '.join(configured) or 'none'}."
        )
    return configured[entry]
