"""What tools, instructions, guardrails, plugins and middleware know about their run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

if TYPE_CHECKING:
    from shirube.middleware.types import CurrentRun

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
        state: JSON values that you may change, up to 256 kB. They are masked and saved with the
            session, so the next run finds placeholders in place of personal data.
        agent_name: The agent that is active.
        run: What middleware can ask of the run. It is `None` outside a run.
    """

    user_id: str | None = None
    session_id: str | None = None
    run_id: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    deps: DepsT = field(default=None, repr=False)  # type: ignore[assignment]
    features: Mapping[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    agent_name: str = ""
    run: CurrentRun = field(default=None, repr=False, compare=False)  # type: ignore[assignment]
