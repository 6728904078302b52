"""The working parts of a `Store`. They load on its first use, and each driver on its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shirube._options import import_extra
from shirube.store import erasure, locations, tenants, users
from shirube.store.approvals import Approvals
from shirube.store.encrypted_vault import EncryptedVault
from shirube.store.eviction import Eviction
from shirube.store.leases import Leases
from shirube.store.records import Owner
from shirube.store.runs import Runs
from shirube.store.sessions import Sessions
from shirube.store.tenants import Tenant
from shirube.store.vault import StoreVault
from shirube.store.workers import Connection, Tally, TenantDatabase, ThreadedDatabase

_SQLITE_READERS = 4
_SQLITE_WRITERS = 4  # Each file has one of them, so a slow tenant holds up only some of the others.


class Engine:
    """A database, its vault, and all that is built on the two."""

    def __init__(self, db: ThreadedDatabase, vault: StoreVault, root: Leases | None = None) -> None:
        self.db = db
        self.vault = vault
        self.leases = Leases(db, vault, root)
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
        return cls(db, EncryptedVault(db, location))

    def of_tenant(self, tenant: Tenant, memory_vault: StoreVault | None) -> "Engine":
        """An engine for a tenant, on this one's threads. One in memory brings its own vault."""
        if memory_vault:
            return Engine(
                _open_memory_tenant(self.db, tenant, memory_vault), memory_vault, self.leases
            )
        assert tenant.location
        db = TenantDatabase(self.db, tenant.location, lambda root: root.for_tenant(tenant))
        return Engine(db, EncryptedVault(db, tenant.location), self.leases)

    async def tenant_names(self, location: str) -> list[str]:
        return await self.db.submit_read(lambda connection: tenants.names(connection, location))

    async def drop_tenant(self, location: str) -> bool:
        self.leases.windows.clear()
        if self.db.dialect == "sqlite":
            await self.db.close()  # Or its files would stay on disk for as long as they were open.
        return await self.db.submit(lambda connection: tenants.drop(connection, location))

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
        "sqlite",
        connect,
        tally,
        location=path,
        writers=1,
        readers=_SQLITE_READERS,
        queues=_SQLITE_WRITERS,
    )


def _open_memory(
    setup: Sequence[str], after_write: Callable[[Connection, Callable[[], int]], None]
) -> ThreadedDatabase:
    from shirube.store.sqlite import MemoryConnection

    tally = Tally()
    connection = MemoryConnection(tally.add, setup, after_write)
    return ThreadedDatabase("sqlite", lambda: connection, tally, location=None, writers=1)


def _open_memory_tenant(
    root: ThreadedDatabase, tenant: Tenant, vault: StoreVault
) -> TenantDatabase:
    from shirube.store.sqlite import MemoryTenantConnection

    eviction = Eviction(vault)
    own = MemoryTenantConnection(tenant, root._tally.add, eviction.setup(), eviction.after_write)
    return TenantDatabase(root, None, lambda _: own)


def _open_postgres(url: str, max_connections: int) -> ThreadedDatabase:
    import_extra("psycopg", "postgres")
    from shirube.store.postgres import PostgresConnection

    tally = Tally()
    connect = functools.partial(PostgresConnection, url, tally.add)
    return ThreadedDatabase("postgres", connect, tally, location=url, writers=max_connections)
