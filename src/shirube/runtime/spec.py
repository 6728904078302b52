"""What the loop is given: an agent with every option resolved, and one request to it."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from shirube.approvals import Approver
from shirube.context import RunContext
from shirube.events import Event
from shirube.guardrails.runner import GuardrailConfig
from shirube.messages import Content, Message
from shirube.middleware.types import Toolset
from shirube.model.chain import FallbackChain
from shirube.runtime.middleware import Chain
from shirube.runtime.plugins import Hooks
from shirube.settings import ModelSettings
from shirube.store import Store
from shirube.store.records import Claim, StoredApproval
from shirube.tools import Tool
from shirube.tracing import Tracing

if TYPE_CHECKING:
    from shirube.graph import GraphRuntime
    from shirube.knowledge import Knowledge
    from shirube.memory import MemoryProvider
    from shirube.middleware.recall import Recall
    from shirube.model.output import Output
    from shirube.routing import ModelRouter
    from shirube.runtime.control import Control
    from shirube.sessions.binding import Binding
    from shirube.store.leases import SessionLease


class RemoteTools(Protocol):
    """Tools that are only known after a connection has been made, as an MCP server's are."""

    async def tools(self, skipped: Callable[[str], None]) -> Sequence[Tool]:
        """Connect if need be, and list. `skipped` is told why an optional source is missing."""
        ...

    async def close(self) -> None:
        """Disconnect. A later `tools` connects again."""
        ...


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class AgentSpec:
    # These follow the active agent through handoffs.
    name: str
    description: str
    instructions: str | Callable[[RunContext], Any]
    models: FallbackChain
    router: "ModelRouter | None"
    settings: ModelSettings
    tools: Mapping[str, Tool]
    toolsets: Sequence[Toolset]
    remote_tools: RemoteTools | None
    handoffs: Mapping[str, "AgentSpec"]  # By the name of the tool that transfers.
    rails: GuardrailConfig
    middleware: Chain
    knowledge: "Knowledge | None"  # Its retrieval is the first of `middleware`.
    features: Mapping[str, Any]
    output: "Output | None"

    # These are the entry agent's for the whole run.
    max_turns: int
    on_max_turns: Literal["raise", "answer"] | None
    max_handoffs: int
    max_cost_usd: float | None
    max_history_tokens: int
    timeout: float | None
    tool_retries: int
    output_retries: int
    approval_ttl: float
    escalation_timeout: float
    store: Store
    session: "Binding | None"
    memory: "MemoryProvider | None"
    graph: "GraphRuntime | None"
    recall: "Recall | None"
    built_in: Chain  # The context window and recall, which come before any other middleware.
    tracing: Tracing
    hooks: Hooks

    _memo: dict[Any, Any] = field(default_factory=dict, init=False)

    def reachable(self) -> Iterator[list["AgentSpec"]]:
        """The shortest path of handoffs to each agent that a run can reach, this one first."""
        paths, seen = deque([[self]]), {id(self)}
        while paths:
            yield (path := paths.popleft())
            for target in path[-1].handoffs.values():
                if id(target) not in seen and all(target.name != each.name for each in path):
                    seen.add(id(target))
                    paths.append([*path, target])

    def path_to(self, name: str) -> list["AgentSpec"] | None:
        """The handoffs that lead to the agent `name`, or `None` if none do."""
        return next((path[1:] for path in self.reachable() if path[-1].name == name), None)

    def agent_named(self, name: str) -> "AgentSpec":
        """The agent `name`, or this one if no handoff leads there any more."""
        return (self.path_to(name) or [self])[-1]

    def involved(self) -> Iterator["AgentSpec"]:
        """Every agent that a run can reach, by handoffs or by consulting."""
        for *_, agent in self.reachable():
            yield agent
            for tool in agent.tools.values():
                if tool._agent:
                    yield from tool._agent.spec.involved()


class Consulted(NamedTuple):
    """The agent behind a tool that `as_tool` made, and whether `read_only` follows from it."""

    spec: AgentSpec
    infers_read_only: bool


class ApprovalDecision(NamedTuple):
    """An answer to a pending request, which a run is to carry out.

    Attributes:
        result: What an external tool gave.
        has_deps: Whether the caller said what the `deps` are, even if they are `None`.
    """

    request: StoredApproval
    claim: Claim
    result: Any = None
    has_deps: bool = False


class RunRequest(NamedTuple):
    """The arguments of one run, checked. A run starts from either a prompt or a decision.

    A live conversation's run has neither. Its `control` gives it the messages that were sent, and
    it comes with the session's `lease`.
    """

    prompt: Content = ""
    decision: ApprovalDecision | None = None
    user_id: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    history: Sequence[Message] = ()
    metadata: Mapping[str, Any] | None = None
    deps: Any = None
    approval: Approver | None = None
    on_event: Callable[[Event], object] | None = None
    abort_signal: asyncio.Event | threading.Event | None = None
    finish_tools: bool = False
    stream: bool = False
    control: "Control | None" = None
    lease: "SessionLease | None" = None
