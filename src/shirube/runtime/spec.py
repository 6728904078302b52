"""What the loop is given: an agent with every option resolved, and one request to it."""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shirube.approvals import Approver
from shirube.context import RunContext
from shirube.events import Event
from shirube.guardrails.runner import GuardrailConfig
from shirube.messages import Content, Message
from shirube.model.chain import FallbackChain
from shirube.model.output import Output
from shirube.runtime.plugins import Hooks
from shirube.runtime.toolsets import Toolset
from shirube.store import Store
from shirube.store.records import Claim, StoredApproval
from shirube.tools import Tool
from shirube.tracing import Tracing

if TYPE_CHECKING:
    from shirube.graph import GraphRuntime
    from shirube.memory import MemoryProvider
    from shirube.routing import ModelRouter
    from shirube.sessions.binding import Binding


@dataclass(frozen=True, slots=True, eq=False, repr=False, kw_only=True)
class AgentSpec:
    # These follow the active agent through handoffs.
    name: str
    description: str
    instructions: str | Callable[[RunContext], Any]
    models: FallbackChain
    router: "ModelRouter | None"
    temperature: float | None
    max_tokens: int | None
    reasoning_effort: str | None
    tools: Mapping[str, Tool]
    toolset: Toolset | None
    handoffs: Mapping[str, "AgentSpec"]  # By the name of the tool that transfers.
    rails: GuardrailConfig
    features: Mapping[str, Any]
    output: Output | None

    # These are the entry agent's for the whole run.
    max_turns: int
    max_handoffs: int
    max_cost_usd: float | None
    max_history_tokens: int
    timeout: float | None
    tool_retries: int
    output_retries: int
    approval_ttl: float
    store: Store
    session: "Binding | None"
    memory: "MemoryProvider | None"
    graph: "GraphRuntime | None"
    tracing: Tracing
    hooks: Hooks

    _memo: dict[Any, Any] = field(default_factory=dict, init=False)


class Ruling(NamedTuple):
    """A person's decision on a deferred call, which a run is to carry out."""

    approval: StoredApproval
    claim: Claim


class RunRequest(NamedTuple):
    """The arguments of one run, checked. A run starts from either a prompt or a ruling."""

    prompt: Content = ""
    ruling: Ruling | None = None
    user_id: str | None = None
    session_id: str | None = None
    run_id: str | None = None
    history: Sequence[Message] = ()
    metadata: Mapping[str, Any] | None = None
    deps: Any = None
    approval: Approver | None = None
    on_event: Callable[[Event], object] | None = None
    abort_signal: asyncio.Event | threading.Event | None = None
    stream: bool = False
