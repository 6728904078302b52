"""The real values behind placeholders, encrypted in a store's database."""

import json
import time
from collections.abc import Collection, Mapping

from shirube.store.database import Statement
from shirube.store.keys import Keys, unlock
from shirube.store.records import Changes, Owner, VaultEntry
from shirube.store.vault import columns
from shirube.store.workers import Connection, ThreadedDatabase

_SAVE = """
INSERT INTO vault (user_id, session_id, placeholder, own, saved_at, sealed)
VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (user_id, session_id, placeholder) DO UPDATE SET
    own = CASE WHEN vault.own = 1 THEN 1 ELSE excluded.own END, saved_at = excluded.saved_at"""
_LOAD = "SELECT placeholder, own, sealed FROM vault WHERE user_id = ? AND session_id = ?"
_PER_QUERY = 500


class EncryptedVault:
    """The vault of a SQLite file or a PostgreSQL database."""

    outside_database = False

    def __init__(self, db: ThreadedDatabase, name: str) -> None:
        self._db = db
        self._name = name
        self._keys: Keys | None = None

    async def key(self) -> bytes:
        return (await self._unlocked()).hashing

    async def load(self, owner: Owner, placeholders: Collection[str]) -> dict[str, VaultEntry]:
        names = list(placeholders)
        groups = (names[at : at + _PER_QUERY] for at in range(0, len(names), _PER_QUERY))
        queries = [
            Statement(
                f"{_LOAD} AND placeholder IN ({', '.join('?' * len(group))})",
                (*columns(owner), *group),
            )
            for group in groups
        ]
        return await self._read(owner, queries) if queries else {}

    async def entries(self, owner: Owner) -> dict[str, VaultEntry]:
        return await self._read(owner, [Statement(_LOAD, columns(owner))])

    async def save(self, owner: Owner, entries: Mapping[str, VaultEntry]) -> None:
        if entries:
            changes = Changes(vault=dict(entries))
            await self._db.submit(lambda link: link.write(*self.stage(link, owner, changes)))

    async def seal(self, text: str, bound_to: str) -> bytes:
        return (await self._unlocked()).seal(text, bound_to)

    async def unseal(self, sealed: bytes, bound_to: str) -> str:
        return (await self._unlocked()).unseal(sealed, bound_to)

    def stage(self, connection: Connection, owner: Owner, changes: Changes) -> list[Statement]:
        if not changes.vault:
            return []
        keys, now = self._keys or self._unlock(connection), time.time()
        rows = [
            (*columns(owner), name, int(own), now, keys.seal(value, _binding(owner, name)))
            for name, (value, own) in sorted(changes.vault.items())  # One order, so no deadlock.
        ]
        return [Statement(_SAVE, rows, many=True)]

    def written(self, owner: Owner, changes: Changes) -> None:
        pass

    def erased(self, owner: Owner) -> None:
        pass

    def pruned(self, before: float, remaining: Collection[Owner]) -> int:
        return 0

    def lock(self) -> None:
        """Look for the key again at the next use. By then the store may be a new one."""
        self._keys = None

    async def _read(self, owner: Owner, queries: list[Statement]) -> dict[str, VaultEntry]:
        found = [row for rows in await self._db.read(*queries) for row in rows]
        if not found:
            return {}
        keys = await self._unlocked()
        return {
            name: VaultEntry(keys.unseal(sealed, _binding(owner, name)), bool(own))
            for name, own, sealed in found
        }

    async def _unlocked(self) -> Keys:
        return self._keys or await self._db.submit(self._unlock)

    def _unlock(self, connection: Connection) -> Keys:
        has_file = self._db.dialect == "sqlite"
        keys = self._keys = self._keys or unlock(connection, self._name, has_file=has_file)
        return keys


def _binding(owner: Owner, placeholder: str) -> str:
    return json.dumps([*columns(owner), placeholder])
