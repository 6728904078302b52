"""Picks stored conversations by rating, status and date."""

import datetime
from typing import Any, NamedTuple, get_args

from shirube._options import check_id, check_number
from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.messages import timestamp
from shirube.store import feed
from shirube.store.database import UNBOUNDED, Statement

_SAME = "user_id = sessions.user_id AND session_id = sessions.session_id"
_STATUSES = {
    "failed": f"EXISTS (SELECT 1 FROM runs WHERE {_SAME} AND status = 'failed')",
    "escalated": f"EXISTS (SELECT 1 FROM updates WHERE {_SAME} AND status = 'waiting_for_staff')",
}
_OF_AGENT = (
    f"(EXISTS (SELECT 1 FROM runs WHERE {_SAME} AND agent = ?) "
    f"OR NOT EXISTS (SELECT 1 FROM runs WHERE {_SAME}))"
)


class StoredSession(NamedTuple):
    """Names a conversation in a store."""

    session_id: str
    user_id: str | None = None


async def find_sessions(
    agent: Agent[Any],
    *,
    user_id: str | None = None,
    rating: int | None = None,
    status: str | None = None,
    since: datetime.date | None = None,
    until: datetime.date | None = None,
    limit: int = 50,
) -> list[StoredSession]:
    """The agent's conversations that match every filter given, the latest first.

    Args:
        rating: 1 or -1, for those in which the user gave some message that score.
        status: `failed` if one of its runs failed, `escalated` if a person was ever asked for, or
            its status now, such as `with_staff`.
        since: The earliest day or time of its last use. With no zone, it is in UTC.
        until: The latest. A day counts whole.
    """
    check_number("limit", limit, whole=True)
    db = agent.store._db
    terms: dict[str, Any] = {_OF_AGENT: agent.name}
    if user_id is not None:
        check_id("user_id", user_id)
        terms["user_id = ?"] = user_id
    if rating is not None:
        if rating not in (1, -1):
            raise ConfigError(f"rating is 1 or -1, not {rating!r}.")
        terms[f"EXISTS (SELECT 1 FROM ratings WHERE {_SAME} AND score = ?)"] = int(rating)
    if since is not None:
        terms["updated_at >= ?"] = _seconds("since", since, datetime.time.min)
    if until is not None:
        terms["updated_at <= ?"] = _seconds("until", until, datetime.time.max)
    fixed = ["length > 0"]
    if status in get_args(feed.Status):
        terms[f"{feed.status_sql(db.now)} = ?"] = status
    elif status in _STATUSES:
        fixed.append(_STATUSES[status])
    elif status is not None:
        known = ", ".join([*_STATUSES, *get_args(feed.Status)])
        raise ConfigError(f"status is one of {known}, not {status!r}.")
    sql = (
        f"SELECT session_id, user_id FROM sessions WHERE {' AND '.join([*fixed, *terms])} "
        "ORDER BY updated_at DESC, user_id, session_id LIMIT ?"
    )
    [rows] = await db.read(Statement(sql, (*terms.values(), min(limit, UNBOUNDED))))
    return [StoredSession(session_id, user or None) for session_id, user in rows]


def _seconds(name: str, when: object, time_of_day: datetime.time) -> float:
    if isinstance(when, datetime.datetime):
        return timestamp(when)
    if isinstance(when, datetime.date):
        return timestamp(datetime.datetime.combine(when, time_of_day))
    raise ConfigError(f"{name} must be a date or a datetime, not {when!r}.")
