"""`shirube dev`: the customer's chat, the staff's inbox and the studio at once, on loopback."""

import asyncio
import contextlib
import hmac
import secrets
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from shirube._concurrency import run_blocking
from shirube._options import import_extra
from shirube.agent import Agent
from shirube.cli import loading, options, output
from shirube.cli.servers import Port, listen
from shirube.errors import ConfigError

if TYPE_CHECKING:
    from starlette.requests import Request

    from shirube.serve.app import AgentApp

_LOOPBACK = "127.0.0.1"


def dev(
    agent: options.AgentName,
    page: Annotated[
        Path | None,
        Option(metavar="FILE", help="An HTML file with <shirube-chat>, in place of /chat."),
    ] = None,
    port: Port = 8000,
    deps: options.Deps = None,
) -> None:
    """Try an agent as customer, staff and developer: the chat, the inbox and the studio.

    It listens on this machine only. The chat's user is an anonymous visitor. The other two
    addresses each hold a token, which is new at each start.
    """
    if page and not page.is_file():
        raise ConfigError(f"There is no file {page}.")
    import_extra("uvicorn", "serve")
    loaded = loading.load_agent(agent)
    given = loading.load_deps(deps)
    with (
        listen(_LOOPBACK, port) as listener,
        loading.closing(loaded),
        contextlib.suppress(KeyboardInterrupt),
    ):
        run_blocking(_serve(loaded, listener, page=page, deps=given))


async def _serve(
    agent: Agent[Any], listener: socket.socket, *, page: Path | None, deps: object
) -> None:
    from shirube.serve.server import Server
    from shirube.studio.context import StudioContext
    from shirube.studio.launching import serving

    staff_token = secrets.token_urlsafe(24)
    url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
    async with serving(StudioContext.of(agent, None, deps)) as studio_url:
        app = await _app(agent, staff_token, page=page, deps=deps)
        output.write(
            f"Customer's page  {url}/{'' if page else 'chat'}\n"
            f"Staff's inbox    {url}/inbox#token={staff_token}\n"
            f"Studio           {studio_url}\n"
        )
        output.note("Ctrl-C stops it. Start it again after you change the agent or its documents.")
        # uvicorn raises Ctrl-C again as it ends, which cancels this task. With a task of its own,
        # that happens here, and not in the middle of closing the studio.
        await asyncio.create_task(Server(app).serve([listener]))


async def _app(
    agent: Agent[Any], staff_token: str, *, page: Path | None, deps: object
) -> "AgentApp":
    from starlette.middleware.trustedhost import TrustedHostMiddleware
    from starlette.responses import FileResponse

    from shirube.serve import Identity, create_app, visitors

    def staff(request: "Request") -> Identity | None:
        given = request.headers.get("authorization", "")
        if hmac.compare_digest(given.encode(), f"Bearer {staff_token}".encode()):
            return Identity("staff", staff=True, approver=True, name="Support team")
        return None

    # Derived from the store's key, so that a visitor keeps their conversations across restarts.
    secret = hmac.digest(await agent.store._vault.key(), b"shirube dev visitors", "sha256")
    deps_for = None if deps is None else lambda request, user_id: deps
    app = create_app(agent, auth=visitors(secret, otherwise=staff), deps=deps_for)
    # Against DNS rebinding, by which any site could chat at the developer's expense.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"])
    if page:
        app.add_route("/", lambda _: FileResponse(page, headers={"Cache-Control": "no-store"}))
    return app
