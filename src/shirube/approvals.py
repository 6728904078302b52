"""A request for a person's permission to run one tool call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic_core import to_jsonable_python


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A tool call that waits for a decision.

    Attributes:
        id: What to pass to `agent.approve` or `agent.deny`.
        tool: The tool's name.
        arguments: The arguments that it would run with, with real values for placeholders. They
            are left out of `repr`, and so out of logs.
        user_id: Whom the run serves.
        session_id: The conversation in which the outcome will appear.
        reason: Why approval is needed.
        expires_at: When a deferred request lapses.
        call_id: The id of the model's call.
        decider: Who must answer: `staff`, or the `user` who asked.
        kind: What is asked for. Staff decide an `approval`. The user confirms a `confirmation`,
            and resolves an `external` call. Either can settle a call that is held by a `doubt`.
    """

    id: str
    tool: str
    arguments: Mapping[str, Any] = field(repr=False)
    user_id: str | None
    session_id: str | None
    reason: str
    expires_at: datetime
    call_id: str = ""
    decider: Literal["staff", "user"] = "staff"
    kind: Literal["approval", "confirmation", "external", "doubt"] = "approval"

    def to_dict(self) -> dict[str, Any]:
        """The request as JSON values, with its real arguments."""
        return {
            "id": self.id,
            "tool": self.tool,
            "arguments": to_jsonable_python(
                dict(self.arguments), bytes_mode="base64", inf_nan_mode="strings", fallback=str
            ),
            "user_id": self.user_id,
            "session_id": self.session_id,
            "reason": self.reason,
            "expires_at": self.expires_at.isoformat(),
            "call_id": self.call_id,
            "decider": self.decider,
            "kind": self.kind,
        }


Decision: TypeAlias = bool | Literal["defer"]
Approver: TypeAlias = Literal["defer"] | Callable[[ApprovalRequest], Decision | Awaitable[Decision]]
