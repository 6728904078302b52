"""`Agent`: what a user builds, and every way to run it."""

import inspect
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from shirube._concurrency import run_blocking, settle
from shirube.agent import deciding, user_data
from shirube.agent.builder import AgentBuilder
from shirube.agent.options import AgentOptions, Instructions, RunOptions, TurnOptions
from shirube.agent.requests import request_for
from shirube.agent.resolving import resolve
from shirube.agent.stream import RunStream
from shirube.approvals import ApprovalRequest
from shirube.context import RunContext
from shirube.events import Event
from shirube.messages import Content
from shirube.results import OutputT, RunResult
from shirube.runtime.consulting import consult, involved, only_reads
from shirube.runtime.driver import drive, run_to_end
from shirube.runtime.plugins import log
from shirube.runtime.run import Run
from shirube.runtime.toolsets import transfer_name
from shirube.store import Store
from shirube.tools.definition import Tool, ToolOptions, tool

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from shirube.graph import GraphRuntime
    from shirube.memory import MemoryProvider

T = TypeVar("T")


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

    __slots__ = ("__weakref__", "_spec")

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
        self._spec = resolve(name, instructions, output, options)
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
    def memory(self) -> "MemoryProvider | None":
        """The memory in use."""
        return self._spec.memory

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
        return await run_to_end(Run(self._spec, request_for(self._spec, prompt, options)))

    def run_sync(self, prompt: Content, **options: Unpack[RunOptions]) -> RunResult[OutputT]:
        """`run`, for code that is not async. It works in a notebook too."""
        return run_blocking(self.run(prompt, **options))

    def run_stream(self, prompt: Content, **options: Unpack[RunOptions]) -> RunStream:
        """`run`, as events to read with `async for`."""
        request = request_for(self._spec, prompt, options, stream=True)
        return RunStream(drive(Run(self._spec, request)))

    async def pending_approvals(
        self, *, user_id: str | None = None, session_id: str | None = None
    ) -> list[ApprovalRequest]:
        """This agent's deferred calls that can still be decided. With no filter, everyone's."""
        return await deciding.list_pending(self._spec, user_id, session_id)

    async def approve(
        self, id: str, *, by: str | None = None, **options: Unpack[TurnOptions]
    ) -> RunResult[OutputT]:
        """Run a deferred call, once, and let the model tell the user how it went.

        Further calls that need approval are deferred in turn, unless you pass `approval=`.

        Raises:
            ApprovalError: It is unknown, expired or already decided, or its tool has changed.
        """
        run = await deciding.run_for_decision(self._spec, id, True, by, None, options)
        return await run_to_end(run)

    async def deny(
        self,
        id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        **options: Unpack[TurnOptions],
    ) -> RunResult[OutputT]:
        """Refuse a deferred call, and let the model tell the user. The model is given `reason`."""
        run = await deciding.run_for_decision(self._spec, id, False, by, reason, options)
        return await run_to_end(run)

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

        async def events() -> AsyncGenerator[Event, None]:
            run = await deciding.run_for_decision(
                self._spec, id, approved, by, reason, options, True
            )
            async with aclosing(drive(run)) as driven:
                async for event in driven:
                    yield event

        return RunStream(events())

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
            return await consult(spec, name, input, context)

        defaults: ToolOptions = {
            "name": name,
            "description": f"Ask {spec.name}, who sees only your input. {spec.description}".strip(),
            "read_only": only_reads(spec),
            "reveal_pii": False,  # Its own tools get the real values.
        }
        made = tool(ask, **(defaults | options))
        made._memo["consults"] = spec
        return made

    async def connect(self) -> None:
        """Open the store and MCP servers now, so that a fault shows at start-up."""
        await self._spec.store._vault.key()
        for agent in involved(self._spec):
            if agent.toolset:
                await agent.toolset.tools(log.warning)

    async def close(self) -> None:
        """Stop MCP servers and release the store's connections. A later run opens them again."""
        for agent in involved(self._spec):
            if agent.toolset:
                await agent.toolset.close()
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
