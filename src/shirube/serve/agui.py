"""The AG-UI route. A thread is a session, and a deferred approval is an interrupt.

The client sends the whole conversation each time, and none of it is believed but the last message:
the history, and every call that waits, are the store's.
"""

from contextlib import aclosing
from typing import Any, NamedTuple

from ag_ui.core import DataSource, ResumeEntry, RunAgentInput, TextPart, UserMessage
from starlette.responses import Response

from shirube import events
from shirube.agent.service import RunHandle
from shirube.history import mark
from shirube.messages import Content
from shirube.serve.agui_events import Writer
from shirube.serve.event_stream import EventStream
from shirube.serve.inputs import DecisionBody, RunBody, validating
from shirube.serve.problems import Problem
from shirube.serve.routes import carry_out
from shirube.serve.scope import CallerScope, is_open
from shirube.store.records import StoredApproval

_MOST_RESUMED = 100


class _Answer(NamedTuple):
    """What a resume says about an approval. With no `decision`, it asks how things stand."""

    approval: StoredApproval
    decision: DecisionBody | None


class _Prompt(NamedTuple):
    content: Content
    run_id: str


async def ag_ui(scope: CallerScope, body: RunAgentInput) -> Response:
    """Run the agent for an AG-UI client. Approvals are interrupts, which `resume` answers."""
    if len(body.resume or ()) > _MOST_RESUMED:
        raise Problem("invalid_request", f"resume: At most {_MOST_RESUMED} entries are taken.")
    entries = {entry.interrupt_id: entry for entry in body.resume or ()}
    answers = [await _answer(scope, body.thread_id, entry) for entry in entries.values()]
    prompt = await _prompt(scope, body, answers)

    def earlier() -> list[dict[str, Any]]:
        return [message.model_dump(mode="json", by_alias=True) for message in body.messages]

    stream = EventStream(
        lambda why: {"type": "RUN_ERROR", "code": why.code, "message": str(why)}, named=False
    )
    turn = _Exchange(
        scope, Writer(stream.emit, body.thread_id, body.run_id, earlier), body.thread_id
    )
    task = scope.limiter.start(scope.caller.key, lambda: turn.take(answers, prompt))
    return stream.following(task, outlives_caller=any(each.decision for each in answers))


async def _answer(scope: CallerScope, thread_id: str, entry: ResumeEntry) -> _Answer:
    approval = await scope.approval(entry.interrupt_id)
    if approval.session_id != thread_id:
        raise Problem("not_found", "This thread has no such interrupt.")
    decision: DecisionBody | None
    if entry.status == "cancelled":
        decision = DecisionBody(approved=False)
    elif entry.payload is None or entry.payload == {}:
        may_approve = scope.caller.may_decide_for(approval.user_id)
        decision = DecisionBody(approved=True) if may_approve else None
    else:
        payload = {"approved": entry.payload} if isinstance(entry.payload, bool) else entry.payload
        with validating():
            decision = DecisionBody.model_validate(payload)
    if not is_open(approval):
        return _Answer(approval, None)
    if decision and decision.approved:
        scope.check_may_decide(approval)
    return _Answer(approval, decision)


async def _prompt(
    scope: CallerScope, body: RunAgentInput, answers: list[_Answer]
) -> _Prompt | None:
    """The last message, if it is the user's and still needs an answer."""
    last = body.messages[-1] if body.messages else None
    if not isinstance(last, UserMessage):
        if answers:
            return None
        raise Problem("invalid_request", "messages: The last must be the user's, or give resume.")
    if not all(scope.owns(answer.approval) for answer in answers):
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
    earlier = await scope.spec.store.runs.get(run_id) if answers else None
    return None if earlier and earlier.status == "completed" else _Prompt(content, run_id)


def _part(part: Any) -> str | dict[str, str]:
    if isinstance(part, TextPart):
        return part.text
    if part.type not in ("image", "document") or not isinstance(part.source, DataSource):
        raise Problem("invalid_request", "A message takes text, and images and documents as data.")
    return {"type": part.type, "media_type": part.source.mime_type, "data": part.source.value}


class _Exchange:
    """One AG-UI run: each answer to an interrupt, and then the new prompt."""

    def __init__(self, scope: CallerScope, writer: Writer, thread_id: str) -> None:
        self._scope, self._writer, self._thread_id = scope, writer, thread_id
        self._waiting: list[str] = []  # The ids of approvals that may still be open.

    async def take(self, answers: list[_Answer], prompt: _Prompt | None) -> None:
        scope = self._scope
        self._writer.start()
        for answer in answers:
            await self._resume(*answer)
        if prompt:
            run = await scope.new_run(prompt.content, self._thread_id, prompt.run_id, stream=True)
            await self._relay(run, None)
        found = [await scope.spec.store.approvals.get(id) for id in dict.fromkeys(self._waiting)]
        # One that was decided a moment ago is raised too, or its outcome would never be fetched.
        self._writer.finish([await scope.describe(stored) for stored in found if stored])

    async def _resume(self, approval: StoredApproval, decision: DecisionBody | None) -> None:
        scope = self._scope
        if decision and scope.owns(approval):
            run = await scope.deciding_run(
                approval, decision.approved, decision.reason, stream=True
            )
            await self._relay(run, approval.call_id)
        elif decision:
            reply = await carry_out(scope, approval, decision.approved, decision.reason)
            self._writer.custom("approval.decided", reply)
            self._waiting += [further["id"] for further in reply["approvals"]]
        elif is_open(approval):
            self._waiting.append(approval.id)
        elif approval.status == "pending":
            self._writer.result(approval.call_id, '{"status": "expired"}', "expired")
        elif scope.owns(approval):
            await self._recount(approval)
        else:
            self._writer.custom("approval.decided", {"id": approval.id, "status": approval.status})

    async def _relay(self, run: RunHandle, resumed: str | None) -> None:
        """A decision's run begins with a fresh call, which the client knows as `resumed`."""
        writer, view = self._writer, self._scope.view_of_run(run)
        async with aclosing(run.events()) as happening:
            async for event in happening:
                match event:
                    case events.TextStreamed(delta):
                        writer.text(delta)
                    case events.TextReset():
                        writer.reset_text()
                    case events.ModelCalled() | events.RunCompleted():
                        writer.end_reply()
                    case events.ToolStarted(name, call_id, arguments) if not resumed:
                        writer.call(call_id, name, await view.arguments(arguments))
                    case events.ToolCompleted(_, call_id, result, status):
                        writer.result(resumed or call_id, await view.result(result, status), status)
                        resumed = None
                    case events.HandoffStarted(_, to_agent):
                        writer.step(to_agent)
                    case events.GuardrailTriggered(_, stage, action):
                        writer.custom(event.type, {"stage": stage, "action": action})
                    case events.MemoryUpdated() | events.GraphUpdated():
                        writer.custom(event.type, {})
                    case events.ApprovalRequested(request):
                        self._waiting.append(request.id)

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
        for place, message in enumerate(seen[1:]):  # The first is the fresh call.
            if message["role"] == "tool":
                call_id = message["tool_call_id"] if place else approval.call_id
                writer.result(call_id, message["content"], message["status"])
                continue
            writer.text(message["content"])
            writer.end_reply()
            for call in message.get("tool_calls", ()):
                writer.call(call["id"], call["name"], call["arguments"])
