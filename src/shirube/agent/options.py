"""The keywords of an agent and of a run, as types that an editor can complete."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from shirube.approvals import Approver
from shirube.context import RunContext
from shirube.events import Event
from shirube.guardrails import Guardrail, Security
from shirube.messages import Message
from shirube.middleware.types import Toolset
from shirube.model.retry import Retry
from shirube.providers import Provider
from shirube.providers.credentials import ApiKey
from shirube.settings import ModelSettings
from shirube.store import Store
from shirube.tracing import Tracing

if TYPE_CHECKING:
    from shirube.agent.core import Agent
    from shirube.graph import GraphRuntime
    from shirube.knowledge import Knowledge
    from shirube.mcp import McpSelection, McpServer
    from shirube.memory import MemoryProvider
    from shirube.routing import ModelRouter
    from shirube.sessions import Session

Instructions: TypeAlias = str | Callable[[RunContext], str | Awaitable[str]]
Fields: TypeAlias = Mapping[str, Any]


class AgentOptions(TypedDict, total=False):
    """The keywords of `Agent`, besides `output`. An option group may be a dict of its fields.

    Attributes:
        description: What this agent is for, as told to agents that can hand off to or consult it.
        model: A model's name. `anthropic:…`, `gemini:…` and `local:…` also pick the provider.
            With none, each prompt is routed to a model that suits it.
        api_key: The vendor's key, or a function that is asked for it at each attempt. By default it
            is read from the vendor's usual variable.
        base_url: The address of a compatible server.
        provider: A provider to use in place of `api_key` and `base_url`.
        fallback: Providers or model names to try, in order, when the model fails.
        model_router: How to route when there is no `model`.
        tools: Functions, `Tool`s, and toolsets: objects with `tools(ctx)`.
        handoffs: Agents that this one can pass the conversation to.
        max_handoffs: Transfers in one run. Default 4.
        output_retries: Turns in which to repair an answer that does not fit `output`. Default 2.
        tool_retries: Turns in a row in which to mend a bad tool call. Default 2.
        store: A SQLite path, a `postgresql://` URL or a `Store`. By default, process memory.
        session: Binds the agent to one conversation.
        memory: `True`, `"in-memory"`, `"mem0"` or a `MemoryProvider`.
        graph: `True` or a `GraphRuntime`.
        knowledge: A folder of documents to answer from, or a `Knowledge`.
        mcp: Whether to inherit what `mcp.configure` set up (the default), or which servers to use.
        security: Switches and tunes the built-in guardrails. On by default.
        input_guardrails: Your own rails for prompts.
        output_guardrails: Your own rails for the model's text.
        tool_guardrails: Your own rails for tools' arguments and results.
        max_turns: Model replies in one run. Default 10.
        on_max_turns: `"raise"`, or `"answer"` for one more call that says what was and was not
            done. Default `"raise"` for `run`, and `"answer"` in a live conversation.
        timeout: Seconds for a whole run, or `None`. Default 300.
        retry: How failed model calls are retried.
        temperature: Sent to the models that accept it.
        max_tokens: The cap on each reply, reasoning included.
        reasoning_effort: Such as `none`, `low`, `medium` or `high`.
        settings: The other settings of each model call. The three above take precedence.
        max_cost_usd: No further model call is made once a run has cost this much.
        max_history_tokens: Roughly how much earlier conversation is sent. Default 64,000.
        approval_ttl: Seconds for which a deferred approval can be decided. Default seven days.
        escalation: Offer the model `transfer_to_human`, in runs that have a `session_id`.
        escalation_timeout: Seconds that a user waits for staff before the agent is back.
            Default 900.
        tracing: What is recorded about runs.
        plugins: Objects with hooks, which observe a run.
        middleware: Objects that change or wrap model calls and tools. The first is outermost.
        features: Your own settings, readable as `ctx.features`.
    """

    description: str
    model: str | None
    api_key: ApiKey | None
    base_url: str | None
    provider: Provider | None
    fallback: Provider | str | Sequence[Provider | str] | None
    model_router: "ModelRouter | Fields | None"
    tools: Sequence[Callable[..., Any] | Toolset]
    handoffs: Sequence["Agent[Any]"]
    max_handoffs: int
    output_retries: int
    tool_retries: int
    store: Store | str | os.PathLike[str] | None
    session: "Session | None"
    memory: "bool | str | MemoryProvider | Fields | None"
    graph: "bool | GraphRuntime | Fields | None"
    knowledge: "str | os.PathLike[str] | Knowledge | None"
    mcp: "bool | Sequence[McpServer | Fields] | McpSelection | Fields"
    security: bool | Security | Fields
    input_guardrails: Sequence[Guardrail]
    output_guardrails: Sequence[Guardrail]
    tool_guardrails: Sequence[Guardrail]
    max_turns: int
    on_max_turns: Literal["raise", "answer"]
    timeout: float | None
    retry: Retry | Fields | None
    temperature: float | None
    max_tokens: int | None
    reasoning_effort: str | None
    settings: ModelSettings | Fields | None
    max_cost_usd: float | None
    max_history_tokens: int
    approval_ttl: float
    escalation: bool
    escalation_timeout: float
    tracing: bool | Tracing | Fields | None
    plugins: Sequence[object]
    middleware: Sequence[object]
    features: Fields


class TurnOptions(TypedDict, total=False):
    """The keywords that `run` shares with `approve`, `deny`, `confirm` and `resolve`.

    Attributes:
        deps: Anything that your tools need, readable as `ctx.deps`.
        approval: `"defer"`, or a function of an `ApprovalRequest` that returns `True`, `False` or
            `"defer"`. With none, a call that needs approval is denied.
        on_event: Called with each event. The model's text is then streamed.
        abort_signal: Set it to stop the run with `AbortError`.
        finish_tools: If the run is aborted or cancelled, a tool that has begun and is not
            `read_only` finishes and is recorded, unless the run's `timeout` passes or it is
            cancelled again.
    """

    deps: Any
    approval: Approver | None
    on_event: Callable[[Event], object] | None
    abort_signal: asyncio.Event | threading.Event | None
    finish_tools: bool


class RunOptions(TurnOptions, total=False):
    """The keywords of `run`, which include those of `TurnOptions`.

    Attributes:
        user_id: Whom the run serves. It scopes sessions, placeholders, memory and the graph.
        session_id: The conversation to continue.
        history: Earlier messages, for a run with no session.
        metadata: Your own JSON values, readable as `ctx.metadata`.
        run_id: Makes the run safe to retry: a known id resumes, or returns its result.
    """

    user_id: str | None
    session_id: str | None
    history: Sequence[Message | Fields] | None
    metadata: Fields | None
    run_id: str | None
