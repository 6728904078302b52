"""What the chat shows between a conversation's messages: calls, handoffs, verdicts and runs.

It is all read from the store, masked, so every tab and every reload shows the same.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from aiohttp import web
from pydantic import Field

from shirube.conversations import live_run, transcript
from shirube.conversations.stored import Stored
from shirube.conversations.timeline import Cursor, Item, Logged
from shirube.guardrails.placeholders import find_placeholders
from shirube.history import mark
from shirube.store import approvals, runs
from shirube.store.feed import Entry
from shirube.store.records import RunRecord, StoredApproval
from shirube.studio.approvals import pending_to_json, state_of
from shirube.studio.http import Parameters, read, reply
from shirube.studio.tenants import context_of
from shirube.traces import Trace

routes = web.RouteTableDef()

Step = dict[str, Any]

_DECISIONS = ("approved", "confirmed", "denied")


class _Conversation(Parameters):
    user_id: str | None = None
    session_id: str
    messages: int = Field(100, ge=0)


@routes.get("/api/steps")
async def show_steps(request: web.Request) -> web.Response:
    """For the latest `messages`. Each step has the id of the message that it comes `after`."""
    studio, asked = context_of(request), await read(request, _Conversation)
    stored = studio.conversation(asked.session_id, asked.user_id)._stored
    head = await stored.head()
    items = await _latest(stored, Cursor.at(head), asked.messages)
    [rows] = await stored.db.read(approvals.of_session(stored.key))
    requests = [*map(approvals.from_row, rows)]
    records = await _records(stored, items)
    return reply(
        {
            "steps": _steps(items, requests, records, is_running=bool(head.holder)),
            "requests": [
                await pending_to_json(studio, each)
                for each in requests
                if each.decider == "staff" and state_of(each) == "deferred"
            ],
            "progress": _progress(live_run.traces_so_far(stored)),
        }
    )


async def _latest(stored: Stored, cursor: Cursor, messages: int) -> list[Item]:
    items = []
    async for item, _ in transcript.backwards(stored, cursor):
        items.append(item)
        messages -= transcript.is_shown(item)
        if messages < 0:
            break
    return items[::-1]


async def _records(stored: Stored, items: Sequence[Item]) -> dict[str, RunRecord]:
    ids = {*filter(None, map(_run_of, items))}
    reads = [runs.find(id) for id in ids]
    found = await stored.db.read(*reads) if reads else []
    return {record.id: record for rows in found for record in map(runs.from_row, rows)}


def _steps(
    items: Sequence[Item],
    requests: Sequence[StoredApproval],
    records: dict[str, RunRecord],
    *,
    is_running: bool,
) -> list[Step]:
    items = [it for it in items if not (isinstance(it, Logged) and mark(it.message, "rewound"))]
    last_of_run = {_run_of(item): item for item in items}
    latest_run = next(filter(None, map(_run_of, reversed(items))), None)
    by_call = {request.call_id: request for request in requests}
    steps, calls, after = list[Step](), dict[str | None, Step](), None
    decided_at = 0
    for item in items:
        if transcript.is_shown(item):
            after = transcript.message_id(item)
        # A decision's notice is stored just behind its call, and reads better before it.
        if isinstance(item, Logged) and mark(item.message, "outcome"):
            decided_at = len(steps)
        elif isinstance(item, Entry) and item.data.get("code") in _DECISIONS and decided_at:
            for step in steps[decided_at:]:
                step["after"] = after
        run_id, added = _run_of(item), [*_notes(item)]
        if isinstance(item, Logged):
            # A call with no result is under way only if its run still is.
            waiting = "running" if is_running and run_id == latest_run else "unknown"
            for call in item.message.tool_calls:
                named = {"kind": "tool", "name": call.name, "arguments": call.arguments}
                calls[call.id] = {**named, "status": waiting}
                added.append(calls[call.id])
            if answered := calls.get(item.message.tool_call_id):
                answered |= _result(item, by_call.get(item.message.tool_call_id or ""))
        if last_of_run[run_id] is item and (record := records.get(run_id or "")):
            added += _ending(record)
        for step in added:
            step["after"] = after
        steps += added
    return steps


def _run_of(item: Item) -> str | None:
    return item.data.get("run_id") if isinstance(item, Entry) else item.message.run_id


def _notes(item: Item) -> Iterator[Step]:
    if isinstance(item, Entry):
        if item.kind == "notice" and (name := item.data.get("guardrail")):
            yield {"kind": "guardrail", "name": name, "stage": "input", "action": "block"}
    elif mark(item.message, "repair"):
        yield {"kind": "repair"}
    elif mark(item.message, "finish") == "length":
        yield {"kind": "length"}
    if transcript.is_shown(item) and (said := transcript.content_of(item)).role == "user":
        is_prompt = isinstance(item, Logged) or item.kind == "user"
        if is_prompt and any(True for _ in find_placeholders(said.text)):
            yield {"kind": "masked", "text": said.text}


def _result(item: Logged, request: StoredApproval | None) -> Step:
    result = item.message
    if specialist := mark(result, "handoff"):
        return {"kind": "handoff", "from": result.agent, "to": specialist}
    status = mark(result, "status") or "ok"
    if status == "pending":
        status = state_of(request) if request else "deferred"
    return {"status": status, "result": result.text}


def _ending(record: RunRecord) -> list[Step]:
    verdicts: list[Step] = []
    for each in record.details.get("guardrails", ()):
        verdict = {name: each[name] for name in ("name", "stage", "action", "reason")}
        is_masking = (each["name"], each["stage"], each["action"]) == ("pii", "input", "redact")
        if not is_masking and (verdict := verdict | {"kind": "guardrail"}) not in verdicts:
            verdicts.append(verdict)
    figures = ("id", "status", "turns", "cost_usd", "duration_ms")
    calls = [trace for trace in record.traces if trace.name == "model.call"]
    failures = [kind for call in calls if (kind := call.data.get("error_kind"))]
    code = (record.error or "").partition(":")[0] or None
    run = {
        **{name: getattr(record, name) for name in figures},
        "kind": "run",
        "tokens": record.usage.total_tokens,
        "error": code,
        "model_failures": failures,
    }
    return [*verdicts, run]


def _progress(traces: Sequence[Trace]) -> Step | None:
    """What the run under way is waiting for, since when, and why its latest attempts failed."""
    attempts = [trace for trace in traces if trace.name in ("model.call", "tool.call")]
    if not attempts:
        return None
    failures = []
    for trace in reversed(attempts):
        if kind := trace.data.get("error_kind"):
            failures.append(kind)
        elif trace is not attempts[-1]:
            break
    latest = attempts[-1]
    is_tool = latest.name == "tool.call"
    return {
        "tool": latest.data["tool"] if is_tool else None,
        "seconds": time.time() - latest.started_at,
        "failures": [] if is_tool else failures[::-1],
    }
