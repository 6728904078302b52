"""What tools, instructions, guardrails and plugins know about the run that they are in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

DepsT = TypeVar("DepsT", default=Any)


@dataclass(frozen=True, slots=True)
class RunContext(Generic[DepsT]):
    """One run's identity and inputs. A tool gets it by annotating a parameter with this type.

    Attributes:
        user_id: Whom the run serves.
        session_id: The conversation that it belongs to.
        run_id: Its own id.
        metadata: The `metadata=` of the run.
        deps: The `deps=` of the run: your clients and connections. Never stored or sent.
        features: The `features=` of the agent.
        idempotency_key: Inside a tool, a key that is the same for every identical call in this
            conversation. Pass it to payment APIs and the like.
    """

    user_id: str | None = None
    session_id: str | None = None
    run_id: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    deps: DepsT = field(default=None, repr=False)  # type: ignore[assignment]
    features: Mapping[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
