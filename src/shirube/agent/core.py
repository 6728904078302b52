"""`Agent`: what a user builds, and every way to run it."""

import copy
import inspect
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar, Unpack, overload

from shirube._concurrency import run_blocking, settle
from shirube._observers import log
from shirube.agent import service, user_data
from shirube.agent.builder import AgentBuilder
from shirube.agent.options import AgentOptions, Instructions, RunOptions, TurnOptions
from shirube.agent.resolving import listed_once, resolve
from shirube.agent.stream import RunStream
from shirube.approvals import ApprovalRequest
from shirube.context import RunContext
from shirube.messages import Content
from shirube.results import OutputT, RunResult
from shirube.runtime.driver import wait_for_after_runs
from shirube.runtime.nested import run_nested
from shirube.runtime.spec import Consulted
from shirube.runtime.toolsets import only_reads, transfer_name
from shirube.store import Store
from shirube.store.records import Closed
from shirube.tools.definition import Tool, ToolOptions, tool

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from shirube.conversations import Conversation, ConversationInfo, Status
    from shirube.graph import GraphRuntime
    from shirube.knowledge import Knowledge
    from shirube.memory import MemoryProvider

T = TypeVar("T")

_SECONDS_TO_DRAIN = 10


class Agent(Generic[OutputT]):
    """Instructions, a model and tools. It never changes, so one agent can serve all your users.

    Args:
        name: Identifies the agent in handoffs, traces and approvals.
        instructions: The system prompt, or a function of the `RunContext` that returns it.
        output: The type of `result.output_parsed`: anything that pydantic can validate.
        **options: See `AgentOptions`.

    Raises:
        ConfigError: An option is misspelt or impossible.
    """

    __slots__ = ("__weakref__", "_keywords", "_spec")

    @overload
    def __init__(
        self: "Agent[None]",
        name: str,
        instructions: Instructions = "",
        *,
        output: None = None,
        **options: Unpack[AgentOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: "Agent[T]",
        name: str,
        instructions: Instructions = "",
        *,
        output: "TypeForm[T]",
        **options: Unpack[AgentOptions],
    ) -> None: ...
    def __init__(
        self,
        name: str = "",
        instructions: Instructions = "",
        *,
        output: Any = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        keywords = {"name": name, "instructions": instructions, "output": output, **options}
        self._keywords = listed_once(keywords)
        self._spec = resolve(self._keywords)
        self._announce()

    def _announce(self) -> None:
        for hook in self._spec.hooks.on_build:
            if inspect.isawaitable(outcome := hook(self)):
                run_blocking(settle(outcome))

    @overload
    @classmethod
    def create(
        cls, *, name: str, instructions: Instructions = "", **options: Unpack[AgentOptions]
    ) -> "Agent[None]": ...
    @overload
    @classmethod
    def create(
        cls,
        *,
        name: str,
        instructions: Instructions = "",
        output: "TypeForm[T]",
        **options: Unpack[AgentOptions],
    ) -> "Agent[T]": ...
    @classmethod
    def create(cls, **keywords: Any) -> "Agent[Any]":
        """The same as the constructor."""
        return cls(**keywords)

    @classmethod
    def builder(cls) -> AgentBuilder[None]:
        """Build an agent by chained calls, such as `.name("a").tool(search).build()`."""
        return AgentBuilder(cls)

    @overload
    def replace(
        self, *, name: str = ..., instructions: Instructions = ..., **options: Unpack[AgentOptions]
    ) -> Self: ...
    @overload
    def replace(
        self,
        *,
        name: str = ...,
        instructions: Instructions = ...,
        output: "TypeForm[T]",
        **options: Unpack[AgentOptions],
    ) -> "Agent[T]": ...
    def replace(self, **changes: Any) -> "Agent[Any]":
        """A copy with these keywords changed. It is cheap enough to make for every request.

        It shares the store, providers, memory and MCP connections that the changes leave alone.
        """
        other = copy.copy(self)
        other._keywords = self._keywords | listed_once(changes)
        other._spec = resolve(other._keywords, self._spec, changes.keys())
        if "plugins" in changes:
            other._announce()
        return other

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    @property
    def name(self) -> str:
        """The agent's name."""
        return self._spec.name

    @property
    def store(self) -> Store:
        """The store in use."""
        return self._spec.store

    @property
    def escalation(self) -> bool:
        """Whether the model can ask for a person."""
        return bool(self._keywords.get("escalation"))

    @property
    def memory(self) -> "MemoryProvider | None":
        """The memory in use."""
        return self._spec.memory

    @property
    def knowledge(self) -> "Knowledge | None":
        """The knowledge in use."""
        return self._spec.knowledge

    @property
    def graph(self) -> "GraphRuntime | None":
        """The graph in use."""
        return self._spec.graph

    async def run(self, prompt: Content, **options: Unpack[RunOptions]) -> RunResult[OutputT]:
        """Run to an answer. `prompt` is text, or a list of text, `Image` and `Document`.

        `RunOptions` lists the keywords.

        Raises:
            ShirubeError: The run failed. The error's `partial` has what it had done.
        """
        return await service.start(self._spec, prompt, options).result()

    def run_sync(self, prompt: Content, **options: Unpack[RunOptions]) -> RunResult[OutputT]:
        """`run`, for code that is not async. It works in a notebook too."""

        async def to_the_end() -> RunResult[OutputT]:
            result = await self.run(prompt, **options)
            await wait_for_after_runs(self._spec.store, result.run_id)
            return result

        return run_blocking(to_the_end())

    def run_stream(self, prompt: Content, **options: Unpack[RunOptions]) -> RunStream:
        """`run`, as events to read with `async for`."""
        return RunStream(service.start(self._spec, prompt, options, stream=True))

    async def pending_approvals(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        decider: Literal["staff", "user"] | None = "staff",
    ) -> list[ApprovalRequest]:
        """This agent's deferred calls that can still be decided. With no `user_id`, everyone's.

        `decider="user"` lists those that wait for the user instead, and `None` lists both.
        """
        return await service.list_pending(self._spec, user_id, session_id, decider)

    async def approve(
        self, id: str, *, by: str | None = None, **options: Unpack[TurnOptions]
    ) -> RunResult[OutputT]:
        """Run a deferred call, once, and let the model tell the user how it went.

        Further calls that need approval are deferred in turn, unless you pass `approval=`.

        Raises:
            ApprovalError: It is unknown, expired or already decided, it is the user's to answer,
                its tool has changed, or its tool needs the `deps` that the run had.
        """
        return await (await service.decide(self._spec, id, "approved", options, by=by)).result()

    async def deny(
        self,
        id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        **options: Unpack[TurnOptions],
    ) -> RunResult[OutputT]:
        """Refuse a deferred call, and let the model tell the user. The model is given `reason`."""
        run = await service.decide(self._spec, id, "denied", options, by=by, reason=reason)
        return await run.result()

    def decide_stream(
        self,
        id: str,
        approved: bool,
        *,
        by: str | None = None,
        reason: str | None = None,
        **options: Unpack[TurnOptions],
    ) -> RunStream:
        """`approve` or `deny`, as events to read with `async for`."""
        answer: Closed = "approved" if approved is True else "denied"
        return RunStream(
            partial(
                service.decide, self._spec, id, answer, options, by=by, reason=reason, stream=True
            )
        )

    async def confirm(
        self, id: str, *, user_id: str | None = None, **options: Unpack[TurnOptions]
    ) -> RunResult[OutputT]:
        """Say that the user who asked wants a call to run, and let the model tell them the outcome.

        It answers a `confirm=True` tool's request, or one that is held only by a doubt. If the call
        also needs approval, it goes on to staff.

        Raises:
            ApprovalError: As for `approve`; or it is not this user's, or not theirs to answer.
        """
        asker = (user_id,)
        run = await service.decide(self._spec, id, "confirmed", options, by=user_id, asker=asker)
        return await run.result()

    async def resolve(
        self, id: str, result: Any, *, user_id: str | None = None, **options: Unpack[TurnOptions]
    ) -> RunResult[OutputT]:
        """Give an `external=True` call its result, once, and let the model go on.

        The result is checked as a prompt is. If a guardrail stops it, the request stays pending.

        Raises:
            ApprovalError: It is not a pending external call or, given `user_id`, not that user's.
        """
        asker = None if user_id is None else (user_id,)
        run = await service.decide(
            self._spec, id, "resolved", options, by=user_id, asker=asker, result=result
        )
        return await run.result()

    async def withdraw(self, id: str, *, user_id: str | None = None, by: str | None = None) -> None:
        """Close a pending request with no model call. The model learns of it in the next run.

        Raises:
            ApprovalError: It is not pending or, given `user_id`, is not that user's.
        """
        asker = None if user_id is None else (user_id,)
        await service.withdraw(self._spec, id, by=by or user_id, asker=asker)

    def conversation(
        self,
        session_id: str,
        *,
        user_id: str | None = None,
        deps: Callable[[], Any] | None = None,
        revive: bool = True,
        tool_details: bool = True,
    ) -> "Conversation":
        """A session as a live conversation, which outlives any connection. This does no I/O.

        Args:
            deps: A function that returns `ctx.deps`, for each run that `send` gave none.
            revive: Whether following or waiting answers a message whose process has died.
            tool_details: Whether updates have tools' arguments and results.

        Raises:
            ConfigError: The agent is bound to a session.
        """
        from shirube.conversations import Conversation

        return Conversation(
            self._spec, session_id, user_id, deps=deps, revive=revive, tool_details=tool_details
        )

    async def conversations(
        self,
        *,
        user_id: str | None = None,
        status: "Status | Collection[Status] | None" = None,
        limit: int = 100,
    ) -> "list[ConversationInfo]":
        """The store's conversations, the latest first. With no `user_id`, everyone's.

        Asked only for `waiting_for_staff` or `with_staff`, it is the queue: the longest wait first.
        """
        from shirube.conversations.listing import list_conversations

        return await list_conversations(self._spec, user_id, status, limit)

    async def forget(self, user_id: str) -> None:
        """Erase a user's sessions, runs, approvals, vault, memory and graph."""
        await user_data.forget(self._spec, user_id)

    async def export(self, user_id: str) -> dict[str, Any]:
        """All that `forget` would erase, as JSON values."""
        return await user_data.export(self._spec, user_id)

    def as_tool(self, **options: Unpack[ToolOptions]) -> Tool:
        """This agent as a tool, named `ask_<name>`, that another can consult and keep control.

        It sees only the question. Its cost counts towards the caller's run.
        """
        spec = self._spec
        name = options.get("name") or transfer_name(spec.name).replace("transfer_to_", "ask_", 1)

        async def ask(context: RunContext, input: str) -> str:
            return await run_nested(spec, input, context)

        defaults: ToolOptions = {
            "name": name,
            "description": f"Ask {spec.name}, who sees only your input. {spec.description}".strip(),
            "read_only": only_reads(spec),
            "reveal_pii": False,  # Its own tools get the real values.
        }
        consulted = Consulted(spec, infers_read_only="read_only" not in options)
        return replace(tool(ask, **(defaults | options)), _agent=consulted)

    async def connect(self) -> None:
        """Open the store and MCP servers and sync knowledge now, so that a fault shows at once."""
        await self._spec.store._vault.key()
        for agent in self._spec.involved():
            if agent.remote_tools:
                await agent.remote_tools.tools(log.warning)
            if agent.knowledge:
                await agent.knowledge._for_store(self.store)._sync_once()

    async def close(self) -> None:
        """Stop MCP servers and release the store's connections. A later run opens them again.

        It first waits for any `after_run` of middleware that is under way, and up to 10 s for the
        answers that conversations are writing on this event loop.
        """
        if conversations := sys.modules.get("shirube.conversations"):
            await conversations.drain(_SECONDS_TO_DRAIN, store=self._spec.store)
        await wait_for_after_runs(self._spec.store)
        for agent in self._spec.involved():
            if agent.remote_tools:
                await agent.remote_tools.close()
        if self._spec.store.persistent:
            await self._spec.store.close()

    async def __aenter__(self) -> Self:
        try:
            await self.connect()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def run(agent: Agent[T], prompt: Content, **options: Unpack[RunOptions]) -> RunResult[T]:
    """`agent.run(prompt)`, as a function."""
    return await agent.run(prompt, **options)
