"""What a run returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from shirube.approvals import ApprovalRequest
from shirube.citations import Citation
from shirube.events import Event, RunCompleted
from shirube.messages import Message
from shirube.traces import Trace, Verdict
from shirube.usage import Usage

OutputT = TypeVar("OutputT", default=None, covariant=True)
FinishReason: TypeAlias = Literal["stop", "length", "max_turns", "blocked", "escalated"]


@dataclass(frozen=True, slots=True, eq=False)
class RunResult(Generic[OutputT]):
    """A finished run.

    Attributes:
        output: The answer, as the user may see it.
        agent_name: The agent that gave it.
        handoffs: Each transfer, as `"triage->billing"`.
        model: The last model that was called.
        complexity: The prompt's label, if routing chose the model.
        usage: The tokens of every model call, the classifier's included.
        turns: How many times the model replied.
        duration_ms: How long the run took.
        run_id: The run's id.
        guardrails: What each guardrail decided.
        traces: The run's timed steps.
        messages: The conversation, masked. It can be passed back as `history=`.
        approvals: The calls that this run deferred.
        finish_reason: `stop` for a whole answer. Otherwise `length` if the token limit cut it off,
            `max_turns` if it says what was left undone, `blocked` if it is a guardrail's reason,
            or `escalated` if a person has been asked to take over.
    """

    output: str
    agent_name: str
    handoffs: list[str]
    model: str | None
    complexity: str | None
    usage: Usage
    turns: int
    duration_ms: float
    run_id: str
    guardrails: list[Verdict] = field(repr=False)
    traces: list[Trace] = field(repr=False)
    _events: tuple[Event, ...] = field(repr=False)
    messages: list[Message] = field(repr=False)
    approvals: list[ApprovalRequest]
    _parsed: OutputT | Exception = field(repr=False)
    _cost: Callable[[], float | None] = field(repr=False)
    finish_reason: FinishReason = "stop"
    _citations: tuple[Citation, ...] = field(default=(), repr=False)

    @property
    def events(self) -> list[Event]:
        """Everything that the run reported."""
        # The last event holds this result. To keep it would make a cycle.
        return [*self._events, RunCompleted(self)]

    @property
    def citations(self) -> list[Citation]:
        """A citation for each marker in the answer, if the agent has knowledge."""
        return list(self._citations)

    @property
    def output_parsed(self) -> OutputT:
        """The answer as the agent's `output=` type, with every real value; otherwise `None`.

        Raises:
            ApprovalError: The run ended with approvals pending, so there is no such answer yet.
            OutputValidationError: A guardrail's reason took the place of the answer.
        """
        if isinstance(self._parsed, Exception):
            raise self._parsed
        return self._parsed

    @property
    def cost_usd(self) -> float | None:
        """The run's cost at list prices, or `None` if any model's price is unknown."""
        return self._cost()

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON values, less its lists of detail and `output_parsed`.

        It is for you and your staff: it has the cost, and the real arguments of `approvals`.
        """
        return {
            "run_id": self.run_id,
            "output": self.output,
            "finish_reason": self.finish_reason,
            "agent_name": self.agent_name,
            "handoffs": list(self.handoffs),
            "model": self.model,
            "complexity": self.complexity,
            "usage": self.usage.to_dict(),
            "cost_usd": self.cost_usd,
            "turns": self.turns,
            "duration_ms": self.duration_ms,
            "approvals": [request.to_dict() for request in self.approvals],
            "citations": [citation.to_dict() for citation in self.citations],
        }
