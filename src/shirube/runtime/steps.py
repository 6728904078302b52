"""What a run can do next. Each step returns one of these, and `loop.py` acts on it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from shirube.messages import ToolCall
from shirube.results import FinishReason
from shirube.runtime.gate import Outcome
from shirube.runtime.spec import AgentSpec, ApprovalDecision
from shirube.tools import Tool


@dataclass(frozen=True, slots=True)
class AskModel:
    """Ask the active agent's model about the conversation as it stands."""


@dataclass(frozen=True, slots=True)
class RunTools:
    """Give a result to each call of the reply that was last added to the conversation.

    Attributes:
        calls: The calls as they were made, before any masking.
        offered: The only tools that may run, by name.
        added: The names of those that middleware supplied.
        settled: The outcomes of calls that are not to run, by their id.
        decision: What a person said about the one call, which was deferred.
    """

    calls: Sequence[ToolCall]
    offered: Mapping[str, Tool]
    added: Collection[str] = ()
    settled: Mapping[str, Outcome] = field(default_factory=dict)
    decision: ApprovalDecision | None = None


@dataclass(frozen=True, slots=True)
class HandOff:
    """Make another agent the active one."""

    specialist: AgentSpec


@dataclass(frozen=True, slots=True)
class Finish:
    """The run has its answer.

    Attributes:
        shown: The answer as the user sees it.
        masked: The answer as it is stored.
        parsed: Its typed value or, if there is none to give, the exception that says why.
        replayed: The run had finished before, and is only being reported again.
    """

    shown: str
    masked: str
    parsed: Any = None
    reason: FinishReason = "stop"
    replayed: bool = False


Step: TypeAlias = AskModel | RunTools | HandOff | Finish
