"""Every error that Shirube raises. Each message says what happened and what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from shirube._secrets import strip_secrets
from shirube.messages import Message
from shirube.traces import Trace
from shirube.usage import Usage

ModelErrorKind = Literal[
    "auth",
    "quota",
    "not_found",
    "bad_request",
    "context_overflow",
    "refusal",
    "truncated",
    "rate_limit",
    "overloaded",
    "server",
    "connection",
    "timeout",
    "bad_response",
]
_PASSING = frozenset(
    {"rate_limit", "overloaded", "server", "connection", "timeout", "bad_response"}
)


@dataclass(frozen=True, slots=True)
class PartialRun:
    """What a run had done when it failed. Personal data in it is masked."""

    run_id: str
    messages: list[Message]
    usage: Usage
    traces: list[Trace]
    turns: int


class ShirubeError(Exception):
    """The base of all Shirube's errors.

    Attributes:
        code: A stable name for the kind of error.
        partial: The run so far, or `None` when no run was under way.
    """

    code: ClassVar[str] = "shirube_error"
    partial: PartialRun | None = None


class ConfigError(ShirubeError):
    """An option is misspelt, missing or impossible."""

    code = "config_error"


class ModelError(ShirubeError):
    """A model gave no usable reply.

    Attributes:
        kind: What went wrong, in the same words for every vendor.
        status: The HTTP status, if there was one.
        retry_after: Seconds that the vendor asked us to wait.
        retryable: Whether the same request could succeed later.
        causes: When a chain of models failed, the last error of each.
    """

    code = "model_error"

    def __init__(
        self,
        message: str,
        *,
        kind: ModelErrorKind = "server",
        status: int | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
        causes: Sequence["ModelError"] = (),
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.retryable = kind in _PASSING if retryable is None else retryable
        self.causes = tuple(causes)


class ToolError(ShirubeError):
    """The model kept calling a tool wrongly. `tool` is the name that it used."""

    code = "tool_error"

    def __init__(self, message: str, *, tool: str = "") -> None:
        super().__init__(message)
        self.tool = tool


class OutcomeUnknownError(ShirubeError):
    """Raise this from a tool that cannot tell whether its side effect happened.

    The call is then in doubt, and the tool is not run again without approval.
    """

    code = "outcome_unknown"


class GuardrailTripwireError(ShirubeError):
    """A guardrail stopped the run. The blocked text is not kept, here or anywhere."""

    code = "guardrail_tripwire"

    def __init__(
        self, message: str, *, guardrail: str = "", stage: str = "", reason: str = ""
    ) -> None:
        super().__init__(message)
        self.guardrail = guardrail
        self.stage = stage
        self.reason = reason


class OutputValidationError(ShirubeError):
    """The answer did not fit `output=`, even after repair. `raw` is its last text."""

    code = "output_validation"

    def __init__(self, message: str, *, raw: str = "") -> None:
        super().__init__(message)
        self.raw = raw


class MaxTurnsError(ShirubeError):
    """The run used `max_turns` model calls without reaching an answer."""

    code = "max_turns"


class RunTimeoutError(ShirubeError, TimeoutError):
    """The run passed its deadline."""

    code = "timeout"


class AbortError(ShirubeError):
    """The run's `abort_signal` was set."""

    code = "aborted"


class BudgetError(ShirubeError):
    """The run has spent `max_cost_usd`."""

    code = "budget_exceeded"


class ApprovalError(ShirubeError):
    """An approval is unknown, expired, already decided or still awaited."""

    code = "approval_error"


class RunConflictError(ConfigError):
    """A `run_id` or a bound session already belongs to another user or prompt."""

    code = "run_conflict"


class EscalatedError(RunConflictError):
    """A run was refused, because its conversation is with staff or waiting for them."""


class StoreError(ShirubeError):
    """A store or session could not be read or written. Nothing in it was destroyed."""

    code = "store_error"


class SessionErasedError(StoreError):
    """A session was cleared, or its user forgotten, while a run waited for it."""


class MemoryStoreError(ShirubeError):
    """A memory backend failed."""

    code = "memory_error"


class McpError(ShirubeError):
    """An MCP server could not be reached or used. `server` is its name."""

    code = "mcp_error"

    def __init__(self, message: str, *, server: str = "") -> None:
        super().__init__(message)
        self.server = server


def error_to_dict(error: BaseException) -> dict[str, str]:
    """An error's code and text. Another library's text has not been masked, so it is left out."""
    if isinstance(error, ShirubeError):
        return {"code": error.code, "message": strip_secrets(str(error))}
    return {"code": "internal_error", "message": f"The run stopped with {type(error).__name__}."}
