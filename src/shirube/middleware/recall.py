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

    async def remember(
        self, ctx: RunContext, said: Sequence[Message], answer: Message
    ) -> list[Event]:
        """Add one turn, and return what to report."""
        from shirube.memory.recall import remember

        user_id, events = ctx.user_id, list[Event]()
        if not user_id or ctx.run.nested:
            return events
        if mark(answer, "citations"):  # In another conversation, they would mean other passages.
            answer = replace(answer, content=_MARKERS.sub("", answer.text))
        turn = [Message(m.role, m.text, created_at=m.created_at) for m in (*said, answer) if m.text]
        if self._memory is not None:
            async with _best_effort(ctx, "memory.add"):
                await remember(
                    self._memory,
                    messages=turn,
                    user_id=user_id,
                    agent_id=ctx.agent_name,
                    run_id=ctx.run_id,
                    session_id=ctx.session_id,
                )
                events.append(MemoryUpdated(user_id))
        if self._graph and said:
            async with _best_effort(ctx, "graph.queue"):
                await self._graph.add(
                    messages=turn, user_id=user_id, run_id=ctx.run_id, session_id=ctx.session_id
                )
                events.append(GraphUpdated(user_id, "queue"))
        return events

    async def _search(self, ctx: RunContext, window: Sequence[Message]) -> list[ContextBlock]:
        from shirube.memory.recall import recall

        user_id, query, blocks = ctx.user_id, ctx.run.prompt, []
        if not (user_id or ctx.run.nested or self._warned):
            self._warned = True
            log.warning("%r remembers nothing in a run with no user_id=.", ctx.agent_name)
        if not user_id or ctx.run.nested:  # No identity must never mean everyone's.
            return []
        if self._memory is not None:
            async with _best_effort(ctx, "memory.search") as trace:
                recalled = await recall(self._memory, query=query, user_id=user_id, window=window)
                trace.data["hits"] = recalled.count
                blocks.append(ContextBlock(recalled.text, "memory"))
        if self._graph:
            async with _best_effort(ctx, "graph.read") as trace:
                facts = await self._graph.context_for(query, user_id)
                trace.data["characters"] = len(facts)
                blocks.append(ContextBlock(facts, "graph"))
        return [block for block in blocks if block.text]


@asynccontextmanager
async def _best_effort(ctx: RunContext, name: str) -> AsyncIterator[Trace]:
    with ctx.run.trace(name) as trace:
        try:
            async with asyncio.timeout(min(_PATIENCE_SECONDS, ctx.run.time_left / 3)):
                yield trace
        except Exception as error:
            trace.error = ctx.run.mask(f"{type(error).__name__}: {error or 'no answer in time'}")
            log.warning("%s failed, and the run goes on. %s", name, trace.error)
