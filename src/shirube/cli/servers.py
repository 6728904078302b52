"""`shirube serve`, `shirube mcp serve` and `shirube studio`. Each runs until Ctrl-C."""

import contextlib
import os
import socket
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option, Typer

from shirube._concurrency import run_blocking
from shirube._network import is_loopback, open_listener
from shirube._options import import_extra
from shirube.agent import Agent
from shirube.cli import importing, loading, options, output
from shirube.errors import ConfigError, ShirubeError

mcp_app = Typer(help="Offer an agent or tools to MCP clients.")

_TOKEN_VARIABLE = "SHIRUBE_MCP_TOKEN"

_Host = Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[int, Option("--port", metavar="N", min=0, max=65535, help="0 takes a free one.")]


class Transport(StrEnum):
    STDIO = "stdio"
    HTTP = "http"


def studio(
    agent: options.StoreOwner = None,
    store: options.StoreLocation = None,
    deps: options.Deps = None,
    port: Port = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    evals: Annotated[
        str, Option(metavar="FOLDER", help="Where cases are saved, and reports are looked for.")
    ] = "evals",
) -> None:
    """Open a local web page to try an agent and look into its runs."""
    holder = loading.choose(agent, store)
    from shirube.studio import launch

    if isinstance(holder, Agent):
        given = loading.load_deps(deps)
        launch(holder, deps=given, port=port, open_browser=not no_browser, evals=evals)
    elif deps:
        raise ConfigError("--deps is for an agent's tools. Name the agent in place of the store.")
    else:
        launch(store=holder, port=port, open_browser=not no_browser, evals=evals)


def serve(
    agent: options.AgentName,
    host: _Host = "127.0.0.1",
    port: Port = 8000,
    auth: Annotated[
        str | None,
        Option(metavar="FILE:NAME", help="A function from a request to a user's id, or None."),
    ] = None,
    deps: Annotated[
        str | None,
        Option(metavar="FILE:NAME", help="A function from a request and a user's id to ctx.deps."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="ORIGIN", help="Another site whose pages may call it. Repeatable."),
    ] = None,
) -> None:
    """Serve an agent over HTTP: JSON, server-sent events, a web chat and an inbox.

    Without --auth, only callers on this machine are answered. After Ctrl-C, runs under way get
    25 seconds to finish, unless you press it again.
    """
    from shirube.serve import create_app

    if auth is None and not is_loopback(host):
        raise ConfigError(f"Serving other machines, on {host!r}, needs --auth FILE:NAME.")
    import_extra("uvicorn", "serve")
    loaded = loading.load_agent(agent)
    given: Any = {"auth": auth and importing.named(auth), "deps": deps and importing.named(deps)}
    app = create_app(loaded, allowed_origins=allow_origin or (), **given)
    from shirube.serve.server import Server

    server = Server(app)
    output.show_log("uvicorn.access")
    # Bind and connect first: uvicorn would report a taken port or a broken store as a traceback.
    with listen(host, port) as listener, loading.closing(loaded):
        run_blocking(loaded.connect())
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        output.note(f"Serving {loaded.name} at {url} (see /openapi.json). Ctrl-C stops it.")
        output.note(f"The chat is at {url}/chat, and the staff's inbox at {url}/inbox.")
        with contextlib.suppress(KeyboardInterrupt):
            run_blocking(server.serve([listener]))


@mcp_app.command("serve")
def serve_mcp(
    agent: Annotated[
        str,
        Argument(
            metavar="AGENT",
            help="An agent, or the name of a tool or a list of them. A file that calls "
            "mcp.configure(internal=...) needs no name.",
        ),
    ],
    transport: Annotated[Transport, Option(help="How clients connect.")] = Transport.STDIO,
    host: _Host = "127.0.0.1",
    port: Port = 3333,
    path: Annotated[str, Option("--path", metavar="PATH", help="The endpoint's path.")] = "/mcp",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name that clients use. Repeatable.")
    ] = None,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="What the server calls itself.")
    ] = "shirube",
    user: options.User = None,
    deps: options.Deps = None,
) -> None:
    """Offer an agent or tools to MCP clients.

    Over HTTP, clients must send $SHIRUBE_MCP_TOKEN as a bearer token if it is set. Any address but
    this machine's own needs it.
    """
    from shirube import mcp

    token = os.environ.get(_TOKEN_VARIABLE, "").strip() or None
    if transport is Transport.HTTP and not (token or is_loopback(host)):
        raise ConfigError(f"Serving other machines, on {host!r}, needs {_TOKEN_VARIABLE} set.")
    import_extra("mcp", "mcp")  # Now, or an mcp.py beside the agent would be found in its place.
    tools, given = _offered(agent), loading.load_deps(deps)
    output.show_log("shirube.mcp")  # It logs the address that it got.
    serving = mcp.serve(
        "http" if transport is Transport.HTTP else "stdio",
        tools=tools,
        name=name,
        host=host,
        port=port,
        path=path,
        token=token,
        allowed_hosts=allow_host or (),
        user_id=user,
        deps=given,
    )
    with contextlib.suppress(KeyboardInterrupt):
        run_blocking(serving)


def _offered(reference: str) -> list[object] | None:
    """`None` stands for the tools that the file has configured."""
    from shirube.mcp.catalog import CATALOG

    module, name = importing.module_and_name(reference)
    if name is None:
        return None if CATALOG.internal else [loading.load_agent(reference)]
    found = loading.built(importing.attribute(module, name), name)
    return list(found) if isinstance(found, list | tuple) else [found]


def listen(host: str, port: int) -> socket.socket:
    try:
        return open_listener(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ShirubeError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another with --port."
        ) from None
