"""Deleting data: a user's, a session's, or whatever is old."""

import time
from collections import Counter
from collections.abc import Sequence

from shirube.store import migrations
from shirube.store.database import Database, Statement
from shirube.store.migrations import conversations, live, queued
from shirube.store.records import Owner
from shirube.store.vault import StoreVault
from shirube.store.workers import Connection, ThreadedDatabase

# Pruning goes in batches of this many, so that runs under way never wait long to write.
_BATCH = 500
_SESSION = "user_id = ? AND session_id = ?"
# Runs with neither a user nor a session share one owner, which is never idle. Its values go by
# their own age, unless a deferred call may name them.
_NEEDING_SHARED_VALUES = "approvals o WHERE o.user_id = '' AND o.status = 'pending'"


def of_user(user_id: str, tables: Sequence[str] | None = None) -> list[Statement]:
    """Deletes a user's rows from `tables`, or from every table."""
    return [
        Statement(f"DELETE FROM {table} WHERE user_id = ?", (user_id,))
        for table in (migrations.tables() if tables is None else tables)
    ]


def of_session(user_id: str, session_id: str) -> list[Statement]:
    """Deletes a session. A user's vault entries stay, since their other sessions share them."""
    return [
        Statement(f"DELETE FROM {table} WHERE {_SESSION}", (user_id, session_id))
        for table in (*conversations.TABLES, *queued.TABLES, *live.SESSION_TABLES)
        if not (user_id and table == "vault")
    ]


def empty_vault(connection: Connection) -> None:
    """Erase every owner's values, from the file's bytes too."""
    connection.write(Statement("DELETE FROM vault"))
    connection.erase_deleted()


def in_use(table: str, now: str) -> str:
    """SQL for whether the session of a row in `table` is held, or has an approval pending."""
    return f"""(
        EXISTS (SELECT 1 FROM sessions o WHERE {_same_session(table)} AND o.held_until >= {now})
        OR EXISTS (SELECT 1 FROM approvals o WHERE {_same_session(table)}
            AND o.status = 'pending' AND o.expires_at > {now}))"""


async def prune(db: ThreadedDatabase, vault: StoreVault, older_than: float) -> dict[str, int]:
    """Delete what has been idle for this long, and count the rows that go from each table."""
    before = time.time() - older_than
    counts = Counter(dict.fromkeys(conversations.TABLES, 0))
    await _prune_sessions(db, before, counts)
    old = f"started_at < ? AND NOT {in_use('runs', db.now)}"
    counts["runs"] += await _delete_all(db, "runs", "id", old, before)
    settled = "coalesce(decided_at, expires_at) < ?"
    counts["approvals"] += await _delete_all(db, "approvals", "id", settled, before)
    for step in migrations.STEPS:
        if hasattr(step, "prune"):
            counts.update(await _counting(db, step.prune(before), getattr(step, "EXPORTED", ())))
    counts["vault"] += await _prune_vault(db, vault, before)
    return dict(counts)


async def _prune_sessions(db: ThreadedDatabase, before: float, counts: Counter[str]) -> None:
    # `held_until` is tested on the row itself too, as PostgreSQL does again if the row changes.
    idle = f"updated_at < ? AND held_until < {db.now} AND NOT {in_use('sessions', db.now)}"
    page = (
        f"SELECT user_id, session_id FROM sessions WHERE (user_id, session_id) >= (?, ?) AND {idle}"
        f" ORDER BY user_id, session_id LIMIT {_BATCH}"
    )
    gone = f"NOT EXISTS (SELECT 1 FROM sessions WHERE {_SESSION})"
    last = ("", "")
    while keys := (await db.read(Statement(page, (*last, before))))[0]:
        batch: list[Statement] = []
        for key in keys:
            batch += (
                Statement(
                    f"DELETE FROM sessions WHERE {_SESSION} AND {idle} RETURNING length",
                    (*key, before),
                ),
                *(
                    Statement(f"DELETE FROM {table} WHERE {_SESSION} AND {gone}", (*key, *key))
                    for table in ("messages", *live.SESSION_TABLES)
                ),
            )
        lengths = [length for rows in await db.write(*batch) for (length,) in rows]
        counts.update(sessions=len(lengths), messages=sum(lengths))
        last = keys[-1]


async def _prune_vault(db: Database, vault: StoreVault, before: float) -> int:
    """A placeholder may be in any text, so values stay for as long as their owner has any."""
    holders = ["sessions", "runs", "approvals"]
    of_users = [*holders, *migrations.exported_tables()]
    conditions = {
        "user_id > ''": [f"{table} o WHERE o.user_id = vault.user_id" for table in of_users],
        "user_id = '' AND session_id > ''": [
            f"{table} o WHERE {_same_session('vault')}" for table in holders
        ],
        "user_id = '' AND session_id = ''": [_NEEDING_SHARED_VALUES],
    }
    deleted = 0
    for whose, needs in conditions.items():
        unneeded = " AND ".join(f"NOT EXISTS (SELECT 1 FROM {need})" for need in needs)
        where = f"{whose} AND saved_at < ? AND {unneeded}"
        deleted += await _delete_all(db, "vault", "user_id, session_id, placeholder", where, before)
    if vault.outside_database:
        owners = [f"SELECT user_id, session_id FROM {table}" for table in holders]
        owners += [f"SELECT user_id, '' FROM {table} WHERE user_id > ''" for table in of_users]
        owners.append(f"SELECT '', '' FROM {_NEEDING_SHARED_VALUES}")
        [rows] = await db.read(Statement(" UNION ".join(owners)))
        deleted += vault.pruned(before, [Owner(*row) for row in rows])
    return deleted


async def _delete_all(db: Database, table: str, key: str, where: str, before: float) -> int:
    some = f"SELECT {key} FROM {table} WHERE {where} LIMIT {_BATCH}"
    delete = Statement(f"DELETE FROM {table} WHERE ({key}) IN ({some}) RETURNING 1", (before,))
    deleted = 0
    while rows := (await db.write(delete))[0]:
        deleted += len(rows)
    return deleted


async def _counting(db: Database, batch: list[Statement], tables: Sequence[str]) -> dict[str, int]:
    """Run `batch`, and see how many fewer rows each of `tables` has."""
    count = [Statement(f"SELECT count(*) FROM {table}") for table in tables]
    results = await db.write(*count, *batch, *count)
    after = results[len(results) - len(count) :]
    return {table: max(results[at][0][0] - after[at][0][0], 0) for at, table in enumerate(tables)}


def _same_session(table: str) -> str:
    return f"o.user_id = {table}.user_id AND o.session_id = {table}.session_id"
