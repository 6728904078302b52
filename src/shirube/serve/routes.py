"""The JSON and SSE routes. A docstring here is the route's description in OpenAPI."""

from contextlib import aclosing
from typing import Any, cast

from starlette.responses import Response

from shirube import events
from shirube.agent.service import RunHandle
from shirube.serve import inputs, replies
from shirube.serve.event_stream import EventStream
from shirube.serve.limiter import outcome_of
from shirube.serve.problems import Problem, problem_for
from shirube.serve.scope import CallerScope
from shirube.store.records import Closed, StoredApproval


async def run(scope: CallerScope, body: inputs.RunBody) -> replies.RunReply:
    """Run the agent, and reply with its answer. Hanging up cancels the run."""
    prompt, run_id = body.content(), _run_id(scope)
    scope.check_prompt(prompt, body.session_id)

    async def work() -> replies.RunReply:
        run = await scope.new_run(prompt, body.session_id, run_id, stream=False)
        return await scope.run_reply(run, await run.result())

    return await outcome_of(scope.limiter.start(scope.caller.key, work), scope.request.receive)


async def stream_run(scope: CallerScope, body: inputs.RunBody) -> Response:
    """Run the agent, and reply with server-sent events. Hanging up cancels the run.

    Each event's data is JSON with a `type`. The last is `run.completed` or `run.failed`.
    """
    prompt, run_id = body.content(), _run_id(scope)
    scope.check_prompt(prompt, body.session_id)
    stream = EventStream(lambda why: {"type": "run.failed", "error": why.to_json()}, named=True)

    async def work() -> None:
        run = await scope.new_run(prompt, body.session_id, run_id, stream=True)
        async with aclosing(run.events()) as happening:
            async for event in happening:
                if (shown := await as_seen(scope, run, event)) is not None:
                    stream.emit({"type": event.type, **shown})

    return stream.following(scope.limiter.start(scope.caller.key, work))


async def list_sessions(scope: CallerScope, query: inputs.ListQuery) -> replies.SessionList:
    """List the caller's sessions."""
    return {"sessions": await scope.sessions(query.limit)}


async def read_session(scope: CallerScope, query: inputs.SessionQuery) -> replies.SessionPage:
    """Read one of the caller's sessions, as they saw it."""
    id, end = scope.request.path_params["session_id"], query.start + query.limit
    stored = await scope.messages(id, query.start, end + 1)
    if not (stored or (query.start and await scope.messages(id, 0, 1))):
        raise Problem("not_found", "You have no such session.")
    seen = await scope.view_of_session(id).messages(stored, query.limit)
    messages = cast(list[replies.SessionMessage], seen)
    return {"id": id, "messages": messages, "next": end if len(stored) > query.limit else None}


async def list_approvals(scope: CallerScope, query: inputs.ApprovalQuery) -> replies.ApprovalList:
    """List pending approvals: everyone's for an approver, and otherwise the caller's own.

    With `decider=user`, list what the caller must confirm or resolve instead.
    """
    pending = await scope.pending(query.user_id, query.session_id, query.limit, query.decider)
    return {"approvals": [await scope.describe(stored) for stored in pending]}


async def decide(scope: CallerScope, body: inputs.DecisionBody) -> replies.DecisionReply:
    """Approve or deny another user's request. Only an approver may.

    A decision can be made only once, so hanging up does not cancel it.
    """
    scope.check_approver()
    stored = await scope.approval(scope.request.path_params["approval_id"])
    scope.check_may_decide(stored)
    task = scope.limiter.start(
        scope.caller.key, lambda: execute_decision(scope, stored, body.approved, body.reason)
    )
    return await outcome_of(task, None)


async def confirm_request(scope: CallerScope, body: inputs.EmptyBody) -> replies.RunReply:
    """Confirm one of the caller's own requests, and reply with what the agent then says."""
    return await _answer(scope, "confirmed")


async def resolve_request(scope: CallerScope, body: inputs.ResultBody) -> replies.RunReply:
    """Give an external tool's result, once, and reply with what the agent then says."""
    return await _answer(scope, "resolved", body.result)


async def withdraw_request(scope: CallerScope, body: inputs.EmptyBody) -> replies.Done:
    """Close one of the caller's own requests, with no model call. Its tool never runs."""
    await scope.withdraw(await scope.own_request(scope.request.path_params["approval_id"]))
    return {}


async def _answer(scope: CallerScope, answer: Closed, result: Any = None) -> replies.RunReply:
    stored = await scope.own_request(scope.request.path_params["approval_id"])

    async def work() -> replies.RunReply:
        run = await scope.answering_run(stored, answer, result, stream=False)
        return await scope.run_reply(run, await run.result())

    return await outcome_of(scope.limiter.start(scope.caller.key, work), None)


async def execute_decision(
    scope: CallerScope, stored: StoredApproval, approved: bool, reason: str | None
) -> replies.DecisionReply:
    """Decide a request that is not the caller's, and so tell them nothing of its conversation."""
    run = await scope.deciding_run(stored, approved, reason, stream=False)
    outcome, failure = None, None
    try:
        async with aclosing(run.events()) as happening:
            async for event in happening:
                if outcome is None and isinstance(event, events.ToolCompleted):
                    outcome = event.status
    except Exception as error:
        if outcome is None:
            raise
        failure = problem_for(error).to_json()  # The call was made, which matters more.
    return {
        "id": stored.id,
        "status": "approved" if approved else "denied",
        "run_id": run.run_id,
        "outcome": outcome or "unknown",
        "error": failure,
        "approvals": await scope.describe_requests(run.approvals),
    }


def _run_id(scope: CallerScope) -> str | None:
    key = inputs.idempotency_key(scope.request)
    return scope.caller.run_id(scope.spec.name, key) if key else None


async def as_seen(scope: CallerScope, run: RunHandle, event: events.Event) -> dict[str, Any] | None:
    """An event for the user. What is not listed here is the operator's business."""
    view = scope.view_of_run(run)
    match event:
        case events.RunStarted() | events.TextStreamed() | events.HandoffStarted():
            return event.to_dict()
        case events.TextReset():
            return {}
        case events.ModelCalled():
            return {"agent": event.agent, "turn": event.turn}
        case events.ToolStarted("transfer_to_human") if scope.agent.escalation:
            return event.data | {"arguments": "{}"}  # Its reason is written for staff.
        case events.ToolStarted():
            return event.data | {"arguments": await view.arguments(event.arguments)}
        case events.ToolCompleted():
            return event.data | {"result": await view.result(event.result, event.status)}
        case events.GuardrailTriggered():
            return {"stage": event.stage, "action": event.action}
        case events.ApprovalRequested():
            waiting = await scope.describe_requests([event.request])
            return {"request": waiting[0]} if waiting else None
        case events.RunCompleted():
            return {"result": await scope.run_reply(run, event.result)}
    return None
