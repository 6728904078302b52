"""The AG-UI route. A thread is a session, and a deferred approval is an interrupt.

The client sends the whole conversation each time, and none of it is believed but the last message,
and the results of external calls that the store says are pending.

The answer is a run that belongs to the request, and so a hang-up cancels it.
"""

import json
from contextlib import aclosing
from typing import Any, NamedTuple

from ag_ui.core import (
    AssistantMessage,
    DataSource,
    ResumeEntry,
    RunAgentInput,
    TextPart,
    ToolMessage,
    UserMessage,
)
from starlette.responses import Response

from shirube import events
from shirube.agent.service import RunHandle, kind_of, reasons_of
from shirube.errors import GuardrailTripwireError
from shirube.history import mark
from shirube.messages import Content
from shirube.serve.agui_events import Writer
from shirube.serve.agui_ids import CallIds
from shirube.serve.encoding import Relay
from shirube.serve.event_stream import EventStream
from shirube.serve.inputs import DecisionBody, RunBody, validating
from shirube.serve.problems import Problem
from shirube.serve.replies import Approval
from shirube.serve.routes import as_seen, execute_decision
from shirube.serve.scope import CallerScope, is_open
from shirube.store.records import StoredApproval

_MOST_RESUMED = 100


class _Answer(NamedTuple):
    """What a resume says about an approval. With no `decision`, it asks how things stand."""

    approval: StoredApproval
    decision: DecisionBody | None


class _Result(NamedTuple):
    """What the client says that an external tool gave."""

    request: StoredApproval
    value: Any


class _Prompt(NamedTuple):
    content: Content
    run_id: str


async def ag_ui(scope: CallerScope, body: RunAgentInput) -> Response:
    """Run the agent for an AG-UI client. Hanging up cancels the run.

    Approvals and confirmations are interrupts, which `resume` answers. A tool message answers the
    call of an external tool.
    """
    if len(body.resume or ()) > _MOST_RESUMED:
        raise Problem("invalid_request", f"resume: At most {_MOST_RESUMED} entries are taken.")
    entries = {entry.interrupt_id: entry for entry in body.resume or ()}
    answers = [await _answer(scope, body.thread_id, entry) for entry in entries.values()]
    replies = [each for each in body.messages if isinstance(each, AssistantMessage)]
    ids = CallIds(scope, (call.id for reply in replies for call in reply.tool_calls or ()))
    results = await _results(scope, body, ids)
    prompt = await _prompt(
        scope, body, [*(it.approval for it in answers), *(it.request for it in results)]
    )

    def earlier() -> list[dict[str, Any]]:
        return [message.model_dump(mode="json", by_alias=True) for message in body.messages]

    stream = EventStream(
        lambda why: {"type": "RUN_ERROR", "code": why.code, "message": str(why)}, named=False
    )
    writer = Writer(stream.emit, body.thread_id, body.run_id, earlier)
    turn = _Exchange(scope, writer, ids, body.thread_id)
    task = scope.limiter.start(scope.caller.key, lambda: turn.take(answers, results, prompt))
    decides = bool(results) or any(each.decision for each in answers)
    return stream.following(task, outlives_caller=decides)


async def _answer(scope: CallerScope, thread_id: str, entry: ResumeEntry) -> _Answer:
    approval = await scope.approval(entry.interrupt_id)
    if approval.session_id != thread_id:
        raise Problem("not_found", "This thread has no such interrupt.")
    decision: DecisionBody | None
    if entry.status == "cancelled":
        decision = DecisionBody(approved=False)
    elif entry.payload is None or entry.payload == {}:
        may_approve = _may_approve(scope, approval)
        decision = DecisionBody(approved=True) if may_approve else None
    else:
        payload = {"approved": entry.payload} if isinstance(entry.payload, bool) else entry.payload
        with validating():
            decision = DecisionBody.model_validate(payload)
    if not is_open(approval):
        return _Answer(approval, None)
    if decision and decision.approved and not _may_confirm(scope, approval):
        scope.check_may_decide(approval)
    return _Answer(approval, decision)


def _may_approve(scope: CallerScope, request: StoredApproval) -> bool:
    return request.decider == "staff" and scope.caller.may_decide_for(request.user_id)


def _may_confirm(scope: CallerScope, request: StoredApproval) -> bool:
    return scope.owns(request) and kind_of(reasons_of(request)) in ("confirmation", "doubt")


async def _results(scope: CallerScope, body: RunAgentInput, ids: CallIds) -> list[_Result]:
    """The tool messages that answer this thread's pending external calls."""
    given: dict[str, ToolMessage] = {}
    for message in body.messages:
        if isinstance(message, ToolMessage):
            given[message.tool_call_id] = message
        elif isinstance(message, AssistantMessage):
            for call in message.tool_calls or ():
                given.pop(call.id, None)
    results = []
    for request in (
        await scope.pending(None, body.thread_id, _MOST_RESUMED, "user") if given else ()
    ):
        is_external = scope.owns(request) and kind_of(reasons_of(request)) == "external"
        if is_external and (answer := given.get(await ids.of_request(request))):
            results.append(_Result(request, _value(answer)))
    return results


def _value(message: ToolMessage) -> Any:
    if message.error:
        return {"error": message.error}
    content = message.content
    parts = [content] if isinstance(content, str) else [*map(_part, content)]
    if len(texts := [part for part in parts if isinstance(part, str)]) < len(parts):
        raise Problem("invalid_request", "messages: A tool's result must be text.")
    return "".join(texts)


async def _prompt(
    scope: CallerScope, body: RunAgentInput, answered: list[StoredApproval]
) -> _Prompt | None:
    """The last message, if it is the user's and still needs an answer."""
    last = body.messages[-1] if body.messages else None
    if not isinstance(last, UserMessage):
        if answered:
            return None
        raise Problem("invalid_request", "messages: The last must be the user's, or give resume.")
    if not all(map(scope.owns, answered)):
        return None  # An approver has sent someone else's thread.
    with validating():
        parts = last.content if isinstance(last.content, str) else [*map(_part, last.content)]
        checked = RunBody.model_validate({"prompt": parts, "session_id": body.thread_id})
    content = checked.content()
    scope.check_prompt(content, body.thread_id)
    # A client makes a new `runId` for a retry, but the message keeps its id.
    run_id = scope.caller.run_id(
        scope.spec.name, body.thread_id, last.id, checked.model_dump_json()
    )
    earlier = await scope.spec.store.runs.get(run_id) if answered else None
    return None if earlier and earlier.status == "completed" else _Prompt(content, run_id)


def _part(part: Any) -> str | dict[str, str]:
    if isinstance(part, TextPart):
        return part.text
    if part.type not in ("image", "document") or not isinstance(part.source, DataSource):
        raise Problem("invalid_request", "A message takes text, and images and documents as data.")
    return {"type": part.type, "media_type": part.source.mime_type, "data": part.source.value}


class _Exchange:
    """One AG-UI run: each answer to an interrupt, each external result, and then the new prompt."""

    def __init__(self, scope: CallerScope, writer: Writer, ids: CallIds, thread_id: str) -> None:
        self._scope, self._writer, self._ids, self._thread_id = scope, writer, ids, thread_id
        self._waiting: list[str] = []  # The ids of requests that may still be open.

    async def take(
        self, answers: list[_Answer], results: list[_Result], prompt: _Prompt | None
    ) -> None:
        scope, writer = self._scope, self._writer
        writer.start()
        for answer in answers:
            await self._resume(*answer)
        for result in results:
            await self._resolve(*result)
        if prompt:
            run = await scope.new_run(prompt.content, self._thread_id, prompt.run_id, stream=True)
            await self._relay(run, None)
        found = [await scope.spec.store.approvals.get(id) for id in dict.fromkeys(self._waiting)]
        # One that was decided a moment ago is raised too, or its outcome would never be fetched.
        waiting = [await self._describe(stored) for stored in found if stored]
        for each in waiting:
            if each["kind"] == "external" and not scope.tool_details:
                writer.reveal(each)
        writer.finish(waiting)

    async def _describe(self, request: StoredApproval) -> Approval:
        described = await self._scope.describe(request)
        described["call_id"] = await self._ids.of_request(request)
        described["can_decide"] |= _may_confirm(self._scope, request)
        return described

    async def _resume(self, approval: StoredApproval, decision: DecisionBody | None) -> None:
        scope = self._scope
        if decision and scope.owns(approval):
            if decision.approved and not _may_approve(scope, approval):
                run = await scope.answering_run(approval, "confirmed", stream=True)
            else:
                run = await scope.deciding_run(
                    approval, decision.approved, decision.reason, stream=True
                )
            await self._relay(run, approval)
        elif decision:
            reply = await execute_decision(scope, approval, decision.approved, decision.reason)
            self._writer.custom("approval.decided", reply)
            self._waiting += [further["id"] for further in reply["approvals"]]
        elif is_open(approval):
            self._waiting.append(approval.id)
        elif approval.status == "pending":
            call_id = await self._ids.of_request(approval)
            self._writer.result(call_id, '{"status": "expired"}', "expired")
        elif scope.owns(approval):
            await self._recount(approval)
        else:
            self._writer.custom("approval.decided", {"id": approval.id, "status": approval.status})

    async def _resolve(self, request: StoredApproval, value: Any) -> None:
        scope = self._scope
        self._writer.answered_by_client.add(await self._ids.of_request(request))
        run = await scope.answering_run(request, "resolved", value, stream=True)
        try:
            await self._relay(run, request)
        except GuardrailTripwireError:
            await self._close_if_refused(request)
            raise
        await self._close_if_refused(request)

    async def _close_if_refused(self, request: StoredApproval) -> None:
        """The client would send a result that a guardrail has stopped again with every message."""
        now = await self._scope.spec.store.approvals.get(request.id)
        if now and is_open(now):
            await self._scope.withdraw(now)

    async def _relay(self, run: RunHandle, decided: StoredApproval | None) -> None:
        relay = Relay(self._writer, self._ids.for_run(run.run_id))
        relay.resumes = await self._ids.of_request(decided) if decided else None
        async with aclosing(run.events()) as happening:
            async for event in happening:
                if isinstance(event, events.ApprovalRequested):
                    self._waiting.append(event.request.id)
                elif isinstance(event, events.MemoryUpdated | events.GraphUpdated):
                    relay.tell(event.type, {})
                elif (seen := await as_seen(self._scope, run, event)) is not None:
                    relay.tell(event.type, seen)

    async def _recount(self, approval: StoredApproval) -> None:
        """Tell the user what came of a decision that was made elsewhere."""
        scope, writer, store = self._scope, self._writer, self._scope.spec.store
        turn = await store._hold(approval.user_id, approval.session_id)  # Its run may be under way.
        await turn.release()
        asked = await store.runs.get(approval.run_id)
        since = await scope.messages(approval.session_id, asked.first_seq if asked else 0, None)
        runs = {message.run_id for message in since if mark(message, "notice") == approval.id}
        stored = [message for message in since if message.run_id in runs]
        self._waiting += filter(None, (mark(message, "approval") for message in stored))
        seen = await scope.view_of_session(approval.session_id).messages(stored, len(stored))
        call_id = await self._ids.of_request(approval)
        if approval.status in ("withdrawn", "superseded"):  # No run carried it out.
            writer.result(call_id, json.dumps({"status": approval.status}), approval.status)
            return
        relay = Relay(writer, self._ids.for_run(next(iter(runs), None) or ""))
        relay.resumes = call_id
        for message in seen:
            if message["role"] == "tool":
                result = {"call_id": message["tool_call_id"], "result": message["content"]}
                relay.tell("tool.completed", result | {"status": message["status"]})
                continue
            writer.text(message["content"])
            writer.end_reply()
            if "citations" in message:
                writer.cite(message["citations"])
            for call in message.get("tool_calls", ()):
                relay.tell("tool.started", call | {"call_id": call["id"]})
