"""The JSON that goes out. The OpenAPI document is made from these, docstrings included."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

Status = Literal["idle", "working", "waiting_for_staff", "with_staff"]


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


class Passage(TypedDict):
    """What an answer cites. `text` is null if not everyone may read the passage."""

    source: str
    title: str | None
    heading: str | None
    page: int | None
    url: str | None
    text: str | None


class Citation(TypedDict):
    """A marker in an answer, such as `[1]`. `passage` is null if the model made the marker up."""

    marker: str
    passage: Passage | None
    problems: list[str]


class RunReply(TypedDict):
    """A finished run. `approvals` are the calls that it deferred."""

    run_id: str
    session_id: str | None
    output: str
    finish_reason: Literal["stop", "length", "max_turns", "blocked", "escalated"]
    citations: list[Citation]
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
    citations: NotRequired[list[Citation]]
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


class Done(TypedDict):
    """It was done."""


class Accepted(TypedDict):
    """The message is stored, under this `id`."""

    id: str


class ConversationMessage(TypedDict):
    """A message as its user sees it. `code` names the kind of a notice, to translate it by."""

    id: str
    role: Literal["user", "assistant", "staff", "notice"]
    text: str
    author: str | None
    run_id: str | None
    citations: list[Citation]
    created_at: str | None
    code: str | None
    attachments: list[Attachment]
    rating: int | None


class PendingRequest(TypedDict):
    """A tool call that waits for its `decider`. An `external` one waits for its result."""

    id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    expires_at: str
    call_id: str
    decider: Literal["user", "staff"]
    kind: Literal["approval", "confirmation", "external", "doubt"]


class Transcript(TypedDict):
    """A conversation now. Follow from `cursor`. If `earlier` is set, it reads older messages."""

    id: str
    messages: list[ConversationMessage]
    status: Status
    title: str
    pending: list[PendingRequest]
    cursor: str
    earlier: str | None
    staff: str | None


class ConversationSummary(TypedDict):
    """`waited` is the seconds since `escalated_at`. Only staff are told which `staff` has it."""

    id: str
    user_id: str | None
    status: Status
    title: str
    updated_at: str
    reason: str | None
    escalated_at: str | None
    waited: float | None
    staff: str | None
    yours: bool


class ConversationList(TypedDict):
    """The latest first or, in the queue, the one that has waited longest."""

    conversations: list[ConversationSummary]


class Me(TypedDict):
    """Who the caller is, and their rights."""

    user_id: str | None
    name: str | None
    staff: bool
    approver: bool


class Visitor(TypedDict):
    """A new visitor. Send `token` as a bearer token."""

    token: str
    user_id: str
    expires_at: str


class Health(TypedDict):
    """This process can reach its store, and is taking runs."""

    status: Literal["ok"]
