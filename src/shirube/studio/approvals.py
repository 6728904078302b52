"""The approval queue, with real values, and past decisions, without them."""

import json
from collections.abc import Mapping
from typing import Any

from aiohttp import web

from shirube.agent import service
from shirube.approvals import ApprovalRequest
from shirube.errors import ConfigError, StoreError
from shirube.store.activity import count_pending
from shirube.store.records import StoredApproval
from shirube.studio.context import SUBJECT, StudioContext
from shirube.studio.http import reply

routes = web.RouteTableDef()

_MOST = 100
_FIELDS = ("id", "tool", "user_id", "session_id", "run_id", "agent", "entry_agent", "reason")


@routes.get("/api/approvals")
async def approvals(request: web.Request) -> web.Response:
    subject = request.app[SUBJECT]
    pending = await subject.store.approvals.pending(limit=_MOST)
    decided = await subject.store.approvals.decided(_MOST)
    return reply(
        {
            "waiting": await count_pending(subject.store._db),
            "pending": [await _pending(subject, stored) for stored in pending],
            "decided": [await _decided(subject, stored) for stored in decided],
        }
    )


def request_to_json(request: ApprovalRequest) -> dict[str, Any]:
    data = request.to_dict()
    expires_at = request.expires_at.timestamp()
    return {**data, "arguments": _as_text(data["arguments"]), "expires_at": expires_at}


async def _pending(subject: StudioContext, stored: StoredApproval) -> dict[str, Any]:
    data = _stored_to_json(stored)
    try:
        if subject.agent:
            return data | request_to_json(
                await service.describe_request(subject.agent._spec, stored)
            )
        return data | request_to_json(await service.as_request(stored, subject.store._vault, None))
    except (StoreError, ConfigError):  # A store that was copied without its key can still be read.
        return data


async def _decided(subject: StudioContext, stored: StoredApproval) -> dict[str, Any]:
    owner = service.vault_owner(stored.user_id, stored.session_id)
    return _stored_to_json(stored) | {
        "status": stored.status,
        "decided_by": stored.decided_by,
        "decided_at": stored.decided_at,
        "note": stored.note and await subject.masked(stored.note, owner),
    }


def _stored_to_json(stored: StoredApproval) -> dict[str, Any]:
    data = {name: getattr(stored, name) for name in (*_FIELDS, "created_at", "expires_at")}
    return {**data, "arguments": _as_text(json.loads(stored.arguments))}


def _as_text(arguments: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Written here, since a browser would round a long number, and an approver must see it all."""
    return [
        (name, value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False))
        for name, value in arguments.items()
    ]
