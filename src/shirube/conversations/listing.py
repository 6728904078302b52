"""Lists of conversations: a user's own, and the queue for staff."""

import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, get_args

from shirube._options import check_id, check_number
from shirube.conversations.stored import Stored
from shirube.conversations.transcript import TITLE_SOURCES, title_of
from shirube.conversations.values import ConversationInfo
from shirube.conversations.viewer import Viewer
from shirube.errors import ConfigError
from shirube.messages import Message
from shirube.runtime.spec import AgentSpec
from shirube.store import feed
from shirube.store.database import UNBOUNDED, Statement
from shirube.store.feed import Head, Status

# A run with no session is kept under a made-up one, which is no conversation.
_IS_CONVERSATION = "length + updates > 0 AND substr(session_id, 1, 4) <> 'run:'"


async def list_conversations(
    spec: AgentSpec, user_id: str | None, status: str | Collection[str] | None, limit: int
) -> list[ConversationInfo]:
    check_number("limit", limit, whole=True)
    where, values, order = [_IS_CONVERSATION], list[object](), "updated_at DESC"
    if user_id is not None:
        check_id("user_id", user_id)
        where, values = [*where, "user_id = ?"], [user_id]
    if status is not None:
        wanted = _statuses(status)
        where.append(f"{feed.status_sql(spec.store._db.now)} IN ({', '.join('?' * len(wanted))})")
        values += wanted
        if {*wanted} <= {*feed.ESCALATED}:
            where.append("escalated_at IS NOT NULL")
            order = "escalated_at"
    await _end_overdue(spec)
    rest = f"{' AND '.join(where)} ORDER BY {order}, user_id, session_id LIMIT ?"
    return await _select(spec, rest, *values, min(limit, UNBOUNDED))


async def info_of(stored: Stored) -> ConversationInfo | None:
    await stored.head()
    found = await _select(stored.spec, f"{feed.SESSION} AND length + updates > 0", *stored.key)
    return found[0] if found else None


def _statuses(given: object) -> list[str]:
    wanted: list[Any] = [*given] if isinstance(given, list | tuple | set | frozenset) else [given]
    if not wanted or any(each not in get_args(Status) for each in wanted):
        raise ConfigError(f"status must be among {', '.join(get_args(Status))}, not {given!r}.")
    return wanted


async def _end_overdue(spec: AgentSpec) -> None:
    db = spec.store._db
    overdue = f"escalated_at IS NOT NULL AND expires_at <= {db.now}"
    [rows] = await db.read(Statement(f"SELECT user_id, session_id FROM sessions WHERE {overdue}"))
    for user_id, session_id in rows:
        await Stored(spec, user_id or None, session_id).end_overdue()


async def _select(spec: AgentSpec, where: str, *values: object) -> list[ConversationInfo]:
    db = spec.store._db
    columns = f"user_id, session_id, {TITLE_SOURCES}, {feed.head_sql(db.now)}"
    [rows] = await db.read(Statement(f"SELECT {columns} FROM sessions WHERE {where}", values))
    found = []
    for user_id, session_id, first, first_sent, *rest in rows:
        head, viewer = Head(*rest), Viewer(Stored(spec, user_id or None, session_id))
        since = head.escalated_at
        info = ConversationInfo(
            session_id,
            user_id or None,
            head.status,
            await title_of(viewer, head, first, first_sent),
            datetime.fromtimestamp(head.updated_at, UTC),
            reason=head.reason and await viewer.text(Message("user", head.reason)),
            escalated_at=datetime.fromtimestamp(since, UTC) if since else None,
            waited=max(time.time() - since, 0) if since else None,
            staff=head.staff,
        )
        found.append(info)
    return found
