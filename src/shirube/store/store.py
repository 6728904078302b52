"""The store: where sessions, approvals, run records, the vault, memory and the graph are kept."""

import os
import weakref

from shirube.store import locations, process
from shirube.store.workers import ThreadedDatabase


class Store:
    """A SQLite file, a PostgreSQL database, or a database in memory."""

    def __init__(
        self, location: str | os.PathLike[str] | None = None, *, max_connections: int = 10
    ) -> None:
        self.location = locations.normalise(location)
        self.persistent = self.location is not None
        self._max_connections = max_connections
        self._db: ThreadedDatabase | None = None

    @property
    def db(self) -> ThreadedDatabase:
        if self._db is None:
            if self.location is None:
                db = locations.open_memory((), lambda connection: None)
            elif locations.is_postgres(self.location):
                db = locations.open_postgres(self.location, self._max_connections)
            else:
                db = locations.open_file(self.location)
            with process.guard:
                self._db = self._db or db
        return self._db

    async def close(self) -> None:
        if self._db:
            await self._db.close()


_default = Store()
_live: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


def default_store() -> Store:
    return _default


def resolve_store(value: object) -> Store:
    if isinstance(value, Store):
        return value
    location = locations.normalise(value)
    if location is None:
        return _default
    with process.guard:
        return _live.get(location) or _live.setdefault(location, Store(location))
