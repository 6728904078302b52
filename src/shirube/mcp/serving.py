"""`serve`: its options, checked before anything is loaded or bound."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from shirube._concurrency import off_loop
from shirube._network import is_loopback
from shirube._options import check_number, import_extra
from shirube.context import RunContext
from shirube.errors import ConfigError
from shirube.guardrails.config import GuardrailConfig
from shirube.guardrails.custom import Guardrail
from shirube.guardrails.options import Security
from shirube.mcp.catalog import CATALOG, read_tools
from shirube.mcp.servers import globs


async def serve(
    transport: Literal["stdio", "http"] = "stdio",
    *,
    tools: Iterable[Any] | None = None,
    name: str = "shirube",
    host: str = "127.0.0.1",
    port: int = 3333,
    path: str = "/mcp",
    token: str | None = None,
    allowed_hosts: Sequence[str] = (),
    security: bool | Security | Mapping[str, Any] = True,
    tool_guardrails: Iterable[Guardrail] = (),
    user_id: str | None = None,
    deps: Any = None,
) -> None:
    """Offer tools to MCP clients, until cancelled or, over stdio, until the client leaves.

    Every call passes through the tool gate. One that needs approval is put to the client's user by
    elicitation, and is denied if the client cannot ask.

    Args:
        transport: `"stdio"`, or `"http"` for streamable HTTP.
        tools: Tools, functions and agents. By default, `configure`'s `internal`.
        name: What the server calls itself.
        host: The address to listen on. Any but a loopback address needs a `token`.
        port: The port to listen on.
        path: The endpoint's path.
        token: What HTTP clients must send, as `Authorization: Bearer <token>`.
        allowed_hosts: Names by which clients reach the server, besides `host`, this machine's name
            and `localhost`. Any other Host or Origin is refused.
        security: As for an agent. By default, a result shows in full only the personal data that
            was in the call's arguments.
        tool_guardrails: As for an agent.
        user_id: The `user_id` in every tool's `RunContext`.
        deps: The `deps` in every tool's `RunContext`.

    Raises:
        ConfigError: An option is wrong, or there are no tools.
        McpError: The address cannot be listened on.
    """
    if transport not in ("stdio", "http"):
        raise ConfigError(f"transport is 'stdio' or 'http', not {transport!r}.")
    offered = CATALOG.internal if tools is None else read_tools("tools", tools)
    if not offered:
        raise ConfigError(
            "There is nothing to serve. Pass tools=, or call configure(internal=...)."
        )
    if transport == "http":
        _check_address(host, port, path, token)
    allowed_hosts = _host_names(allowed_hosts)
    rails = GuardrailConfig(security, tool=tool_guardrails, keys=[token] if token else ())

    await off_loop(import_extra, "shirube.mcp.listening", "mcp")
    from shirube.mcp import listening
    from shirube.mcp.offering import Offering

    with Offering(name, offered, rails, RunContext(user_id, deps=deps)) as server:
        if transport == "stdio":
            await listening.on_stdio(server)
        else:
            app = listening.http_app(server, host, path, token, allowed_hosts)
            await listening.on_http(server, app, host, port, path)


def _host_names(value: Any) -> tuple[str, ...]:
    names = globs("allowed_hosts", value)
    for name in names:
        if not re.fullmatch(r"[\w.:\[\]-]+", name, re.ASCII):  # No Host header could equal it.
            raise ConfigError(
                f"allowed_hosts takes exact names such as 'tools.example.com', not {name!r}. "
                "Leave out any scheme, path or wildcard."
            )
    return names


def _check_address(host: str, port: int, path: str, token: str | None) -> None:
    check_number("port", port, whole=True)
    if port > 65535:
        raise ConfigError(f"port must be at most 65535, not {port}.")
    if not isinstance(host, str) or not host:
        raise ConfigError(f"host must be an address such as '127.0.0.1', not {host!r}.")
    if not isinstance(path, str) or not path.startswith("/"):
        raise ConfigError(f"path must begin with '/', as '/mcp' does, not {path!r}.")
    if token is not None and not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
        raise ConfigError("token must be ASCII text without spaces, and not empty.")
    if token is None and not is_loopback(host):
        raise ConfigError(
            f"Other machines could call your tools at {host}, so it needs token=. "
            "Make one with secrets.token_urlsafe(), or listen on 127.0.0.1."
        )
