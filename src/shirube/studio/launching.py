"""Starts the studio on loopback, and ends it."""

import asyncio
import contextlib
import os
import secrets
import threading
import webbrowser
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from shirube._concurrency import run_blocking
from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.store import Store
from shirube.studio.app import create_app
from shirube.studio.context import StudioContext

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_FINISH = 1


def launch(
    agent: Agent[Any] | None = None,
    *,
    store: Store | str | os.PathLike[str] | None = None,
    deps: object = None,
    port: int = 0,
    open_browser: bool = True,
    evals: str | os.PathLike[str] = "evals",
) -> None:
    """Serve the studio on this computer until Ctrl-C, and print its address.

    The address holds a token that is new each time. Whoever has it can act as any user.

    Args:
        agent: The agent to chat with. The studio shows its store, memory and graph.
        store: In place of an agent, a store to inspect: an existing SQLite file, a
            `postgresql://` URL or a `Store`.
        deps: What tools get as `ctx.deps`, in the chat's runs and in approved calls.
        port: The port to listen on. With 0, a free one is chosen.
        open_browser: Whether to open the address in the default browser.
        evals: The folder in which conversations are saved as cases. Reports are looked for
            there, and in the current folder.

    Raises:
        ConfigError: There is nothing to show, the file does not exist, or the port is taken.
        StoreError: The store cannot be opened.
    """
    if isinstance(port, bool) or not isinstance(port, int) or not 0 <= port <= 65535:
        raise ConfigError(f"port must be a whole number from 0 to 65535, not {port!r}.")
    studio = StudioContext.of(agent, store, deps, evals)

    async def serve() -> None:
        async with serving(studio, port) as url:
            print(f"Shirube studio: {url}\nPress Ctrl-C to stop.", flush=True)
            if open_browser:  # A browser that runs in the terminal blocks until it is closed.
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            await asyncio.Event().wait()

    with contextlib.suppress(KeyboardInterrupt):
        run_blocking(serve())


@contextlib.asynccontextmanager
async def serving(studio: StudioContext, port: int = 0) -> AsyncIterator[str]:
    """Serve for as long as the block lasts, and give the address with its token."""
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(
        create_app(studio, token),
        access_log=None,  # It would hold the token.
        handler_cancellation=True,  # Or a feed would outlive the tab that follows it.
        shutdown_timeout=_SECONDS_TO_FINISH,
    )
    async with studio.opened():
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, _LOOPBACK, port).start()
            except OSError as error:
                raise ConfigError(
                    f"The studio cannot listen on port {port}: {error.strerror}. "
                    "Choose another, or 0 for any free one."
                ) from None
            yield f"http://{_LOOPBACK}:{runner.addresses[0][1]}/?token={token}"
        finally:
            await runner.cleanup()
