"""The values that go into a store and come out of it. Times are seconds since the epoch."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from shirube.messages import Message
from shirube.traces import Trace
from shirube.usage import Usage

RUN_SESSION_PREFIX = "run:"  # Of the id that is made up for a run that names no session.

# How a request can close. It is `superseded` when another call or request takes its place.
Closed: TypeAlias = Literal[
    "approved", "denied", "confirmed", "resolved", "withdrawn", "superseded"
]

if TYPE_CHECKING:
    from shirube.store.database import Statement
    from shirube.store.feed import Entry


class Owner(NamedTuple):
    """Whose vault entries these are: a user's or, with no user, one conversation's."""

    user_id: str | None
    session_id: str | None = None


class VaultEntry(NamedTuple):
    """The value behind a placeholder. `own` means that the user supplied it, so may see it."""

    value: str
    own: bool


@dataclass(frozen=True, slots=True)
class RunRecord:
    """One run, as the `runs` table keeps it. Personal data in it is masked.

    Attributes:
        id: The `run_id`.
        agent: The agent that the run began with.
        fingerprint: A keyed hash of the prompt, to tell a retry from a clash of ids.
        prompt: The start of the prompt, for lists.
        error: The error's code and message, for a failed run.
        first_seq: Where in its session the history that the run loaded begins.
        end_seq: One past the run's last message.
        details: Other JSON: guardrail verdicts, handoffs, metadata, and the instructions and
            recalled text that were sent.
    """

    id: str
    user_id: str | None
    session_id: str
    agent: str
    started_at: float
    fingerprint: str = ""
    prompt: str = ""
    status: Literal["running", "completed", "failed", "cancelled"] = "running"
    duration_ms: float = 0.0
    model: str | None = None
    turns: int = 0
    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = None
    output: str = ""
    error: str | None = None
    first_seq: int = 0
    end_seq: int = 0
    traces: Sequence[Trace] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class StoredApproval:
    """A deferred call, and what was decided about it.

    Attributes:
        run_id: The run that asked.
        entry_agent: The agent that the run began with.
        agent: The agent that owns the tool.
        arguments: JSON text, masked.
        schema_hash: The tool's schema when the call was made.
        reason: Why approval is needed.
        note: The reason given with the decision.
        decider: Who must answer it: `staff`, or the `user` who asked.
        details: What the runtime needs to carry a decision out. The first release left it empty.
    """

    id: str
    user_id: str | None
    session_id: str
    run_id: str
    call_id: str
    entry_agent: str
    agent: str
    tool: str
    arguments: str
    schema_hash: str
    reason: str
    metadata: Mapping[str, Any]
    created_at: float
    expires_at: float
    status: Literal["pending"] | Closed = "pending"
    decided_by: str | None = None
    decided_at: float | None = None
    note: str | None = None
    decider: Literal["staff", "user"] = "staff"
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Claim:
    """A decision on a pending approval. Only one claim on it can ever succeed."""

    approval_id: str
    status: Closed
    by: str | None
    note: str | None = None
    at: float = field(default_factory=lambda: time.time())


@dataclass(frozen=True, slots=True)
class Window:
    """Where a session's context window begins, so that a run need not load what comes before.

    Attributes:
        doubts: The tools that earlier calls have left in doubt.
        budget: The `max_history_tokens` that put it here. A run with more loads all again.
        requests: The tool of each earlier request that had not closed, by its id.
        system: The earlier system messages, which are always sent.
    """

    start: int = 0
    doubts: tuple[str, ...] = ()
    budget: int = -1
    requests: Mapping[str, str] = field(default_factory=dict)
    system: tuple[Message, ...] = ()


@dataclass(slots=True)
class Changes:
    """What a run has to write next. It is written in one transaction, or not at all.

    Attributes:
        approvals: New requests.
        claims: Requests to close.
        state: The session's `ctx.state`, as JSON text, if it has changed.
        reopened: A request that this run claimed, as claimed, whose call then never started.
        statements: Anything else that belongs in the transaction.
        entries: What to add to the session's feed.
    """

    messages: list[Message] = field(default_factory=list)
    vault: Mapping[str, VaultEntry] = field(default_factory=dict)
    approvals: list[StoredApproval] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    window: Window | None = None
    state: str | None = None
    reopened: StoredApproval | None = None
    statements: "list[Statement]" = field(default_factory=list)
    entries: "list[Entry]" = field(default_factory=list)


class SessionInfo(NamedTuple):
    """One of a user's sessions. `length` counts its messages."""

    id: str
    length: int
    updated_at: float
