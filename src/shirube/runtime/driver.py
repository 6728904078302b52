"""Drives the loop for a consumer: holds the deadline, tells observers, and winds up a failure.

Nothing new starts until the consumer asks for the next event. However the run stops, whether by an
error, a cancellation or a consumer that walks away, it is wound up exactly once.
"""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from shirube.events import Event, RunCompleted, RunFailed
from shirube.results import RunResult
from shirube.runtime.closing import wind_up
from shirube.runtime.deadline import Deadline
from shirube.runtime.loop import steps
from shirube.runtime.plugins import notify
from shirube.runtime.run import Run

_winding_up: set[asyncio.Task[None]] = set()  # The event loop holds its tasks only weakly.


async def drive(run: Run) -> AsyncGenerator[Event, None]:
    tracing, events, loop = run.entry.tracing, run.events, steps(run)
    observers = [
        *filter(None, (run.request.on_event, tracing.on_event if tracing.enabled else None))
    ]
    told = 0
    ending: asyncio.Task[None] | None = None

    def stop(error: BaseException) -> asyncio.Task[None]:
        """In a task of its own, so that a second cancellation cannot leave the session held."""
        nonlocal ending
        if ending is None:
            ending = asyncio.create_task(wind_up(run, loop, error))
            _winding_up.add(ending)
            ending.add_done_callback(_winding_up.discard)
        return ending

    deadline = run.deadline = Deadline(run.entry.timeout, run.request.abort_signal, stop)
    try:
        while True:
            with deadline:
                if told == len(events):
                    event = await anext(loop)
                    events.append(event)  # After any that the step has added on the way.
                    if type(event) is RunCompleted:
                        break
                event = events[told]
                told += 1
                if observers:
                    await notify(observers, run.scrub, event)
            yield event
    except BaseException as error:
        deadline.disarm()
        await asyncio.shield(stop(error))
        events.append(RunFailed(error))
        for event in events[told:]:
            await notify(observers, run.scrub, event)
        await notify(run.entry.hooks.on_error, run.scrub, run.context, error)
        if isinstance(error, Exception):
            for event in events[told:]:
                yield event
        raise

    deadline.disarm()
    await loop.aclose()
    if hooks := run.entry.hooks.on_after_run:
        await notify(hooks, run.scrub, run.context, event.result)
    for event in events[told:] if observers else ():
        await notify(observers, run.scrub, event)
    for event in events[told:]:
        yield event


async def run_to_end(run: Run) -> RunResult[Any]:
    async for event in drive(run):
        last = event
    assert isinstance(last, RunCompleted)
    return last.result
