"""The Model Context Protocol in both directions: servers as tools, and tools as a server.

Importing this, and `configure`, load no MCP library, start nothing and connect to nothing.
"""

from shirube.mcp.configuration import close, configure
from shirube.mcp.selection import McpSelection
from shirube.mcp.servers import McpServer
from shirube.mcp.serving import serve

__all__ = ["McpSelection", "McpServer", "close", "configure", "serve"]
