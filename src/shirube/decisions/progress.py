"""What a query reports to `on_progress`. Use `match` on the classes, or compare `event.type`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class Started:
    """The first event of every query. The result has the same `session_id`."""

    type: ClassVar[Literal["started"]] = "started"
    session_id: str


@dataclass(frozen=True, slots=True)
class Thinking:
    """The model has written some text."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str


@dataclass(frozen=True, slots=True)
class ToolUse:
    """The model has asked for a tool. It may yet be refused."""

    type: ClassVar[Literal["tool-use"]] = "tool-use"
    tool_name: str
    input: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ResponseDetected:
    """The agent has finished, and this is what it said."""

    type: ClassVar[Literal["response-detected"]] = "response-detected"
    candidate_response: str


@dataclass(frozen=True, slots=True)
class Validating:
    """That reply is being compared with the choices."""

    type: ClassVar[Literal["validating"]] = "validating"
    response: str


ProgressEvent: TypeAlias = Started | Thinking | ToolUse | ResponseDetected | Validating
"""Any event that `on_progress` is given."""
