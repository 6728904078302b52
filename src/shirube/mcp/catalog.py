"""What `configure` last set up."""

from dataclasses import dataclass
from typing import Any

from shirube.errors import ConfigError
from shirube.mcp.servers import McpServer, listed
from shirube.runtime.spec import AgentSpec
from shirube.tools.definition import Tool, as_tool


@dataclass(slots=True)
class Catalog:
    internal: tuple[Tool, ...] = ()
    external: tuple[McpServer, ...] = ()


CATALOG = Catalog()


def read_tools(option: str, entries: Any) -> tuple[Tool, ...]:
    """Tools from themselves, plain functions and agents."""
    tools: dict[str, Tool] = {}
    for entry in listed(option, entries):
        tool = as_tool(entry.as_tool() if hasattr(entry, "as_tool") else entry)
        if tool.name in tools:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename one with tool(name=...).")
        tools[tool.name] = tool
    return tuple(tools.values())


def agent_behind(tool: Tool) -> AgentSpec | None:
    """The agent that `tool` consults, if `as_tool` made it."""
    return tool._agent.spec if tool._agent else None
