"""The six steps of a run. Every way of running an agent consumes this one generator."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from shirube.events import Event, RunCompleted, RunStarted, TextStreamed
from shirube.runtime.asking import ask_model
from shirube.runtime.calling import run_calls
from shirube.runtime.choosing import pick_model
from shirube.runtime.closing import persist
from shirube.runtime.opening import check_input, load_context
from shirube.runtime.run import Run


async def steps(run: Run) -> AsyncGenerator[Event, None]:
    yield RunStarted(run.id, run.agent.name)

    # 1. Input guardrails. Nothing has been read, written or sent yet.
    await check_input(run)

    # 2. Wait for the session's turn. Load its history, then memory and graph facts.
    if not run.ending:
        await load_context(run)
    if run.ending:  # A guardrail has answered, or this run had already finished.
        yield TextStreamed(run.ending.shown)

    while not run.ending:
        if run.calls:
            # 4. Run the tools that the model asked for, through the gate, and hand off.
            step = run_calls(run)
        else:
            # 3. Pick a model and ask it. 5. Its text leaves only through the output guardrails.
            await pick_model(run)
            step = ask_model(run)
        async with aclosing(step):
            async for event in step:
                yield event

    # 6. Write memory, queue the graph, save the answer and free the session.
    yield RunCompleted(await persist(run))
