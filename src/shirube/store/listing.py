"""Queries across conversations: lists, searches, and the poll for changes."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from shirube.store import feed
from shirube.store.database import UNBOUNDED, Database, Statement
from shirube.store.encoding import to_json
from shirube.store.feed import Head, Key

_IN_USE = "length + updates > 0"
# A run with no session is kept under a made-up one, which is no conversation.
_IS_CONVERSATION = f"{_IN_USE} AND substr(session_id, 1, 4) <> 'run:'"
_OPENING = """
    (SELECT body FROM messages m WHERE sessions.title IS NULL AND m.user_id = sessions.user_id
        AND m.session_id = sessions.session_id AND m.seq = 0),
    (SELECT data FROM updates u WHERE sessions.title IS NULL AND u.user_id = sessions.user_id
        AND u.session_id = sessions.session_id AND u.kind = 'user' ORDER BY u.number LIMIT 1)"""

_SAME = "user_id = sessions.user_id AND session_id = sessions.session_id"
_OF_AGENT = f"""(EXISTS (SELECT 1 FROM runs WHERE {_SAME} AND agent = ?)
    OR NOT EXISTS (SELECT 1 FROM runs WHERE {_SAME}))"""
# What `search` takes as a status besides `Status`: something that has happened at any time.
PAST_STATUSES = {
    "failed": f"EXISTS (SELECT 1 FROM runs WHERE {_SAME} AND status = 'failed')",
    "escalated": f"EXISTS (SELECT 1 FROM updates WHERE {_SAME} AND status = 'waiting_for_staff')",
}

# Rows of `name`, `whose`, `which` and `known`, from a JSON object of versions by name.
_WATCHED = {
    "sqlite": """
        SELECT key AS name, substr(key, 1, instr(key, '\n') - 1) AS whose,
            substr(key, instr(key, '\n') + 1) AS which, value AS known
        FROM json_each(?)""",
    "postgres": """
        SELECT key AS name, split_part(key, '\n', 1) AS whose,
            split_part(key, '\n', 2) AS which, value::bigint AS known
        FROM json_each_text(?::json)""",
}


class Opening(NamedTuple):
    """What a title is made from. A conversation that has been given one has neither part.

    Attributes:
        first: The JSON of its first message.
        first_sent: The JSON of the user's first entry.
    """

    first: str | None
    first_sent: str | None


class Listed(NamedTuple):
    """A conversation in a list."""

    user_id: str | None
    session_id: str
    opening: Opening
    head: Head


def read_opening(key: Key) -> Statement:
    """The fields of an `Opening`."""
    return Statement(f"SELECT {_OPENING} FROM sessions WHERE {feed.SESSION}", key)


async def get(db: Database, key: Key) -> Listed | None:
    found = await _select(db, f"{feed.SESSION} AND {_IN_USE}", *key)
    return found[0] if found else None


async def conversations(
    db: Database, *, user_id: str | None, statuses: Collection[str], limit: int
) -> list[Listed]:
    """The latest first or, if only escalated ones are wanted, the longest waiting first."""
    where, values, order = [_IS_CONVERSATION], list[object](), "updated_at DESC"
    if user_id is not None:
        where.append("user_id = ?")
        values.append(user_id)
    if statuses:
        where.append(f"{feed.status_sql(db.now)} IN ({', '.join('?' * len(statuses))})")
        values += statuses
        if {*statuses} <= {*feed.ESCALATED}:
            where.append("escalated_at IS NOT NULL")
            order = "escalated_at"
    rest = f"{' AND '.join(where)} ORDER BY {order}, user_id, session_id LIMIT ?"
    return await _select(db, rest, *values, min(limit, UNBOUNDED))


async def sessions_of(db: Database, user_id: str | None, *, skip: int, limit: int) -> list[Listed]:
    """The latest first, with those that were made up for runs with no session."""
    rest = f"user_id = ? AND {_IN_USE} ORDER BY updated_at DESC, session_id LIMIT ? OFFSET ?"
    return await _select(db, rest, user_id or "", limit, skip)


async def search(
    db: Database,
    agent: str,
    *,
    user_id: str | None,
    score: int | None,
    status: str | None,
    since: float | None,
    until: float | None,
    limit: int,
) -> list[Key]:
    """The agent's sessions that match each filter that is not `None`, the latest first."""
    filters: dict[str, Any] = {
        _OF_AGENT: agent,
        "user_id = ?": user_id,
        f"EXISTS (SELECT 1 FROM ratings WHERE {_SAME} AND score = ?)": score,
        "updated_at >= ?": since,
        "updated_at <= ?": until,
    }
    fixed = ["length > 0"]
    if status in PAST_STATUSES:
        fixed.append(PAST_STATUSES[status])
    else:
        filters[f"{feed.status_sql(db.now)} = ?"] = status
    terms = {term: value for term, value in filters.items() if value is not None}
    sql = f"""
        SELECT user_id, session_id FROM sessions WHERE {" AND ".join([*fixed, *terms])}
        ORDER BY updated_at DESC, user_id, session_id LIMIT ?"""
    return (await db.read(Statement(sql, (*terms.values(), min(limit, UNBOUNDED)))))[0]


async def overdue(db: Database) -> list[Key]:
    """The conversations that have waited too long for staff."""
    where = f"escalated_at IS NOT NULL AND expires_at <= {db.now}"
    return (await db.read(Statement(f"SELECT user_id, session_id FROM sessions WHERE {where}")))[0]


async def count_waiting_for_staff(db: Database) -> int:
    waiting = f"escalated_at IS NOT NULL AND staff IS NULL AND expires_at > {db.now}"
    [[(count,)]] = await db.read(Statement(f"SELECT count(*) FROM sessions WHERE {waiting}"))
    return int(count)


async def changed_heads(db: Database, versions: Mapping[str, int]) -> dict[str, Head]:
    """The heads whose version is not the one given. Each is named by its key, joined by "\\n"."""
    sql = f"""
        SELECT name, {feed.head_sql(db.now)} FROM ({_WATCHED[db.dialect]}) watched
        LEFT JOIN sessions ON user_id = whose AND session_id = which
        WHERE coalesce({feed.version_sql(db.now)}, -1) <> known"""
    [rows] = await db.read(Statement(sql, (to_json(versions),)))
    return {name: Head() if head[0] is None else Head(*head) for name, *head in rows}


async def _select(db: Database, where: str, *values: object) -> list[Listed]:
    columns = f"user_id, session_id, {_OPENING}, {feed.head_sql(db.now)}"
    [rows] = await db.read(Statement(f"SELECT {columns} FROM sessions WHERE {where}", values))
    return [
        Listed(user_id or None, session_id, Opening(first, first_sent), Head(*head))
        for user_id, session_id, first, first_sent, *head in rows
    ]
