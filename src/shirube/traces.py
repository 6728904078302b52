"""What a run records about itself: timed steps, and what each guardrail decided."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(slots=True)
class Trace:
    """One timed step of a run. Personal data in it is masked.

    Attributes:
        name: `run`, `route`, `model.call`, `tool.call`, `handoff`, `guardrail`, `history.trim`,
            `mcp.skipped`, `memory.search`, `memory.add`, `graph.read` or `graph.queue`. The
            graph's workers record `graph.extract`, `graph.relate` and `graph.maintain`.
        started_at: Seconds since the epoch.
        duration_ms: How long the step took.
        error: Why the step failed, or `None`.
        data: The step's details, as JSON values.
    """

    name: str
    started_at: float
    duration_ms: float = 0.0
    error: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What one guardrail decided about one text. It never holds the text.

    Attributes:
        name: The guardrail's name.
        stage: Where the text was checked.
        action: What was done with it.
        reason: Why, if the guardrail said.
        tripwire_triggered: Whether the verdict ended the run.
        tool: The tool whose arguments or result were checked.
        rule: Which rule of a built-in guardrail matched. For the developer, not the user.
        option: The setting that would let such a text pass. For the developer, not the user.
    """

    name: str
    stage: Literal["input", "output", "tool"]
    action: Literal["allow", "redact", "block"]
    reason: str | None = None
    tripwire_triggered: bool = False
    tool: str | None = None
    rule: str | None = field(default=None, compare=False)
    option: str | None = field(default=None, compare=False)
