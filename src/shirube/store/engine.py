"""The working parts of a `Store`. They load on its first use, and each driver on its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shirube._options import import_extra
from shirube.store import erasure, locations, users
from shirube.store.approvals import Approvals
from shirube.store.encrypted_vault import EncryptedVault
from shirube.store.eviction import Eviction
from shirube.store.leases import Leases
from shirube.store.records import Owner
from shirube.store.runs import Runs
from shirube.store.sessions import Sessions
from shirube.store.vault import StoreVault
from shirube.store.workers import Connection, Tally, ThreadedDatabase

_SQLITE_READERS = 4


class Engine:
    """A database, its vault, and all that is built on the two."""

    def __init__(self, db: ThreadedDatabase, vault: StoreVault) -> None:
        self.db = db
        self.vault = vault
        self.leases = Leases(db, vault)
        self.sessions = Sessions(self.leases)
        self.runs = Runs(db)
        self.approvals = Approvals(db)

    @classmethod
    def in_memory(cls, vault: StoreVault) -> "Engine":
        eviction = Eviction(vault)
        return cls(_open_memory(eviction.setup(), eviction.after_write), vault)

    @classmethod
    def at(cls, location: str, max_connections: int) -> "Engine":
        if locations.is_postgres(location):
            db = _open_postgres(location, max_connections)
        else:
            db = _open_file(location)
        return cls(db, EncryptedVault(db, locations.describe(location)))

    async def users(self, limit: int, prefix: str) -> list[str]:
        return await users.find(self.db, limit, prefix)

    async def export(self, user_id: str) -> dict[str, Any]:
        data = await self.db.submit_read(lambda connection: users.export(connection, user_id))
        entries = await self.vault.entries(Owner(user_id))
        return {**data, "vault": {name: entry.value for name, entry in sorted(entries.items())}}

    async def forget(self, user_id: str) -> None:
        def erase(connection: Connection) -> None:
            connection.write(*erasure.of_user(user_id))
            self.leases.windows.clear()
            self.vault.erased(Owner(user_id))
            connection.erase_deleted()

        await self.db.submit(erase)

    async def prune(self, older_than: float) -> dict[str, int]:
        counts = await erasure.prune(self.db, self.vault, older_than)
        self.leases.windows.clear()
        return counts

    async def close(self) -> None:
        await self.db.close()
        if isinstance(self.vault, EncryptedVault):
            self.vault.lock()


def _open_file(path: str) -> ThreadedDatabase:
    from shirube.store.sqlite import SqliteConnection

    tally = Tally()
    connect = functools.partial(SqliteConnection, path, tally.add)
    return ThreadedDatabase(
        "sqlite", connect, tally, location=path, writers=1, readers=_SQLITE_READERS
    )


def _open_memory(
    setup: Sequence[str], after_write: Callable[[Connection, Callable[[], int]], None]
) -> ThreadedDatabase:
    from shirube.store.sqlite import MemoryConnection

    tally = Tally()
    connection = MemoryConnection(tally.add, setup, after_write)
    return ThreadedDatabase("sqlite", lambda: connection, tally, location=None, writers=1)


def _open_postgres(url: str, max_connections: int) -> ThreadedDatabase:
    import_extra("psycopg", "postgres")
    from shirube.store.postgres import PostgresConnection

    tally = Tally()
    connect = functools.partial(PostgresConnection, url, locations.hide_password(url), tally.add)
    return ThreadedDatabase("postgres", connect, tally, location=url, writers=max_connections)
