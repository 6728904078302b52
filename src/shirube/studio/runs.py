"""Run records: the list, its chart, one run's steps, and what a model call was sent."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal

from aiohttp import web
from pydantic import Field

from shirube.agent.service import sent_to_model
from shirube.messages import Message
from shirube.store import Store
from shirube.store.activity import Activity, Period
from shirube.store.ratings import StoredRating
from shirube.store.records import RunRecord
from shirube.studio import waterfall
from shirube.studio.approvals import state_of
from shirube.studio.http import Parameters, Refusal, read, reply
from shirube.studio.queries import ratings_of
from shirube.studio.tenants import context_of
from shirube.traces import Trace

routes = web.RouteTableDef()

_PAGE = 50
_LATEST = 500  # The chart's default reach, which keeps its cost the same in a store of any size.
_MOST_PERIODS = 48
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_STEPS = [
    *(count * _MINUTE for count in (1, 2, 5, 15, 30)),
    *(count * _HOUR for count in (1, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 7, 30, 365)),
]
_SUMMARY = (
    *("id", "user_id", "session_id", "agent", "started_at", "prompt", "status"),
    *("duration_ms", "model", "turns", "cost_usd"),
)


class _Filters(Parameters):
    user_id: str | None = None
    session_id: str | None = None
    agent: str | None = None
    status: Literal["running", "completed", "failed", "cancelled"] | None = None
    min_cost: float | None = Field(None, ge=0)
    rating: int | None = Field(None, ge=-1, le=1)

    def filters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _Filters.model_fields}


class _Page(_Filters):
    before: float | None = None
    before_id: str = ""


class _Chart(_Filters):
    days: int | None = Field(None, ge=1, le=366)
    utc_offset: int = Field(0, ge=-_DAY, le=_DAY)


class _Run(Parameters):
    id: str


class _Step(_Run):
    step: int = Field(ge=0)


@routes.get("/api/runs")
async def list_runs(request: web.Request) -> web.Response:
    page = await read(request, _Page)
    before = None if page.before is None else (page.before, page.before_id)
    store = context_of(request).store
    records = await store.runs.list(**page.filters(), before=before, limit=_PAGE + 1)
    rated = await ratings_of(store._db, records[:_PAGE])
    runs = [_summary(record, rated) for record in records[:_PAGE]]
    return reply({"runs": runs, "more": len(records) > _PAGE})


@routes.get("/api/activity")
async def chart(request: web.Request) -> web.Response:
    asked, now = await read(request, _Chart), time.time()
    activity = Activity(context_of(request).store._db, **asked.filters())
    reach = (now - asked.days * _DAY, now) if asked.days else await activity.latest(_LATEST)
    if reach is None:
        return reply({"step": _MINUTE, "periods": []})
    since, until = reach
    step = next((step for step in _STEPS if until - since <= step * _MOST_PERIODS), _STEPS[-1])
    # A few runs still get a chart of some width, but never over time that was not counted.
    store = context_of(request).store
    if asked.days or await store.runs.list(**asked.filters(), before=(since, ""), limit=1):
        earliest = since
    else:
        earliest = min(since, until - step * _MOST_PERIODS / 2)
    # Periods begin on the viewer's hours and days.
    origin = int((earliest + asked.utc_offset) // step * step - asked.utc_offset)
    found = {period.start: period for period in await activity.periods(since, origin, step)}
    starts = range(origin, int(until) + 1, step)
    periods = [found.get(start) or Period(start, 0, 0, 0, 0, 0, 0) for start in starts]
    return reply(
        {"step": step, "since": earliest, "periods": [period._asdict() for period in periods]}
    )


@routes.get("/api/run")
async def show_run(request: web.Request) -> web.Response:
    store = context_of(request).store
    record = await _record(store, (await read(request, _Run)).id)
    recalled = (setup["recalled"] for setup in record.details.get("setups", ()))
    requests = [await store.approvals.get(id) for id in record.details.get("approvals", ())]
    return reply(
        {
            **_summary(record, await ratings_of(store._db, [record])),
            "output": record.output,
            "error": record.error,
            "usage": asdict(record.usage),
            "metadata": record.details.get("metadata", {}),
            "recalled": next(filter(None, recalled), ""),
            "steps": waterfall.steps_of(record),
            "requests": {it.call_id: state_of(it) for it in requests if it},
            "knowledge": await waterfall.passages_of(store, record),
        }
    )


@routes.get("/api/sent")
async def show_request(request: web.Request) -> web.Response:
    store, asked = context_of(request).store, await read(request, _Step)
    record = await _record(store, asked.id)
    if asked.step >= len(record.traces):
        raise Refusal(404, f"This run has only {len(record.traces)} steps.")
    trace = record.traces[asked.step]
    if not (sent := await sent_to_model(store, record, trace)):
        raise Refusal(404, "What this step was sent is not recorded.")
    answer = await _answer_to(trace, record, store)
    return reply(
        {
            "instructions": sent.instructions,
            "tools": sent.tools,
            "messages": [*map(_message_to_json, sent.messages)],
            "reply": answer and _message_to_json(answer),
        }
    )


async def _record(store: Store, run_id: str) -> RunRecord:
    if record := await store.runs.get(run_id):
        return record
    raise Refusal(404, "This store has no such run. It may have been pruned, or its user erased.")


async def _answer_to(trace: Trace, record: RunRecord, store: Store) -> Message | None:
    """The message after those that a call was sent, if that call wrote it."""
    if not (end := trace.data["messages"][1]):  # A consulted agent's messages are not stored.
        return None
    if "messages" in record.details:
        following = [*map(Message.from_dict, record.details["messages"][end - record.first_seq :])]
    else:
        following = await store.sessions.read(record.user_id, record.session_id, end, end + 1)
    if trace.error or not following:
        return None
    message = following[0]
    return message if (message.role, message.run_id) == ("assistant", record.id) else None


def _summary(record: RunRecord, ratings: Mapping[str, Sequence[StoredRating]]) -> dict[str, Any]:
    return {
        **{name: getattr(record, name) for name in _SUMMARY},
        "ratings": [
            {"score": it.score, "comment": it.comment} for it in ratings.get(record.id, ())
        ],
        "tokens": record.usage.total_tokens,
        "path": record.details.get("path") or [record.agent],
    }


def _message_to_json(message: Message) -> dict[str, Any]:
    parts = () if isinstance(message.content, str) else message.content
    return {
        "role": message.role,
        "name": message.name,
        "text": message.text,
        "calls": [*map(asdict, message.tool_calls)],
        "attachments": [part.media_type for part in parts if not isinstance(part, str)],
    }
