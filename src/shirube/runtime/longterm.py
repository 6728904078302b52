"""A run's dealings with memory and the graph. Their failures are traced, and never fail it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shirube.events import GraphUpdated, MemoryUpdated
from shirube.messages import Message
from shirube.runtime.plugins import log
from shirube.runtime.run import Run
from shirube.traces import Trace

_PATIENCE_SECONDS = 20


async def recall_for(run: Run) -> None:
    from shirube.memory.recall import recall

    memory, graph, user_id = run.entry.memory, run.entry.graph, run.context.user_id
    if not (user_id or run.parent or "warned of no user" in run.entry._memo):
        run.entry._memo["warned of no user"] = True
        log.warning("%r remembers nothing in a run with no user_id=.", run.entry.name)
    if not user_id or run.parent:  # No identity must never mean everyone's.
        return
    query, blocks = Message("user", run.prompt).text, []
    if memory is not None:
        async with _best_effort(run, "memory.search") as trace:
            window = run.conversation.messages
            recalled = await recall(memory, query=query, user_id=user_id, window=window)
            trace.data["hits"] = recalled.count
            blocks.append(recalled.text)
    if graph:
        async with _best_effort(run, "graph.read") as trace:
            blocks.append(await graph.context_for(query, user_id))
            trace.data["characters"] = len(blocks[-1])
    if text := "\n\n".join(filter(None, blocks)):
        run.screen.notice(text)
        run.recalled = Message("user", run.screen.mask(text))


async def remember_turn(run: Run) -> None:
    from shirube.memory.recall import remember

    memory, graph, user_id = run.entry.memory, run.entry.graph, run.context.user_id
    if not user_id or run.parent:
        return
    answer = run.conversation.messages[-1]
    # A ruling's notice is not something that the user said.
    said = [] if run.request.ruling else [run.rewritten_prompt or run.opening]
    turn = [Message(m.role, m.text, created_at=m.created_at) for m in (*said, answer) if m.text]
    session_id = run.conversation.named_id
    if memory is not None:
        async with _best_effort(run, "memory.add"):
            await remember(
                memory,
                messages=turn,
                user_id=user_id,
                agent_id=run.agent.name,
                run_id=run.id,
                session_id=session_id,
            )
            run.events.append(MemoryUpdated(user_id))
    if graph and said:
        async with _best_effort(run, "graph.queue"):
            await graph.add(messages=turn, user_id=user_id, run_id=run.id, session_id=session_id)
            run.events.append(GraphUpdated(user_id, "queue"))


@asynccontextmanager
async def _best_effort(run: Run, name: str) -> AsyncIterator[Trace]:
    with run.recorder.span(name, {}) as trace:
        try:
            async with asyncio.timeout(min(_PATIENCE_SECONDS, run.deadline.remaining / 3)):
                yield trace
        except Exception as error:
            trace.error = run.scrub(f"{type(error).__name__}: {error or 'no answer in time'}")
            log.warning("%s failed, and the run goes on. %s", name, trace.error)
