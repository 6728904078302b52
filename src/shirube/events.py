"""What a run reports as it goes. Use `match` on the classes, or compare `event.type`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from shirube.errors import error_to_dict

if TYPE_CHECKING:
    from shirube.approvals import ApprovalRequest
    from shirube.results import RunResult
    from shirube.usage import Usage


class _Event:
    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, Any]]
    type: ClassVar[str]

    @property
    def data(self) -> dict[str, Any]:
        """The event's fields as a dict."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def to_dict(self) -> dict[str, Any]:
        """The event's `type` and fields, as JSON values. An error has a `code` and a `message`."""
        return {"type": self.type} | {name: _plain(value) for name, value in self.data.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, BaseException):
        return error_to_dict(value)
    return value.to_dict() if hasattr(value, "to_dict") else value


@dataclass(frozen=True, slots=True)
class RunStarted(_Event):
    """The first event of every run."""

    type: ClassVar[Literal["run.started"]] = "run.started"
    run_id: str
    agent: str


@dataclass(frozen=True, slots=True)
class RunCompleted(_Event):
    """The last event of a run that answered."""

    type: ClassVar[Literal["run.completed"]] = "run.completed"
    result: RunResult[Any] = field(repr=False)


@dataclass(frozen=True, slots=True)
class RunFailed(_Event):
    """The last event of a run that did not answer. The error is raised next."""

    type: ClassVar[Literal["run.failed"]] = "run.failed"
    error: BaseException


@dataclass(frozen=True, slots=True)
class TextStreamed(_Event):
    """More of the model's text, already passed by the output guardrails."""

    type: ClassVar[Literal["text.streamed"]] = "text.streamed"
    delta: str


@dataclass(frozen=True, slots=True)
class TextReset(_Event):
    """Discard the text of the latest model call: other text will replace it."""

    type: ClassVar[Literal["text.reset"]] = "text.reset"
    reason: str


@dataclass(frozen=True, slots=True)
class ModelCalled(_Event):
    """A model has replied."""

    type: ClassVar[Literal["model.called"]] = "model.called"
    model: str
    agent: str
    turn: int
    usage: Usage


@dataclass(frozen=True, slots=True)
class ToolStarted(_Event):
    """A call is about to enter the tool gate. `arguments` is its JSON text, masked."""

    type: ClassVar[Literal["tool.started"]] = "tool.started"
    name: str
    call_id: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolCompleted(_Event):
    """A call has its result: `result` is the masked text that the model will read.

    `status` is `ok`, `error`, `invalid`, `blocked`, `denied`, `pending` or `unknown`.
    """

    type: ClassVar[Literal["tool.completed"]] = "tool.completed"
    name: str
    call_id: str
    result: str
    status: str = "ok"


@dataclass(frozen=True, slots=True)
class ApprovalRequested(_Event):
    """A call has been put to the approver. If `deferred`, it now waits in the store."""

    type: ClassVar[Literal["approval.requested"]] = "approval.requested"
    request: ApprovalRequest
    deferred: bool


@dataclass(frozen=True, slots=True)
class HandoffStarted(_Event):
    """Another agent takes over the run."""

    type: ClassVar[Literal["handoff.started"]] = "handoff.started"
    from_agent: str
    to_agent: str


@dataclass(frozen=True, slots=True)
class EscalationRequested(_Event):
    """A conversation now waits for staff. `reason` is masked."""

    type: ClassVar[Literal["escalation.requested"]] = "escalation.requested"
    user_id: str | None
    session_id: str
    reason: str


@dataclass(frozen=True, slots=True)
class GuardrailTriggered(_Event):
    """A guardrail redacted or blocked something."""

    type: ClassVar[Literal["guardrail.triggered"]] = "guardrail.triggered"
    name: str
    stage: str
    action: str
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class MemoryUpdated(_Event):
    """The turn was written to long-term memory."""

    type: ClassVar[Literal["memory.updated"]] = "memory.updated"
    user_id: str


@dataclass(frozen=True, slots=True)
class GraphUpdated(_Event):
    """A run queued its turn for the graph, or a worker finished a step.

    `count` is how many turns were queued, or how many facts the step found or changed.
    """

    type: ClassVar[Literal["graph.updated"]] = "graph.updated"
    user_id: str
    step: Literal["queue", "extract", "relate", "maintain"]
    count: int = 1


Event: TypeAlias = (
    RunStarted
    | RunCompleted
    | RunFailed
    | TextStreamed
    | TextReset
    | ModelCalled
    | ToolStarted
    | ToolCompleted
    | ApprovalRequested
    | HandoffStarted
    | EscalationRequested
    | GuardrailTriggered
    | MemoryUpdated
    | GraphUpdated
)
"""Any event of a run. Match on its class, or on its `type`."""
