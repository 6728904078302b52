"""Why a query gave no decision. There is one class for each code."""

from collections.abc import Sequence
from enum import StrEnum
from typing import ClassVar

from shirube.errors import AbortError, ConfigError, MaxTurnsError, RunTimeoutError, ShirubeError
from shirube.messages import Message


class SimpleAgentErrorCode(StrEnum):
    """The values of `SimpleAgentError.code`. Each equals its own name as text."""

    INVALID_RESPONSE = "INVALID_RESPONSE"
    TIMEOUT = "TIMEOUT"
    NO_RESPONSE = "NO_RESPONSE"
    SESSION_ERROR = "SESSION_ERROR"
    INVALID_CONFIG = "INVALID_CONFIG"
    ABORTED = "ABORTED"
    MAX_TURNS_EXCEEDED = "MAX_TURNS_EXCEEDED"


class SimpleAgentError(ShirubeError):
    """The base of every error that a decision runner raises.

    Attributes:
        code: Which kind it is.
        messages: What had been said, as far as the backend reported it.
    """

    code: ClassVar[SimpleAgentErrorCode] = SimpleAgentErrorCode.SESSION_ERROR
    messages: Sequence[Message] = ()


class InvalidResponseError(SimpleAgentError):
    """The reply was not one of the choices, even after its repair turn.

    Attributes:
        received_response: The last reply.
        valid_responses: The choices, as the model was given them.
    """

    code = SimpleAgentErrorCode.INVALID_RESPONSE

    def __init__(
        self, message: str, *, received_response: str = "", valid_responses: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.received_response = received_response
        self.valid_responses = list(valid_responses)


class SimpleAgentTimeoutError(SimpleAgentError, RunTimeoutError):
    """The query passed its deadline, which `timeout_ms` gives. Also a builtin `TimeoutError`."""

    code = SimpleAgentErrorCode.TIMEOUT

    def __init__(self, message: str, *, timeout_ms: float = 0) -> None:
        super().__init__(message)
        self.timeout_ms = timeout_ms


class NoResponseError(SimpleAgentError):
    """The agent finished without saying anything."""

    code = SimpleAgentErrorCode.NO_RESPONSE


class MaxTurnsExceededError(SimpleAgentError, MaxTurnsError):
    """The agent was still using tools after `max_turns` replies."""

    code = SimpleAgentErrorCode.MAX_TURNS_EXCEEDED

    def __init__(self, message: str, *, max_turns: int = 0) -> None:
        super().__init__(message)
        self.max_turns = max_turns


class SessionError(SimpleAgentError):
    """The backend failed. `cause` is its own error."""

    code = SimpleAgentErrorCode.SESSION_ERROR

    def __init__(self, message: str, *, cause: BaseException | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class InvalidConfigError(SimpleAgentError, ConfigError):
    """An option of a runner or a query is misspelt, missing or impossible."""

    code = SimpleAgentErrorCode.INVALID_CONFIG


class AbortedError(SimpleAgentError, AbortError):
    """The query's `abort_signal` was set."""

    code = SimpleAgentErrorCode.ABORTED


def out_of_turns(max_turns: int) -> MaxTurnsExceededError:
    return MaxTurnsExceededError(
        f"The agent had not decided after {max_turns} turns. Raise max_turns=, or put what it "
        "needs in context=.",
        max_turns=max_turns,
    )
