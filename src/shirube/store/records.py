"""The values that go into a store and come out of it. Times are seconds since the epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shirube.messages import Message
from shirube.traces import Trace
from shirube.usage import Usage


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
    status: Literal["pending", "approved", "denied"] = "pending"
    decided_by: str | None = None
    decided_at: float | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Claim:
    """A decision on a pending approval. Only one claim on it can ever succeed."""

    approval_id: str
    status: Literal["approved", "denied"]
    by: str | None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Window:
    """Where the part of a session that is sent to the model begins.

    `doubts` names the tools that calls before that point have left in doubt.
    """

    start: int = 0
    doubts: tuple[str, ...] = ()


@dataclass(slots=True)
class Changes:
    """What a run has to write next. It is written in one transaction, or not at all."""

    messages: list[Message] = field(default_factory=list)
    vault: Mapping[str, VaultEntry] = field(default_factory=dict)
    approvals: list[StoredApproval] = field(default_factory=list)
    claim: Claim | None = None
    window: Window | None = None


class SessionInfo(NamedTuple):
    """One of a user's sessions. `length` counts its messages."""

    id: str
    length: int
    updated_at: float
