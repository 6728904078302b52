"""Ask a model for exactly one of a fixed set of answers."""

from shirube.decisions.claude import ClaudeRunnerConfig, SimpleClaudeRunner
from shirube.decisions.errors import (
    AbortedError,
    InvalidConfigError,
    InvalidResponseError,
    MaxTurnsExceededError,
    NoResponseError,
    SessionError,
    SimpleAgentError,
    SimpleAgentErrorCode,
    SimpleAgentTimeoutError,
)
from shirube.decisions.options import SimpleAgentQueryOptions, SimpleAgentRunnerConfig
from shirube.decisions.progress import (
    ProgressEvent,
    ResponseDetected,
    Started,
    Thinking,
    ToolUse,
    Validating,
)
from shirube.decisions.provider import ProviderRunnerConfig, SimpleProviderRunner, decide
from shirube.decisions.runner import SimpleAgentResult, SimpleAgentRunner

__all__ = [
    "AbortedError",
    "ClaudeRunnerConfig",
    "InvalidConfigError",
    "InvalidResponseError",
    "MaxTurnsExceededError",
    "NoResponseError",
    "ProgressEvent",
    "ProviderRunnerConfig",
    "ResponseDetected",
    "SessionError",
    "SimpleAgentError",
    "SimpleAgentErrorCode",
    "SimpleAgentQueryOptions",
    "SimpleAgentResult",
    "SimpleAgentRunner",
    "SimpleAgentRunnerConfig",
    "SimpleAgentTimeoutError",
    "SimpleClaudeRunner",
    "SimpleProviderRunner",
    "Started",
    "Thinking",
    "ToolUse",
    "Validating",
    "decide",
]
