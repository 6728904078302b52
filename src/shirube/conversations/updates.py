"""The updates that each stored item stands for.

They are worked out from what a run stores anyway. So every run shows in the feed, however it was
started, and none writes anything twice.
"""

from typing import Any, TypeAlias

from shirube.conversations import notices, transcript
from shirube.conversations.stored import Stored
from shirube.conversations.timeline import Item, Logged
from shirube.conversations.viewer import Viewer
from shirube.history import mark
from shirube.messages import Message
from shirube.store.feed import Entry
from shirube.usage import Usage

Change: TypeAlias = tuple[str, dict[str, Any]]  # An update's type and data.

_AS_STORED = {"messages.removed", "request.closed", "message.rated", "guardrail.triggered"}


async def changes_for(stored: Stored, viewer: Viewer, item: Item) -> list[Change]:
    """An entry makes at most one. A message makes the same ones whenever it is read."""
    added: list[Change] = []
    if transcript.is_shown(item):
        added = [("message.added", {"message": (await transcript.shown(viewer, item)).to_dict()})]
    if isinstance(item, Entry):
        return added or await _for_entry(stored, viewer, item)
    message = item.message
    if mark(message, "rewound"):
        return []
    if message.role == "tool":
        return await _for_result(viewer, message)
    if message.role == "assistant":
        return added + await _for_reply(stored, viewer, message)
    if _starts_run(item):
        return [*added, ("run.started", {"run_id": message.run_id, "agent": message.agent})]
    return added


def _starts_run(item: Logged) -> bool:
    """A request that is withdrawn leaves the model a notice, with no run to follow."""
    message, previous = item.message, item.previous
    if not message.run_id or mark(message, "outcome") == "withdrawn":
        return False
    return not (previous and previous.run_id == message.run_id)


async def _for_entry(stored: Stored, viewer: Viewer, entry: Entry) -> list[Change]:
    kind, data = entry.kind, dict(entry.data)
    if kind in _AS_STORED:
        return [(kind, data)]
    if kind == "title.changed":
        return [(kind, {"title": await viewer.text(Message("user", data["title"]))})]
    if kind == "run.failed":
        message = notices.text_of({"code": data.pop("notice")})
        return [(kind, {"error": {**data, "message": message}})]
    if kind == "approval.requested" and (
        found := await stored.spec.store.approvals.get(data["id"])
    ):
        return [(kind, {"request": (await viewer.request(found)).to_dict()})]
    return []


async def _for_reply(stored: Stored, viewer: Viewer, reply: Message) -> list[Change]:
    changes: list[Change] = []
    if mark(reply, "charges"):
        changes.append(("model.called", {"agent": reply.agent, "turn": mark(reply, "turn") or 1}))
    for call in reply.tool_calls:
        if not viewer.is_transfer(call.name):
            arguments = await viewer.call_arguments(call, reply.agent)
            started = {"name": call.name, "call_id": call.id, "arguments": arguments}
            changes.append(("tool.started", started))
    if mark(reply, "final"):
        changes.append(("run.completed", {"result": await _result(stored, viewer, reply)}))
    return changes


async def _for_result(viewer: Viewer, result: Message) -> list[Change]:
    if specialist := mark(result, "handoff"):
        return [("handoff.started", {"from_agent": result.agent, "to_agent": specialist})]
    if viewer.is_transfer(result.name):
        return []
    completed = {
        "name": result.name,
        "call_id": result.tool_call_id,
        "result": await viewer.text(result),
        "status": mark(result, "status") or "ok",
    }
    return [("tool.completed", completed)]


async def _result(stored: Stored, viewer: Viewer, answer: Message) -> dict[str, Any]:
    usage, requests = await viewer.outcome_of(answer.run_id or "")
    return {
        "run_id": answer.run_id,
        "session_id": stored.session_id,
        "output": await viewer.text(answer),
        "agent_name": answer.agent,
        "usage": (usage or Usage()).to_dict(),
        "citations": [citation.to_public() for citation in await viewer.citations(answer)],
        "approvals": [request.to_dict() for request in requests],
    }
