"""Who is in a store, and everything that it holds about one of them."""

import dataclasses
from typing import Any

from shirube.store import approvals, migrations, runs
from shirube.store.database import Database, Statement
from shirube.store.encoding import from_json, to_json
from shirube.store.workers import Connection

EXPORT_FORMAT = 1

# The parts of an export that live conversations add: the table, its columns, and their order.
_LIVE = {
    "conversations": ("sessions", ["session_id", "title", "escalated_at", "reason", "staff"], "1"),
    "updates": ("updates", ["session_id", "number", "kind", "id", "created_at", "data"], "1, 2"),
    "ratings": ("ratings", ["session_id", "message_id", "score", "comment", "rated_at"], "1, 2"),
    "staff_reads": ("staff_reads", ["session_id", "read_at", "staff"], "1, 2"),
    "spending": ("spending", ["counter", "ends_at", "runs", "usd"], "1"),
}


async def find(db: Database, limit: int, prefix: str) -> list[str]:
    """User ids in order."""
    queries = []
    tables = ["sessions", "runs", "vault", "queued_runs", "spending"]
    for table in [*tables, *migrations.exported_tables()]:
        # Hops along the index from one user to the next, however many rows each has.
        following = f"SELECT min(user_id) FROM {table} WHERE user_id"
        sql = f"""
            WITH RECURSIVE found (id, n) AS (
                SELECT ({following} >= ? AND user_id > ''), 1
                UNION ALL
                SELECT ({following} > found.id), n + 1 FROM found WHERE id IS NOT NULL AND n < ?
            )
            SELECT id FROM found WHERE id IS NOT NULL"""
        queries.append(Statement(sql, (prefix, limit)))
    found = {user_id for rows in await db.read(*queries) for (user_id,) in rows}
    return sorted(user_id for user_id in found if user_id.startswith(prefix))[: max(limit, 0)]


def export(connection: Connection, user_id: str) -> dict[str, Any]:
    """A user's rows as JSON values, from one snapshot. Of those that are encrypted, only ids."""

    def rows(select: str, order: str = "") -> list[tuple[Any, ...]]:
        return connection.read(Statement(f"{select} WHERE user_id = ? {order}", (user_id,)))[0]

    with connection.transaction(write=False):
        sessions: dict[str, list[Any]] = {}
        for id, body in rows("SELECT session_id, body FROM messages", "ORDER BY session_id, seq"):
            sessions.setdefault(id, []).append(from_json(body))
        data: dict[str, Any] = {
            "format": EXPORT_FORMAT,
            "user_id": user_id,
            "sessions": sessions,
            "session_state": {
                id: values
                for id, state in rows("SELECT session_id, state FROM sessions", "ORDER BY 1")
                if (values := from_json(state))
            },
            "runs": [
                _plain(runs.from_row(row)) for row in rows(runs.SELECT, "ORDER BY started_at, id")
            ],
            "approvals": [
                _plain(approvals.from_row(row))
                for row in rows(approvals.SELECT, "ORDER BY created_at, id")
            ],
            "queued_runs": [
                id for (id,) in rows("SELECT id FROM queued_runs", "ORDER BY queued_at, id")
            ],
        }
        for table in migrations.exported_tables():
            columns = connection.columns(table)
            data[table] = [
                dict(zip(columns, row, strict=True))
                for row in rows(f"SELECT * FROM {table}", "ORDER BY 1, 2")
            ]
        for name, (table, columns, order) in _LIVE.items():
            found = rows(f"SELECT {', '.join(columns)} FROM {table}", f"ORDER BY {order}")
            data[name] = [dict(zip(columns, row, strict=True)) for row in found]
    return data


def _plain(record: Any) -> Any:
    return from_json(to_json(dataclasses.asdict(record)))
