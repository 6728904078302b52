"""The store: where sessions, approvals, run records, the vault, memory and the graph are kept.

Every agent has one, so this module imports no SQL. That comes with the engine, on first use.
"""

from __future__ import annotations

import os
import weakref
from typing import TYPE_CHECKING, Any, Self

from shirube._options import check_number, check_stored_id
from shirube.errors import ConfigError
from shirube.store import locations, process
from shirube.store.memory_vault import MemoryVault
from shirube.store.records import RunRecord
from shirube.store.vault import StoreVault

if TYPE_CHECKING:
    from shirube.store.approvals import Approvals
    from shirube.store.engine import Engine
    from shirube.store.leases import SessionLease
    from shirube.store.rotation import RotationReport
    from shirube.store.runs import Runs
    from shirube.store.sessions import Sessions
    from shirube.store.tenants import Tenant
    from shirube.store.workers import ThreadedDatabase

_RECENT_TENANTS = 1024


class Store:
    """A SQLite file, a PostgreSQL database, or a database in memory.

    It opens on first use, and any thread, event loop or forked child may use it. Its threads and
    connections go when it is closed or dropped.

    Args:
        location: The path of a SQLite file, a `postgresql://` URL, or `None` for memory. What
            does not exist yet is created.
        max_connections: The most connections that this process opens to PostgreSQL.

    Attributes:
        persistent: Whether the data outlasts the process.
        tenant_name: The name that `tenant` was given, if this store came from there.
    """

    def __init__(
        self, location: str | os.PathLike[str] | None = None, *, max_connections: int = 10
    ) -> None:
        check_number("max_connections", max_connections, least=1, whole=True)
        self.location = locations.normalise(location)
        self.persistent = self.location is not None
        self._max_connections = max_connections
        self._memory_vault = None if self.persistent else MemoryVault()
        self._opened: Engine | None = None
        self.tenant_name: str | None = None
        self._tenancy: tuple[Store, Tenant] | None = None
        # Made on first need, so that a store that is not yet in use can be pickled.
        self._tenants: weakref.WeakValueDictionary[str, Store] | None = None
        self._recent: dict[str, Store] = {}  # Keeps their caches, or in memory their data, alive.

    def __repr__(self) -> str:
        if self._tenancy:
            return f"{self._tenancy[0]!r}.tenant({self.tenant_name!r})"
        return f"Store({locations.describe(self.location)!r})" if self.location else "Store()"

    @property
    def _db(self) -> ThreadedDatabase:
        """The database, for batches of SQL."""
        return self._engine.db

    @property
    def _vault(self) -> StoreVault:
        """The real values behind placeholders."""
        return self._memory_vault or self._engine.vault

    @property
    def sessions(self) -> Sessions:
        """Conversations: `read`, `list` and `clear`."""
        return self._engine.sessions

    @property
    def runs(self) -> Runs:
        """Run records: `get` and `list`."""
        return self._engine.runs

    @property
    def approvals(self) -> Approvals:
        """Deferred calls: `get`, `pending` and `decided`."""
        return self._engine.approvals

    async def _acquire(
        self,
        record: RunRecord,
        *,
        keep_record: bool,
        load: bool = True,
        is_new: bool = False,
        deciding: str | None = None,
    ) -> SessionLease:
        """Wait until no other run, in any process, holds the session of `record`, and hold it.

        Args:
            record: The run that wants the lease.
            keep_record: Whether to store `record` as running, and look for an earlier attempt.
            load: Whether to read the session's window, which a run with a bound session does not.
            is_new: Whether the run's id has just been made up, so that no attempt came before.
            deciding: The id of the request that the run is to decide.

        Raises:
            ApprovalError: That request has been erased. Nothing is written.
            RunConflictError: The run's id is known with another user, session or prompt.
        """
        leases, kept = self._engine.leases, record if keep_record else None
        reads = [self.approvals._must_exist(deciding)] if deciding else ()
        lease = await leases.take(
            record.user_id, record.session_id, kept, load=load, is_new=is_new, reads=reads
        )
        if not load:
            leases.borrowed_leases[record.user_id or "", record.session_id] = lease
        return lease

    async def _hold(self, user_id: str | None, session_id: str) -> SessionLease:
        """Take a session's lease for something other than a run."""
        return await self._engine.leases.take(user_id, session_id, None, load=False)

    async def users(self, limit: int = 100, prefix: str = "") -> list[str]:
        """The ids of users with data in the store, in order."""
        return await self._engine.users(limit, prefix)

    async def export(self, user_id: str) -> dict[str, Any]:
        """All that is stored about a user, as JSON values.

        Text is masked as it is stored, and `vault` gives the real value of each placeholder.
        """
        from shirube.store.queued import QueuedRuns

        check_stored_id("user_id", user_id)
        data = await self._engine.export(user_id)
        found = {id: await QueuedRuns(self).get(id) for id in data["queued_runs"]}
        data["queued_runs"] = [{"id": id, **run._asdict()} for id, run in found.items() if run]
        return data

    async def forget(self, user_id: str) -> None:
        """Erase all that is stored about a user. A run of theirs that is under way fails.

        A SQLite file is rewritten, so that none of the bytes remain. Writers wait meanwhile.
        """
        check_stored_id("user_id", user_id)
        await self._engine.forget(user_id)

    async def prune(self, older_than: float) -> dict[str, int]:
        """Delete what is more than `older_than` seconds old, and count the rows by table.

        A session goes whole, by the time of its last use, and never while a run holds it or one of
        its approvals is pending. Vault values go once nothing else of their owner's is left.
        """
        check_number("older_than", older_than)
        return await self._engine.prune(older_than)

    def tenant(self, name: str) -> Store:
        """A store that shares no data with this one, or with any other tenant.

        It is a schema or a file of its own, created on first use. It shares this store's threads,
        connections and vault key. This call is cheap enough for every request.

        Args:
            name: Any text of up to 256 characters. Names that differ at all are different tenants.
        """
        store = self._tenant(name)
        assert store._tenancy
        store._tenancy[1].may_create = True
        return store

    async def tenants(self) -> list[str]:
        """The names of the tenants that have been used and not dropped, in order."""
        if self.location:
            return await self._engine.tenant_names(self.location)
        stores = list(self._recent.items())
        return sorted(name for name, it in stores if it._tenancy and it._tenancy[1].exists)

    async def drop_tenant(self, name: str) -> bool:
        """Delete all of a tenant's data, and say whether there was such a tenant.

        Its runs under way fail, in every process. So does later use of a `Store` for it, until
        `tenant(name)` is called again and starts an empty one.
        """
        store = self._tenant(name)
        assert store._tenancy
        tenant = store._tenancy[1]
        existed, tenant.may_create = tenant.exists, False
        if tenant.location:
            existed = await self._engine.drop_tenant(tenant.location)
        with process.guard:
            tenant.exists, store._opened = False, None
            self._recent.pop(name, None)
            if not tenant.location:
                store._memory_vault = MemoryVault()
        return existed

    async def rotate_key(self) -> RotationReport:
        """Encrypt this store and its tenants again, with a new key. Placeholders stay the same.

        If the key is in a file, a new one is made. If it is in `SHIRUBE_VAULT_KEY`, put the new one
        in `SHIRUBE_NEW_VAULT_KEY` first, here and in every process that is to go on running. If
        this is interrupted, nothing is lost: call it again.
        """
        from shirube.store.rotation import rotate

        return await rotate(self)

    async def close(self) -> None:
        """Finish the writes under way, and release threads and connections. Later use reopens.

        A tenant's threads and connections go with its root store's. If the database makes no
        progress for two seconds, this returns and leaves the writes to go on in the background.
        """
        if self._opened:
            await self._opened.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _root(self) -> Store:
        return self._tenancy[0] if self._tenancy else self

    def _beside(self, agents: Store, what: str) -> Store:
        """Where `what`, which was given this store, is kept for an agent in the store `agents`."""
        name = agents.tenant_name
        if name is None or name == self.tenant_name:
            return self
        if self._tenancy:
            raise ConfigError(
                f"{what} is in the tenant {self.tenant_name!r}, and the agent is in {name!r}. "
                "Give it no store, or the root store."
            )
        return agents if self is agents._root else self.tenant(name)

    def _tenant(self, name: str) -> Store:
        """As `tenant`, but using it does not create it."""
        from shirube.store import tenants

        if self._tenancy:
            raise ConfigError(f"{self!r} is a tenant, so it has none. Ask its root store.")
        tenants.check_name(name)
        with process.guard:
            if self._tenants is None:
                self._tenants = weakref.WeakValueDictionary()
        if (store := self._tenants.get(name)) is None:
            store = Store(tenants.locate(self.location, name))
            store.tenant_name, store._tenancy = name, (self, tenants.Tenant(name, store.location))
        with process.guard:
            store = self._tenants.setdefault(name, store)
            self._recent[name] = self._recent.pop(name, store)
            if self.persistent and len(self._recent) > _RECENT_TENANTS:
                del self._recent[next(iter(self._recent))]
        return store

    def _borrowed_lease(self, user_id: str | None, session_id: str) -> SessionLease | None:
        """The lease of a run that leaves the writing of its messages to a bound session."""
        return self._engine.leases.borrowed_leases.get((user_id or "", session_id))

    @property
    def _engine(self) -> Engine:
        if self._opened is None:
            from shirube.store.engine import Engine  # An import must not hold the guard.

            if self._tenancy:
                root, tenant = self._tenancy
                engine = root._engine.of_tenant(tenant, self._memory_vault)
            elif self.location is None:
                engine = Engine.in_memory(self._vault)
            else:
                engine = Engine.at(self.location, self._max_connections)
            with process.guard:
                self._opened = self._opened or engine
        return self._opened


_default = Store()
_live: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


def default_store() -> Store:
    """The store in memory that serves every agent in this process that was given none."""
    return _default


def resolve_store(value: object) -> Store:
    """The store that `store=value` means. A path or URL that is in use gives the same `Store`."""
    if isinstance(value, Store):
        return value
    location = locations.normalise(value)
    if location is None:
        return _default
    with process.guard:
        return _live.get(location) or _live.setdefault(location, Store(location))
