"""Takes a run from its start to its end: within its deadline, and saved however it ends.

However a run stops, whether by an error, a cancellation or a reader who walks away, it is cleaned
up exactly once, and its session is freed.
"""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Coroutine
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from shirube._concurrency import settle
from shirube._observers import log, log_failure, notify
from shirube.errors import PartialRun, RunTimeoutError, ShirubeError
from shirube.events import ApprovalRequested, Event, RunCompleted, RunFailed, TextReset
from shirube.guardrails.detectors import without_public
from shirube.history import mark
from shirube.messages import Message
from shirube.results import RunResult
from shirube.runtime.answers import left_to_staff
from shirube.runtime.loop import run_steps
from shirube.runtime.records import final_record
from shirube.runtime.run import Run
from shirube.runtime.steps import Finish
from shirube.runtime.viewing import shown_citations
from shirube.store import Store

_SECONDS_TO_CLOSE = 3  # A store that is locked or frozen must not hold up a run that has failed.
_SECONDS_TO_RECORD = 0.5  # The same, if it timed out with no session and so nothing else to save.
_background: set[asyncio.Task[None]] = set()  # The event loop holds its tasks only weakly.
_after_runs: dict[Future[None], tuple[Store, str, asyncio.AbstractEventLoop]] = {}


async def run_to_end(run: Run, *, wait: bool = False) -> RunResult[Any]:
    """With `wait`, middleware's `after_run` is done before this returns, and not after."""
    outlet, scrub = run.outlet, run.guard.scrub
    try:
        with run.deadline:
            finish = await run_steps(run)
            await run.drain()
            outlet.hold()
            follows = bool(run.middleware.after_run) and not finish.replayed
            result = await _save(run, finish, keep_session=follows)
    except BaseException as error:
        outlet.hold()
        # In a task of its own, so that a second cancellation cannot leave the session held.
        await asyncio.shield(_start(_clean_up(run, error)))
        outlet.add(RunFailed(error))
        await outlet.notify(scrub)
        await notify(run.entry.hooks.on_error, scrub, run.context, error)
        run.release()
        raise

    try:
        if hooks := run.entry.hooks.on_after_run:
            await notify(hooks, scrub, run.context, result)
        outlet.add(RunCompleted(result))
        if outlet.observers:
            await outlet.notify(scrub)
    finally:
        if follows:
            after = _start_after_run(run, finish, result)
        else:
            run.release()
    if follows and wait:
        await after
    return result


async def stream(run: Run) -> AsyncGenerator[Event, None]:
    """The run's events. It starts nothing new until the reader has had them all and asks again."""
    task = asyncio.create_task(run_to_end(run))
    try:
        async for event in run.outlet.read(task):
            yield event
    finally:
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        if not task.done():
            await _cancel(task)
    task.result()


async def _cancel(task: asyncio.Task[Any]) -> None:
    """Cancel `task` as often as this one is cancelled, and at least once, and wait for it."""
    current = asyncio.current_task()
    for _ in range((current and current.cancelling()) or 1):
        task.cancel()
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()


async def wait_for_after_runs(store: Store, run_id: str | None = None) -> None:
    """Until no `after_run` is under way for this run or, with none, any run that uses `store`."""
    for done, (used, id, loop) in list(_after_runs.items()):
        if used is store and run_id in (None, id) and loop.is_running():
            await asyncio.shield(asyncio.wrap_future(done))


async def _save(run: Run, finish: Finish, *, keep_session: bool) -> RunResult[Any]:
    session, state = run.log, run.state
    answer = session.messages[-1] if session.messages else None
    if answer and run.entry.recall and not finish.replayed:
        if not run.entry.recall.is_fenced:
            await session.check_lease()
        said = [state.rewritten.get(id(message), message) for message in state.said]
        # Before the answer is saved. A retry after a crash then adds again, which counts once.
        with session.fencing():
            for event in await run.entry.recall.remember(run.context, said, _note(run, answer)):
                run.outlet.add(event)
    cites = answer and answer.run_id == run.id and mark(answer, "citations")
    citations = await shown_citations(run.guard, answer) if answer and cites else []
    if answer and run.recorder.mirror:
        run.recorder.mirror.describe(run.span.trace, output=[answer])
    if not run.nested and (problem := session.save_values(run.guard)):
        raise problem
    _end_trace(run)
    run.control.end(run, None)
    lease = session.lease
    if keep_session and session.durable:
        await session.commit(final_record(run, finish))
    else:
        await session.close(lambda: final_record(run, finish))
    if lease and lease.silenced and finish.reason != "escalated":
        run.outlet.add(TextReset("escalated"))
        finish, citations = left_to_staff(run), []
    _announce_requests(run)
    return RunResult(
        output=finish.shown,
        agent_name=state.agent.name,
        handoffs=[f"{one.name}->{other.name}" for one, other in itertools.pairwise(state.path)],
        model=state.model,
        complexity=state.complexity,
        usage=state.totals.usage,
        turns=state.turns,
        duration_ms=run.span.trace.duration_ms,
        run_id=run.id,
        guardrails=run.verdicts,
        traces=run.recorder.traces,
        messages=session.recent(),
        approvals=state.approvals,
        finish_reason=finish.reason,
        _events=tuple(run.outlet.events),
        _parsed=finish.parsed,
        _cost=state.cost_so_far(),
        _citations=tuple(citations),
    )


def _note(run: Run, answer: Message) -> Message:
    """The answer as memory keeps it, which is without the company's own addresses and numbers.

    The run that recalled one would take it for personal, and so hide it from this user for good.
    """
    guard = run.guard
    if not guard.placeholders.has_public:
        return answer
    text = without_public(answer.text, guard.rails.scanner, guard.placeholders)
    return replace(answer, content=text)


def _start_after_run(run: Run, finish: Finish, result: RunResult[Any]) -> asyncio.Task[None]:
    done: Future[None] = Future()
    _after_runs[done] = (run.store, run.id, asyncio.get_running_loop())

    def ended(_: object) -> None:
        del _after_runs[done]
        done.set_result(None)

    task = _start(_after_run(run, finish, result))
    task.add_done_callback(ended)
    return task


async def _after_run(run: Run, finish: Finish, result: RunResult[Any]) -> None:
    """The session is still held, so these writes are fenced, and the next run sees them."""
    session, scrub, traces = run.log, run.guard.scrub, len(run.recorder.traces)
    try:
        with run.deadline, session.fencing():
            innermost_first = reversed(run.middleware.after_run)
            for method in sorted(innermost_first, key=_counts_cost):
                try:
                    await settle(method(run.context, result))
                except Exception as error:
                    log_failure("after_run raised. The answer stands.", error, scrub)
    except ShirubeError as error:
        log.error("after_run was stopped. %s", error)
    finally:
        try:
            if session.durable:
                if problem := session.save_values(run.guard):
                    log.error("%s", problem)
                grown = final_record(run, finish) if len(run.recorder.traces) > traces else None
                await session.close_after_answer(grown)
        except Exception as error:
            log.error("What after_run did could not be saved: %s", scrub(str(error)))
        run.release()


def _counts_cost(method: object) -> bool:
    """Such middleware goes last, so that it sees what the others' `after_run` has spent."""
    return bool(getattr(getattr(method, "__self__", None), "needs_prices", False))


async def _clean_up(run: Run, error: BaseException) -> None:
    """Stop all that the run has started, record what is known, and give `error` its `partial`."""
    session, state, span = run.log, run.state, run.span
    for clean_up in run.clean_ups:
        await clean_up()
    if isinstance(error, Exception):
        kind = error.code if isinstance(error, ShirubeError) else type(error).__name__
        span.fail(run.guard.scrub(f"{kind}: {error}"))
    else:
        span.fail("cancelled: The run was cancelled, or its consumer left.")
    span.add(error_kind=getattr(error, "code", type(error).__name__))
    _end_trace(run)

    async def close() -> None:
        try:
            if session.durable:
                session.save_values(run.guard)
                run.control.end(run, error)
            await session.close(lambda: final_record(run, error))
            _announce_requests(run)
        except Exception as second:
            if type(second) is not type(error):
                log.error("A failed run could not be recorded: %s", run.guard.scrub(str(second)))

    never_opened = isinstance(error, RunTimeoutError) and not session.durable
    patience = _SECONDS_TO_RECORD if never_opened else _SECONDS_TO_CLOSE
    await asyncio.wait([_start(close())], timeout=patience)
    if isinstance(error, ShirubeError):
        usage, traces = state.totals.usage, run.recorder.traces
        error.partial = PartialRun(
            run.id, session.recent(), usage, traces=traces, turns=state.turns
        )


def _announce_requests(run: Run) -> None:
    """Only once they are saved, so that whoever hears of one can decide it at once."""
    for request in run.state.approvals if run.state.deferred else ():
        run.outlet.add(ApprovalRequested(request, deferred=True))


def _end_trace(run: Run) -> None:
    passed = [f"{each.stage}:{each.name}" for each in run.verdicts if each.action == "allow"]
    run.span.add(guardrails_passed=passed)
    run.span.end()


def _start(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task
