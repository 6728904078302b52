"""All that the edges need of an agent beyond its public methods. No edge imports `runtime`."""

from collections.abc import AsyncGenerator, Awaitable, Mapping
from typing import Any, Literal

from shirube._options import check_id, refuse_unknown
from shirube.agent.options import TurnOptions
from shirube.agent.requests import check_options, request_for
from shirube.approvals import ApprovalRequest
from shirube.errors import ConfigError
from shirube.events import Event
from shirube.messages import Content, Message, first_user
from shirube.results import RunResult
from shirube.runtime import decisions, driver
from shirube.runtime.plugins import Hooks
from shirube.runtime.requests import as_request, kind_of, reasons_of
from shirube.runtime.run import Run
from shirube.runtime.sent import sent_to_model
from shirube.runtime.session_log import (
    session_named,
    stored_session_id,
    user_mark,
    vault_for,
    vault_owner,
)
from shirube.runtime.spec import AgentSpec, RunRequest
from shirube.runtime.toolsets import declare, own_tools
from shirube.runtime.viewing import RunView, SessionView
from shirube.store.records import Closed, StoredApproval

__all__ = [
    "AgentSpec",
    "Hooks",
    "RunHandle",
    "RunRequest",
    "RunView",
    "SessionView",
    "as_request",
    "decide",
    "declare",
    "describe_request",
    "kind_of",
    "list_pending",
    "own_tools",
    "read_session",
    "reasons_of",
    "sent_to_model",
    "session_of",
    "start",
    "vault_for",
    "vault_owner",
    "withdraw",
]


class RunHandle:
    """A run that begins when its `result` or its `events` are asked for, either of them once."""

    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def run_id(self) -> str:
        return self._run.id

    @property
    def session_id(self) -> str | None:
        return self._run.log.named_id

    @property
    def approvals(self) -> list[ApprovalRequest]:
        """The calls that it has deferred so far."""
        return self._run.state.approvals

    @property
    def messages(self) -> list[Message]:
        return self._run.log.recent()

    @property
    def cost_usd(self) -> float | None:
        return self._run.cost_usd

    def result(self) -> Awaitable[RunResult[Any]]:
        return driver.run_to_end(self._run)

    def events(self) -> AsyncGenerator[Event, None]:
        return driver.stream(self._run)

    def view(self, tool_details: bool = True) -> RunView:
        """Its tool calls, as its user may see them."""
        return RunView(self._run.guard, tool_details=tool_details)


def start(
    spec: AgentSpec, prompt: Content, options: Mapping[str, Any], *, stream: bool = False
) -> RunHandle:
    """`options` are those of `Agent.run`. With `stream`, the model's text comes as deltas."""
    return RunHandle(Run(spec, request_for(spec, prompt, options, stream)))


async def decide(
    spec: AgentSpec,
    request_id: str,
    answer: Closed,
    options: Mapping[str, Any],
    *,
    by: str | None = None,
    reason: str | None = None,
    asker: tuple[str | None] | None = None,
    result: Any = None,
    stream: bool = False,
) -> RunHandle:
    """The run that carries out an answer to a request. Nothing is claimed until it begins.

    Args:
        options: Those of `Agent.approve`.
        asker: If given, it holds the user whose request this must be.
        result: What an external tool gave.
    """
    refuse_unknown("Answering a request", options, TurnOptions.__annotations__)
    if not isinstance(request_id, str):
        raise ConfigError("Pass the approval's id, such as result.approvals[0].id.")
    if not all(text is None or isinstance(text, str) for text in (by, reason)):
        raise ConfigError("by= and reason= must be text.")
    checked = check_options(options)
    request = await decisions.request_for(
        spec,
        request_id,
        answer,
        by=by,
        reason=reason,
        asker=asker,
        result=result,
        has_deps="deps" in options,
    )
    request = request._replace(stream=stream or "on_event" in checked, **checked)
    return RunHandle(Run(spec, request))


async def withdraw(
    spec: AgentSpec,
    request_id: str,
    *,
    by: str | None = None,
    asker: tuple[str | None] | None = None,
) -> None:
    """Close a pending request, with no model call."""
    handle = await decide(spec, request_id, "withdrawn", {}, by=by, asker=asker)
    await decisions.withdraw(handle._run)


async def list_pending(
    spec: AgentSpec,
    user_id: str | None,
    session_id: str | None,
    decider: Literal["staff", "user"] | None,
) -> list[ApprovalRequest]:
    for name, id in {"user_id": user_id, "session_id": session_id}.items():
        if id is not None:
            check_id(name, id)
    if decider not in ("staff", "user", None):
        raise ConfigError(f'decider is "staff", "user" or None for both, not {decider!r}.')
    pending = await spec.store.approvals.pending(
        user_id=user_id, session_id=session_id, entry_agent=spec.name, decider=decider
    )
    return [await describe_request(spec, stored) for stored in pending]


async def describe_request(spec: AgentSpec, stored: StoredApproval) -> ApprovalRequest:
    """A stored request with its real arguments, for one who must judge it."""
    owner = spec.agent_named(stored.agent) if stored.entry_agent == spec.name else None
    tool = owner.tools.get(stored.tool) if owner else None
    return await as_request(stored, vault_for(spec, stored.session_id), tool)


async def read_session(
    spec: AgentSpec, user_id: str | None, session_id: str, start: int = 0, end: int | None = None
) -> list[Message]:
    """Part of one of a user's sessions, masked. Another user's of that name is not found."""
    if spec.session and spec.session.id == session_id:
        history = await spec.session.history()
        return history[start:end] if first_user(history) == user_mark(session_id, user_id) else []
    return await spec.store.sessions.read(user_id, session_id, start, end)


def session_of(spec: AgentSpec, session_id: str | None, run_id: str) -> str:
    """The id under which the store keeps the session of a run that was given these."""
    return stored_session_id(session_named(spec, session_id), run_id)
