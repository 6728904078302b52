"""Puts a server on standard input and output, or on an HTTP port."""

import asyncio
import hmac
import logging
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shirube._network import is_loopback, open_listener
from shirube.errors import McpError

_log = logging.getLogger("shirube.mcp")


async def on_stdio(server: Server) -> None:
    lines: Any = _lines_of(_take_stdin())
    # This points descriptor 1 at standard error, for tools and their subprocesses.
    async with stdio_server(stdin=lines) as (reading, writing):
        stdout = sys.stdout
        try:
            with redirect_stdout(sys.stderr):
                await server.run(reading, writing, server.create_initialization_options())
        finally:
            stdout.flush()  # Or what it has buffered would reach the client at exit.


def _take_stdin() -> int:
    """The client's pipe, which no tool or subprocess can read from now on."""
    pipe, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return pipe


async def _lines_of(pipe: int) -> AsyncIterator[str]:
    """The package's own reader cannot be cancelled, so Ctrl-C would wait for one more line."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                with open(pipe, encoding="utf-8", errors="replace") as file:
                    for line in file:
                        loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, "")

    threading.Thread(target=read, name="shirube-mcp-stdin", daemon=True).start()
    while line := await lines.get():
        yield line


def http_app(
    server: Server, host: str, path: str, token: str | None, allowed_hosts: Sequence[str]
) -> ASGIApp:
    """The endpoint, which checks Host and Origin on whatever address it listens."""
    names = ["127.0.0.1", "localhost", "::1", *allowed_hosts]
    if host not in ("0.0.0.0", "::"):
        names.append(host)
    if not is_loopback(host):
        names.append(socket.gethostname())
    names += [name.lower() for name in names]  # As most clients send them.
    hosts = [f"{_in_url(name)}{port}" for name in names for port in ("", ":*")]
    origins = [f"{scheme}://{name}" for name in hosts for scheme in ("http", "https")]
    app = server.streamable_http_app(
        streamable_http_path=path,
        transport_security=TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins),
    )
    return app if token is None else _behind_token(app, token)


async def on_http(server: Server, app: ASGIApp, host: str, port: int, path: str) -> None:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=2,
    )
    web = _Guest(config)
    with _listen(host, port) as listener:
        _log.info("Serving MCP at http://%s:%d%s", _in_url(host), listener.getsockname()[1], path)
        serving = None
        try:
            async with server.session_manager.run():
                serving = asyncio.create_task(web.serve([listener]))
                await asyncio.shield(serving)
        finally:  # The sessions have ended by now, so no open stream holds this up.
            web.should_exit = True
            if serving:
                await serving


class _Guest(uvicorn.Server):
    """Leaves signals to the program in which it runs."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        return open_listener(host, port)
    except OSError as error:
        raise McpError(
            f"Cannot listen on {_in_url(host)}:{port}: {error.strerror}. Choose another address."
        ) from None


def _behind_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(
            given.strip().encode(), token.encode()
        ):
            await app(scope, receive, send)
        else:
            advice = "Send this server's token, as 'Authorization: Bearer <token>'."
            await PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})(
                scope, receive, send
            )

    return guarded


def _in_url(host: str) -> str:
    return f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
