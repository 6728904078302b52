"""The JSON that goes out. The OpenAPI document is made from these, docstrings included."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class Failure(TypedDict):
    """`code` is stable. `retryable` says whether the same request could succeed later."""

    code: str
    message: str
    retryable: bool


class ErrorReply(TypedDict):
    """The body of every reply with a status of 400 or more."""

    error: Failure


class Approval(TypedDict):
    """A tool call that waits. Only one who `can_decide` it is shown all its real values."""

    id: str
    tool: str
    arguments: dict[str, Any]
    user_id: str | None
    session_id: str | None
    reason: str
    expires_at: str
    call_id: str
    decider: Literal["staff", "user"]
    kind: Literal["approval", "confirmation", "external", "doubt"]
    can_decide: bool


class ApprovalList(TypedDict):
    """Pending approvals, oldest first."""

    approvals: list[Approval]


class RunReply(TypedDict):
    """A finished run. `approvals` are the calls that it deferred."""

    run_id: str
    session_id: str | None
    output: str
    finish_reason: Literal["stop", "length", "max_turns", "blocked", "escalated"]
    agent_name: str
    usage: dict[str, int]
    approvals: list[Approval]


class DecisionReply(TypedDict):
    """A decision that stands. What the agent said next is in the user's session, not here.

    `outcome` is the status of the call, such as `ok`, `error` or `denied`. `error` is why the run
    failed after the call, if it did. `approvals` are the further calls that it deferred.
    """

    id: str
    status: Literal["approved", "denied"]
    run_id: str
    outcome: str
    error: Failure | None
    approvals: list[Approval]


class Call(TypedDict):
    """A call of a tool. `arguments` is JSON text."""

    id: str
    name: str
    arguments: str


class Attachment(TypedDict):
    """A file that was sent, without its bytes."""

    type: Literal["image", "document"]
    media_type: str


class SessionMessage(TypedDict):
    """A message, as its user saw it. A tool's result has `tool_call_id` and `status`."""

    role: Literal["user", "assistant", "tool"]
    content: str
    created_at: str | None
    run_id: str | None
    agent: str | None
    attachments: NotRequired[list[Attachment]]
    tool_calls: NotRequired[list[Call]]
    tool_call_id: NotRequired[str]
    status: NotRequired[str]


class SessionPage(TypedDict):
    """Part of a conversation. If there is more, `next` is the `start` that reads it."""

    id: str
    messages: list[SessionMessage]
    next: int | None


class SessionSummary(TypedDict):
    """One of the caller's conversations."""

    id: str
    updated_at: str


class SessionList(TypedDict):
    """The caller's conversations, the most recently used first."""

    sessions: list[SessionSummary]


class Health(TypedDict):
    """This process can reach its store, and is taking runs."""

    status: Literal["ok"]
