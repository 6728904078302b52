"""Gives a run what memory and the graph know of its user, and gives them the finished turn.

Their failures are traced and logged, and never fail the run.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from shirube._observers import log
from shirube._scanning import lazy
from shirube.context import RunContext
from shirube.events import Event, GraphUpdated, MemoryUpdated
from shirube.history import mark
from shirube.messages import Message
from shirube.middleware.types import ContextBlock, ModelCall
from shirube.store.shared_trips import together
from shirube.traces import Trace

if TYPE_CHECKING:
    from shirube.graph import GraphRuntime
    from shirube.memory import MemoryProvider

_PATIENCE_SECONDS = 20
_MARKERS = lazy(r" ?\[[0-9][0-9, -]{0,40}\]")


class Recall:
    """Searches once for each run, so that its requests all start alike."""

    def __init__(self, memory: "MemoryProvider | None", graph: "GraphRuntime | None") -> None:
        self._memory, self._graph = memory, graph
        self._warned = False

    async def prepare(self, ctx: RunContext, call: ModelCall) -> ModelCall:
        scratch = ctx.run.scratch
        if self not in scratch:
            scratch[self] = await self._search(ctx, call.messages)
        return replace(call, context=(*call.context, *scratch[self])) if scratch[self] else call

    @property
    def is_fenced(self) -> bool:
        """Whether all its writes are to a store, and so fail by themselves once a lease is lost."""
        from shirube.memory import LocalMemory

        return self._memory is None or type(self._memory) is LocalMemory

    async def remember(
        self, ctx: RunContext, said: Sequence[Message], answer: Message
    ) -> list[Event]:
        """Add one turn, and return what to report."""
        if not (user_id := ctx.user_id) or ctx.run.nested:
            return []
        if mark(answer, "citations"):  # A marker such as [1] holds only in its own conversation.
            answer = replace(answer, content=_MARKERS.sub("", answer.text))
        turn = [Message(m.role, m.text, created_at=m.created_at) for m in (*said, answer) if m.text]
        writes = []
        if self._memory is not None:
            writes.append(_add_notes(self._memory, ctx, user_id, turn))
        if self._graph and said:
            writes.append(_queue_turn(self._graph, ctx, user_id, turn))
        return [event for event in await together(writes) if event]

    async def _search(self, ctx: RunContext, window: Sequence[Message]) -> list[ContextBlock]:
        if not (ctx.user_id or ctx.run.nested or self._warned):
            self._warned = True
            log.warning("%r remembers nothing in a run with no user_id=.", ctx.agent_name)
        if not (user_id := ctx.user_id) or ctx.run.nested:  # With no user, recall nothing.
            return []
        reads = []
        if self._memory is not None:
            reads.append(_read_notes(self._memory, ctx, user_id, window))
        if self._graph:
            reads.append(_read_facts(self._graph, ctx, user_id))
        return [block for block in await together(reads) if block and block.text]


async def _read_notes(
    memory: "MemoryProvider", ctx: RunContext, user_id: str, window: Sequence[Message]
) -> ContextBlock | None:
    from shirube.memory.recall import recall

    async with _best_effort(ctx, "memory.search") as trace:
        recalled = await recall(memory, query=ctx.run.prompt, user_id=user_id, window=window)
        trace.data["hits"] = recalled.count
        return ContextBlock(recalled.text, "memory")
    return None


async def _read_facts(graph: "GraphRuntime", ctx: RunContext, user_id: str) -> ContextBlock | None:
    async with _best_effort(ctx, "graph.read") as trace:
        facts = await graph.context_for(ctx.run.prompt, user_id)
        trace.data["characters"] = len(facts)
        return ContextBlock(facts, "graph")
    return None


async def _add_notes(
    memory: "MemoryProvider", ctx: RunContext, user_id: str, turn: list[Message]
) -> Event | None:
    from shirube.memory.recall import remember

    async with _best_effort(ctx, "memory.add"):
        await remember(
            memory,
            messages=turn,
            user_id=user_id,
            agent_id=ctx.agent_name,
            run_id=ctx.run_id,
            session_id=ctx.session_id,
        )
        return MemoryUpdated(user_id)
    return None


async def _queue_turn(
    graph: "GraphRuntime", ctx: RunContext, user_id: str, turn: list[Message]
) -> Event | None:
    async with _best_effort(ctx, "graph.queue"):
        await graph.add(
            messages=turn, user_id=user_id, run_id=ctx.run_id, session_id=ctx.session_id
        )
        return GraphUpdated(user_id, "queue")
    return None


@asynccontextmanager
async def _best_effort(ctx: RunContext, name: str) -> AsyncIterator[Trace]:
    with ctx.run.trace(name) as trace:
        try:
            async with asyncio.timeout(min(_PATIENCE_SECONDS, ctx.run.time_left / 3)):
                yield trace
        except Exception as error:
            said = str(error) or ("no answer in time" if isinstance(error, TimeoutError) else "")
            trace.error = ctx.run.mask(f"{type(error).__name__}: {said}")
            log.warning("%s failed, and the run goes on. %s", name, trace.error)
