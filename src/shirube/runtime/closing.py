"""Step 6 of a run, and its counterpart for a run that fails. Either way the session is freed."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from shirube.errors import PartialRun, ShirubeError
from shirube.events import Event
from shirube.results import RunResult
from shirube.runtime import history
from shirube.runtime.longterm import remember_turn
from shirube.runtime.plugins import log
from shirube.runtime.records import describe_failure, final_record
from shirube.runtime.run import Run
from shirube.tools.results import encode_error

_SECONDS_TO_STOP = 5
_NOT_RUN = encode_error("Not run: the run stopped before this call started.")


async def persist(run: Run) -> RunResult[Any]:
    assert run.ending
    conversation, entry = run.conversation, run.entry
    answer = conversation.messages[-1] if conversation.messages else None
    if answer and (entry.memory is not None or entry.graph) and not run.replayed:
        await conversation.confirm_turn()
        # Before the answer is saved. A retry after a crash then adds again, which counts once.
        await remember_turn(run)
    if answer and run.recorder.mirror:
        run.recorder.mirror.describe(run.span.trace, output=[answer])
    _end_trace(run)
    await conversation.close(lambda: final_record(run, None))
    if run.deferred:
        run.announce_deferred()
    return RunResult(
        run.ending.shown,
        run.agent.name,
        [f"{giver}->{taker}" for giver, taker in itertools.pairwise(run.path)],
        run.model,
        run.complexity,
        run.bill.usage,
        run.turns,
        run.span.trace.duration_ms,
        run.id,
        run.verdicts,
        run.recorder.traces,
        tuple(run.events),
        conversation.messages,
        run.deferred,
        run.ending.parsed,
        run.bill.cost_usd,
    )


async def wind_up(run: Run, loop: AsyncGenerator[Event, None], error: BaseException) -> None:
    """Stop all that the run has started, record what is known, and give `error` its `partial`."""
    conversation = run.conversation
    await loop.aclose()
    if running := [task for task in run.tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_SECONDS_TO_STOP)
    for result in history.missing_results(conversation.messages):
        if result.tool_call_id in run.unstarted:
            result = replace(result, content=_NOT_RUN, extra={"status": "error"})
        conversation.add(result)
    run.span.trace.error = describe_failure(run, error)
    run.span.trace.data["error_kind"] = getattr(error, "code", type(error).__name__)
    _end_trace(run)
    try:
        await conversation.close(lambda: final_record(run, error))
        run.announce_deferred()
    except Exception as second:
        if type(second) is not type(error):
            log.error("A failed run could not be recorded: %s", run.scrub(str(second)))
    if isinstance(error, ShirubeError):
        messages = history.paired(conversation.messages)
        error.partial = PartialRun(run.id, messages, run.bill.usage, run.recorder.traces, run.turns)


def _end_trace(run: Run) -> None:
    passed = [f"{each.stage}:{each.name}" for each in run.verdicts if each.action == "allow"]
    run.span.trace.data["guardrails_passed"] = passed
    run.span.end()
