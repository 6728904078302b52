"""An agent behind HTTP: JSON, server-sent events and AG-UI. It needs the `serve` extra."""

from typing import TYPE_CHECKING, Any

from shirube._options import import_extra
from shirube.agent import Agent
from shirube.serve.identity import Identity
from shirube.serve.settings import Auth, Deps, Settings

if TYPE_CHECKING:
    from shirube.serve.app import AgentApp

__all__ = ["Identity", "create_app"]


def create_app(
    agent: Agent[Any],
    *,
    auth: Auth | None = None,
    deps: Deps | None = None,
    tool_details: bool = True,
    max_body_bytes: int = 2**20,
    max_runs: int = 256,
    max_runs_per_user: int = 32,
    drain_timeout: float = 25,
) -> "AgentApp":
    """An ASGI app that serves `agent`. Run it with uvicorn, or mount it in FastAPI.

    Args:
        agent: The agent that every run begins with.
        auth: Given Starlette's `Request`, returns a user's id, an `Identity`, or `None` to refuse
            with 401. Without it, only callers on this machine are answered, and they have every
            right.
        deps: Given the `Request` and the id of the user whom the run serves, returns `ctx.deps`.
            When an approval is decided, the request is the approver's and the id is not.
        tool_details: Whether users see the arguments and results of tools, or only their names.
        max_body_bytes: A larger request gets 413.
        max_runs: How many runs this process has under way at once. One more gets 429.
        max_runs_per_user: Likewise, for any one user.
        drain_timeout: Seconds that runs under way get at shutdown, before they are cancelled.

    Raises:
        ConfigError: An option is impossible, or the `serve` extra is not installed.
    """
    settings = Settings(
        agent, auth, deps, tool_details, max_body_bytes, max_runs, max_runs_per_user, drain_timeout
    )
    import_extra("starlette", "serve")
    import_extra("ag_ui.core", "serve")
    from shirube.serve.app import AgentApp

    return AgentApp(settings)
