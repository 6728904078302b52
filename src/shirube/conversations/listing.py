"""Lists of conversations: a user's own, and the queue for staff."""

import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, get_args

from shirube._options import check_id, check_number
from shirube.conversations.stored import Stored
from shirube.conversations.transcript import title_of
from shirube.conversations.values import ConversationInfo
from shirube.conversations.viewer import Viewer
from shirube.errors import ConfigError
from shirube.messages import Message
from shirube.runtime.spec import AgentSpec
from shirube.store import listing
from shirube.store.feed import Status
from shirube.store.listing import Listed


async def list_conversations(
    spec: AgentSpec, user_id: str | None, status: str | Collection[str] | None, limit: int
) -> list[ConversationInfo]:
    check_number("limit", limit, whole=True)
    if user_id is not None:
        check_id("user_id", user_id)
    db, statuses = spec.store._db, () if status is None else _statuses(status)
    for whose, session_id in await listing.overdue(db):
        await Stored(spec, whose or None, session_id).end_overdue()
    found = await listing.conversations(db, user_id=user_id, statuses=statuses, limit=limit)
    return [await _info(spec, listed) for listed in found]


async def info_of(stored: Stored) -> ConversationInfo | None:
    await stored.head()  # This ends an escalation that is overdue.
    listed = await listing.get(stored.db, stored.key)
    return await _info(stored.spec, listed) if listed else None


def _statuses(given: object) -> list[str]:
    wanted: list[Any] = [*given] if isinstance(given, list | tuple | set | frozenset) else [given]
    if not wanted or any(each not in get_args(Status) for each in wanted):
        raise ConfigError(f"status must be among {', '.join(get_args(Status))}, not {given!r}.")
    return wanted


async def _info(spec: AgentSpec, listed: Listed) -> ConversationInfo:
    head, viewer = listed.head, Viewer(Stored(spec, listed.user_id, listed.session_id))
    since = head.escalated_at
    return ConversationInfo(
        listed.session_id,
        listed.user_id,
        head.status,
        title=await title_of(viewer, head, listed.opening),
        updated_at=datetime.fromtimestamp(head.updated_at, UTC),
        reason=head.reason and await viewer.text(Message("user", head.reason)),
        escalated_at=datetime.fromtimestamp(since, UTC) if since else None,
        waited=max(time.time() - since, 0) if since else None,
        staff=head.staff,
    )
