"""What a failed request means, and above all whether the server may have acted on it.

Whatever is not known to have been refused, or never sent, may have run.
"""

from collections.abc import Sequence

import httpx2
from mcp import MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from shirube.mcp.over_stdio import Child, NotStarted, NotWritten
from shirube.tools.execution import errors_in

_UNREACHED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
# The client makes up errors with these codes when an answer is lost or cannot be read.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR)


class Fault(Exception):
    """Its message completes a sentence that begins with the server's name."""

    def __init__(
        self,
        message: str,
        *,
        may_have_run: bool = False,
        ends_session: bool = False,
        worth_resending: bool = False,
    ) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run
        self.worth_resending = worth_resending
        self.ends_session = ends_session or worth_resending


def diagnose(error: BaseException, statuses: Sequence[int], child: Child | None) -> Fault:
    """`statuses` are those of the HTTP answers to the request's POSTs."""
    error = errors_in(error)[0]
    if isinstance(error, NotStarted):
        return Fault(str(error))
    if isinstance(error, SessionNotFoundError):
        return Fault("keeps forgetting its session.", worth_resending=True)
    if isinstance(error, OAuthError):
        return Fault(f"did not accept its auth=. {error}")
    if isinstance(error, ConnectionClosedError):
        return _lost(error, statuses, child)
    if statuses and statuses[-1] >= 400:
        return _refused(error, statuses[-1])
    if isinstance(error, MCPError):
        # It gives this code to an HTTP answer that is no MCP message, such as a proxy's page.
        unread = bool(statuses) and error.code == types.INVALID_REQUEST
        unanswered = unread or error.code in _NO_ANSWER
        return Fault(f"gave an error: {error.message}", may_have_run=unanswered)
    why = type(error).__name__
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        why = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return Fault(f"gave an answer that could not be read ({why}).", may_have_run=True)


def _lost(error: ConnectionClosedError, statuses: Sequence[int], child: Child | None) -> Fault:
    if child and isinstance(error.__context__, NotWritten):
        return Fault(child.fate, worth_resending=True)
    if child:
        return Fault(child.fate, may_have_run=True, ends_session=True)
    cause = error.__cause__
    # With a status, it was the attempt to resume the answer that failed to connect.
    if isinstance(cause, _UNREACHED) and not statuses:
        reason = str(cause) or type(cause).__name__
        return Fault(f"could not be reached ({reason}). Check its url.", ends_session=True)
    return Fault(
        "lost the connection before it had answered.", may_have_run=True, ends_session=True
    )


def _refused(error: BaseException, status: int) -> Fault:
    if status in (401, 403):
        return Fault(f"refused access (HTTP {status}). Check its auth= or headers=.")
    if status in (404, 405):
        return Fault(f"answered HTTP {status}: {error}. Is its url a streamable HTTP endpoint?")
    return Fault(
        f"answered HTTP {status}: {error}",
        may_have_run=status >= 500 or status == 408,  # A gateway says so of a server still at work.
        ends_session=status == 400,  # Some servers say so of a session that they have forgotten.
    )
