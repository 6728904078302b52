"""What happened in one trial. Its text holds real values, as the user and the tools saw them."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from shirube.citations import Citation
from shirube.model.cost import Charge, price
from shirube.results import RunResult

_LONGEST_SHOWN = 300


@dataclass(frozen=True, slots=True)
class Said:
    """A message of the user's, or an answer of the agent's."""

    role: Literal["user", "assistant"]
    text: str

    def __str__(self) -> str:
        return f"{self.role}: {self.text}"


@dataclass(slots=True)
class Call:
    """A valid call that the model made.

    Attributes:
        name: The tool.
        arguments: Its validated arguments, as JSON values.
        status: `ok` or `error` if it was answered; `denied` or `pending` if approval held it; or
            `refused` if no stub fits and it may not run.
        result: What the stub or the tool gave, or its error.
        nested: Whether an agent that was being consulted made it.
    """

    name: str
    arguments: Mapping[str, Any]
    status: Literal["ok", "error", "denied", "pending", "refused"] = "ok"
    result: Any = None
    nested: bool = False

    def __str__(self) -> str:
        held = "" if self.status == "ok" else f" [{self.status}]"
        return signature(self.name, self.arguments) + held


@dataclass(frozen=True, slots=True)
class Failure:
    """What was expected, beside what happened."""

    expected: str
    happened: str

    def __str__(self) -> str:
        happened = self.happened.replace("\n", "\n          ")
        return f"expected: {self.expected}\nhappened: {happened}"


@dataclass(slots=True)
class Spending:
    """Model calls, which are priced only when someone asks. `known` is a stored report's figure."""

    charges: list[Charge] = field(default_factory=list)
    known: float | None = 0.0

    @property
    def usd(self) -> float | None:
        return total([self.known, *map(price, self.charges)])


@dataclass(slots=True, eq=False)
class Trial:
    """One play of one case. A check is given it once the conversation is over.

    Attributes:
        case: The case's name.
        number: Which of its trials this is, counting from 1.
        steps: The messages, calls and answers, in order.
        failures: Each expectation that was not met.
        error: What kept the trial from being graded, such as a judge that did not answer.
        handoffs: Each transfer, as `"triage->billing"`.
        escalated: Whether the agent asked for a person.
        citations: Those of all the answers.
        turns: How many times the agent's model replied.
        duration_ms: How long the trial took.
        results: Each run's `RunResult`. A report that was read from JSON has none.
    """

    case: str
    number: int = 1
    steps: list[Said | Call] = field(default_factory=list, repr=False)
    failures: list[Failure] = field(default_factory=list)
    error: str | None = None
    handoffs: list[str] = field(default_factory=list)
    escalated: bool = False
    citations: list[Citation] = field(default_factory=list, repr=False)
    turns: int = 0
    duration_ms: float = 0.0
    results: list[RunResult[Any]] = field(default_factory=list, repr=False)
    _agent_spending: Spending = field(default_factory=Spending, repr=False)
    _grading_spending: Spending = field(default_factory=Spending, repr=False)

    @property
    def status(self) -> Literal["passed", "failed", "error"]:
        """An `error` says nothing about the agent, so it counts as neither of the others."""
        return "failed" if self.failures else "error" if self.error else "passed"

    @property
    def passed(self) -> bool:
        """Whether every expectation was met."""
        return self.status == "passed"

    @property
    def calls(self) -> list[Call]:
        """The calls of the agent, its specialists and those that it consulted, in order."""
        return [step for step in self.steps if isinstance(step, Call)]

    @property
    def answers(self) -> list[str]:
        """All that the user was told."""
        return [s.text for s in self.steps if isinstance(s, Said) and s.role == "assistant"]

    @property
    def output(self) -> str:
        """The last answer."""
        return "".join(self.answers[-1:])

    @property
    def cost_usd(self) -> float | None:
        """What the agent's model calls cost, or `None` if a price is unknown."""
        return self._agent_spending.usd

    @property
    def grading_cost_usd(self) -> float | None:
        """What the simulated user and the judges cost."""
        return self._grading_spending.usd

    def explain(self) -> str:
        """Why the trial did not pass."""
        error = [f"not graded: {self.error}"] if self.error else []
        return "\n".join([*map(str, self.failures), *error])

    def transcript(self) -> str:
        """The conversation, a line for each step."""
        return "\n".join(
            f"call: {step} -> {shown(step.result)}" if isinstance(step, Call) else str(step)
            for step in self.steps
        )

    def to_dict(self) -> dict[str, Any]:
        """The trial as JSON values, without `results`."""
        return {
            "case": self.case,
            "number": self.number,
            "status": self.status,
            "failures": [*map(asdict, self.failures)],
            "error": self.error,
            "steps": [{"role": "call", **asdict(step)} for step in self.steps],
            "handoffs": list(self.handoffs),
            "escalated": self.escalated,
            "citations": [citation.to_dict() for citation in self.citations],
            "turns": self.turns,
            "duration_ms": self.duration_ms,
            "cost_usd": self.cost_usd,
            "grading_cost_usd": self.grading_cost_usd,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        plain = ("case", "number", "error", "handoffs", "escalated", "turns", "duration_ms")
        return cls(
            **{name: data[name] for name in plain},
            steps=[*map(_step_from_json, data["steps"])],
            failures=[Failure(**failure) for failure in data["failures"]],
            citations=[*map(Citation.from_dict, data["citations"])],
            _agent_spending=Spending(known=data["cost_usd"]),
            _grading_spending=Spending(known=data["grading_cost_usd"]),
        )


def _step_from_json(data: Mapping[str, Any]) -> Said | Call:
    if data["role"] == "call":
        return Call(data["name"], data["arguments"], data["status"], data["result"], data["nested"])
    return Said(data["role"], data["text"])


def total(costs: list[float | None]) -> float | None:
    """The sum, unless any part is unknown."""
    return None if None in costs else sum(filter(None, costs), 0.0)


def signature(name: str, arguments: Mapping[str, Any]) -> str:
    """A call as one would write it, such as `refund(order_id="9")`."""
    return f"{name}({', '.join(f'{key}={shown(value, None)}' for key, value in arguments.items())})"


def shown(value: Any, longest: int | None = _LONGEST_SHOWN) -> str:
    """A value as JSON, for a person to read."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if longest is None or len(text) <= longest else f"{text[:longest]}…"
