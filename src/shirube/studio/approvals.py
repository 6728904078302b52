"""The approval queue, with real values, and past decisions, without them."""

import asyncio
import json
import time
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from pydantic import StrictBool

from shirube.agent import service
from shirube.approvals import ApprovalRequest
from shirube.conversations import deciding
from shirube.errors import ApprovalError, ConfigError, ShirubeError, StoreError
from shirube.events import ToolCompleted
from shirube.store.activity import count_pending
from shirube.store.records import RUN_SESSION_PREFIX, Closed, StoredApproval
from shirube.studio.background import shielded
from shirube.studio.context import StudioContext
from shirube.studio.http import Parameters, read, reply
from shirube.studio.queries import Outcome, outcomes_of
from shirube.studio.tenants import context_of

routes = web.RouteTableDef()

_MOST = 100
_FIELDS = ("id", "tool", "user_id", "session_id", "run_id", "agent", "entry_agent", "reason")
_BY = "studio"
_POLL_SECONDS = 0.1


class _Decision(Parameters):
    approved: StrictBool
    reason: str | None = None


@routes.get("/api/approvals")
async def approvals(request: web.Request) -> web.Response:
    studio = context_of(request)
    pending = await studio.store.approvals.pending(limit=_MOST)
    decided = await studio.store.approvals.decided(_MOST)
    outcomes = await outcomes_of(studio.store._db, decided)
    return reply(
        {
            "waiting": await count_pending(studio.store._db),
            "pending": [await pending_to_json(studio, stored) for stored in pending],
            "decided": [
                await _decided(studio, stored, outcomes.get(stored.id)) for stored in decided
            ],
        }
    )


@routes.post("/api/approvals/{id}")
async def decide(request: web.Request) -> web.Response:
    """Replies once the decision is stored. The call and the answer go on in the background."""
    return reply(await _decide(request, wait=False))


@routes.get("/api/as-staff/approvals")
async def list_for_inbox(request: web.Request) -> web.Response:
    waiting = await context_of(request).needs_agent().pending_approvals()
    return reply({"approvals": [each.to_dict() | {"can_decide": True} for each in waiting]})


@routes.post("/api/as-staff/approvals/{id}")
async def decide_for_inbox(request: web.Request) -> web.Response:
    """Replies once the call has its outcome."""
    return reply(await _decide(request, wait=True))


async def _decide(request: web.Request, *, wait: bool) -> dict[str, Any]:
    studio, decision = context_of(request), await read(request, _Decision)
    bound, reason = studio.needs_agent()._spec.session, decision.reason or None
    stored = await _still_pending(studio, request.match_info["id"])
    status: Closed = "approved" if decision.approved else "denied"
    decided = {"id": stored.id, "status": status}
    if stored.session_id.startswith(RUN_SESSION_PREFIX) or (
        bound and bound.id == stored.session_id
    ):
        outcome = await shielded(request, _decide_in_plain_run(studio, stored, status, reason))
        return decided | {"outcome": outcome}

    # As the conversation's own run, so that every tab sees it and can stop it.
    chat = studio.conversation(stored.session_id, stored.user_id)
    try:
        await deciding.decide(chat._caller, stored.id, status, by=_BY, reason=reason)
    except ApprovalError:
        await _still_pending(studio, stored.id)
        raise
    while True:
        found = (await outcomes_of(studio.store._db, [stored])).get(stored.id)
        if not (wait and found and found.status == "running"):
            return decided | {"outcome": found.status if found else "unknown"}
        await asyncio.sleep(_POLL_SECONDS)


async def _still_pending(studio: StudioContext, id: str) -> StoredApproval:
    if (stored := await studio.store.approvals.get(id)) is None:
        raise ApprovalError("This request is gone. Its conversation or its user was erased.")
    if stored.status != "pending":
        by = f" by {stored.decided_by}" if stored.decided_by else ""
        raise ApprovalError(f"This request was already {stored.status}{by}.")
    if stored.expires_at <= time.time():
        raise ApprovalError(
            "This request has expired, and nothing was run. The user must ask again."
        )
    return stored


async def _decide_in_plain_run(
    studio: StudioContext, stored: StoredApproval, status: Closed, reason: str | None
) -> str:
    """For a request that has no conversation. Gives the status of its call."""
    spec, outcome = studio.needs_agent()._spec, None
    run = await service.decide(
        spec, stored.id, status, studio.decision_options, by=_BY, reason=reason
    )
    try:
        async for event in run.events():
            if outcome is None and isinstance(event, ToolCompleted):
                outcome = event.status
    except ShirubeError:
        if outcome is None:  # Otherwise the call was made, which matters more.
            raise
    return outcome or "unknown"


def state_of(request: StoredApproval) -> str:
    """What to call a deferred call now: `deferred`, `expired`, or how its request was closed."""
    if request.status != "pending":
        return request.status
    return "deferred" if request.expires_at > time.time() else "expired"


def request_to_json(request: ApprovalRequest) -> dict[str, Any]:
    data = request.to_dict()
    expires_at = request.expires_at.timestamp()
    return {**data, "arguments": _as_text(data["arguments"]), "expires_at": expires_at}


async def pending_to_json(studio: StudioContext, stored: StoredApproval) -> dict[str, Any]:
    data = _stored_to_json(stored)
    try:
        if studio.agent:
            return data | request_to_json(
                await service.describe_request(studio.agent._spec, stored)
            )
        return data | request_to_json(await service.as_request(stored, studio.store._vault, None))
    except (StoreError, ConfigError):  # A store that was copied without its key can still be read.
        return data


async def _decided(
    studio: StudioContext, stored: StoredApproval, outcome: Outcome | None
) -> dict[str, Any]:
    owner = service.vault_owner(stored.user_id, stored.session_id)
    return _stored_to_json(stored) | {
        "status": stored.status,
        "outcome": outcome and outcome._asdict(),
        "decided_by": stored.decided_by,
        "decided_at": stored.decided_at,
        "note": stored.note and await studio.masked(stored.note, owner),
    }


def _stored_to_json(stored: StoredApproval) -> dict[str, Any]:
    data = {name: getattr(stored, name) for name in (*_FIELDS, "created_at", "expires_at")}
    kind = service.kind_of(service.reasons_of(stored))
    return {**data, "kind": kind, "arguments": _as_text(json.loads(stored.arguments))}


def _as_text(arguments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Written here, since a browser would round a long number, and an approver must see it all."""
    return [
        (name, value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False))
        for name, value in arguments.items()
    ]
