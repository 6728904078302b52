"""Picks stored conversations by rating, status and date."""

import datetime
from typing import Any, NamedTuple, get_args

from shirube._options import check_id, check_number
from shirube.agent import Agent
from shirube.errors import ConfigError
from shirube.messages import timestamp
from shirube.store import feed, listing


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
    if user_id is not None:
        check_id("user_id", user_id)
    if rating not in (None, 1, -1):
        raise ConfigError(f"rating is 1 or -1, not {rating!r}.")
    statuses = [*listing.PAST_STATUSES, *get_args(feed.Status)]
    if status not in (None, *statuses):
        raise ConfigError(f"status is one of {', '.join(statuses)}, not {status!r}.")
    found = await listing.search(
        agent.store._db,
        agent.name,
        user_id=user_id,
        score=None if rating is None else int(rating),
        status=status,
        since=None if since is None else _seconds("since", since, datetime.time.min),
        until=None if until is None else _seconds("until", until, datetime.time.max),
        limit=limit,
    )
    return [StoredSession(session_id, user or None) for user, session_id in found]


def _seconds(name: str, when: object, time_of_day: datetime.time) -> float:
    if isinstance(when, datetime.datetime):
        return timestamp(when)
    if isinstance(when, datetime.date):
        return timestamp(datetime.datetime.combine(when, time_of_day))
    raise ConfigError(f"{name} must be a date or a datetime, not {when!r}.")
