"""An agent behind HTTP: JSON, server-sent events and a web chat. It needs the `serve` extra."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from shirube._options import import_extra
from shirube.agent import Agent
from shirube.serve.identity import Auth, Identity
from shirube.serve.settings import AgentFor, Deps, Settings, parse_origins
from shirube.serve.visitor_auth import visitors

if TYPE_CHECKING:
    from shirube.serve.app import AgentApp

__all__ = ["Identity", "create_app", "visitors"]

_MIB = 2**20


def create_app(
    agent: Agent[Any] | AgentFor,
    *,
    auth: Auth | None = None,
    deps: Deps | None = None,
    allowed_origins: Iterable[str] = (),
    tool_details: bool = True,
    max_body_bytes: int = _MIB,
    max_file_bytes: int | None = None,
    max_runs: int = 256,
    max_runs_per_user: int = 32,
    drain_timeout: float = 25,
) -> "AgentApp":
    """An ASGI app that serves `agent`. Run it with uvicorn, or mount it in FastAPI.

    Args:
        agent: The agent that every run begins with. Or a function, called for each request, from
            the caller's `Identity` to their agent, or to `None` to refuse with 403. The app does
            not connect or close the agents that a function returns.
        auth: Given Starlette's `Request`, returns a user's id, an `Identity`, or `None` to refuse
            with 401. Without it, only callers on this machine are answered, and they have every
            right.
        deps: Given the `Request` and the id of the user whom the run serves, returns `ctx.deps`.
            When an approval is decided, the request is the approver's and the id is not.
        allowed_origins: Other sites whose pages may call this app, such as `https://shop.example`.
            They can send a bearer token, but never this app's cookies.
        tool_details: Whether users see the arguments and results of tools, or only their names.
        max_body_bytes: A larger request gets 413.
        max_file_bytes: Further room for files in base64, on the routes that a chat sends its
            messages to. It is 32 MiB, or none if you have changed `max_body_bytes`.
        max_runs: How many runs this process has under way at once. One more gets 429.
        max_runs_per_user: Likewise, for any one user.
        drain_timeout: Seconds that runs under way get at shutdown, before they are cancelled.

    Raises:
        ConfigError: An option is impossible, or the `serve` extra is not installed.
    """
    if max_file_bytes is None:
        max_file_bytes = 32 * _MIB if max_body_bytes == _MIB else 0
    settings = Settings(
        agent=agent,
        auth=auth,
        deps=deps,
        allowed_origins=parse_origins(allowed_origins),
        tool_details=tool_details,
        max_body_bytes=max_body_bytes,
        max_file_bytes=max_file_bytes,
        max_runs=max_runs,
        max_runs_per_user=max_runs_per_user,
        drain_timeout=drain_timeout,
    )
    import_extra("starlette", "serve")
    import_extra("ag_ui.core", "serve")
    from shirube.serve.app import AgentApp

    return AgentApp(settings)
