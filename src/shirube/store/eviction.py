"""Keeps a store in memory within its bound, by dropping what has been idle the longest."""

import logging
from collections.abc import Callable

from shirube.store import erasure, migrations
from shirube.store.database import Statement
from shirube.store.migrations import conversations, knowledge, live
from shirube.store.records import Owner
from shirube.store.vault import StoreVault
from shirube.store.workers import NOW, Connection

MAX_BYTES = 128 * 2**20

_NOW = NOW["sqlite"]
# Sessions and users, oldest first. A user, shown by a NULL session, is as old as their last write.
_IDLE = f"""
WITH seen AS (
    SELECT user_id, session_id, updated_at AS at, {erasure.in_use("sessions", _NOW)} AS busy
    FROM sessions
    UNION ALL SELECT user_id, NULL, at, 0 FROM activity
)
SELECT user_id, session_id, at FROM seen WHERE session_id IS NOT NULL AND NOT busy
UNION ALL
SELECT user_id, NULL, max(at) FROM seen WHERE user_id <> '' OR session_id IS NULL
GROUP BY user_id HAVING NOT max(busy)
ORDER BY 3, 2 DESC"""

_log = logging.getLogger("shirube.store")


class Eviction:
    """Looks at the database's size after each write."""

    def __init__(self, vault: StoreVault) -> None:
        self._vault = vault
        self._unevictable = 0

    def setup(self) -> list[str]:
        """SQL that notes when each user was last written to, since not all have a session."""
        note = (
            f"UPDATE activity SET at = {_NOW} WHERE user_id = NEW.user_id;"
            f" INSERT INTO activity SELECT NEW.user_id, {_NOW}"
            " WHERE NOT EXISTS (SELECT 1 FROM activity WHERE user_id = NEW.user_id);"
        )
        return [
            "CREATE TABLE activity (user_id TEXT PRIMARY KEY, at REAL) WITHOUT ROWID",
            *(
                f"CREATE TRIGGER {table}_activity AFTER INSERT ON {table} BEGIN {note} END"
                for table in migrations.exported_tables()
            ),
            "CREATE TRIGGER runs_activity AFTER INSERT ON runs WHEN NEW.user_id <> ''"
            f" BEGIN {note} END",
        ]

    def after_write(self, connection: Connection, size: Callable[[], int]) -> None:
        # If little could be evicted last time, wait for some growth rather than try at each write.
        if size() <= max(MAX_BYTES, self._unevictable * 1.1):
            return
        sessions = users = 0
        with connection.transaction(write=True):
            for user_id, session_id, _ in connection.read(Statement(_IDLE))[0]:
                if size() <= MAX_BYTES * 0.8:
                    break
                if session_id is None:
                    self._evict_user(connection, user_id)
                    users += 1
                else:
                    self._evict_session(connection, user_id, session_id)
                    sessions += 1
        self._unevictable = size()
        _log.warning(
            "The in-memory store passed %d MiB, so %d idle sessions and %d idle users were "
            "dropped. Pass store= to keep everything.",
            MAX_BYTES >> 20,
            sessions,
            users,
        )

    def _evict_session(self, connection: Connection, user_id: str, session_id: str) -> None:
        connection.write(*erasure.of_session(user_id, session_id))
        if not user_id:
            self._vault.erased(Owner(None, session_id))

    def _evict_user(self, connection: Connection, user_id: str) -> None:
        # Sessions with no user are strangers to each other, so they only ever go one by one.
        spared = () if user_id else (*conversations.TABLES, *knowledge.TABLES, *live.TABLES)
        tables = [table for table in migrations.tables() if table not in spared]
        connection.write(*erasure.of_user(user_id, [*tables, "activity"]))
        if user_id:
            self._vault.erased(Owner(user_id))
