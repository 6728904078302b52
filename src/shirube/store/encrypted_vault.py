"""The real values behind placeholders, encrypted in a store's database."""

import json
import time
from collections.abc import Collection, Mapping

from shirube.store.database import Statement
from shirube.store.keys import Keys, require_record, unlock
from shirube.store.records import Changes, Owner, VaultEntry
from shirube.store.vault import KeyMismatch, columns, despite_rotation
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

    def __init__(self, db: ThreadedDatabase, location: str) -> None:
        self._db = db
        self._location = location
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
        return await despite_rotation(lambda: self._read(owner, queries)) if queries else {}

    async def entries(self, owner: Owner) -> dict[str, VaultEntry]:
        return await despite_rotation(lambda: self._read(owner, [Statement(_LOAD, columns(owner))]))

    async def save(self, owner: Owner, entries: Mapping[str, VaultEntry]) -> None:
        changes = Changes(vault=dict(entries))

        def write(connection: Connection) -> None:
            connection.write(*self.stage(connection, owner, changes))

        if entries:
            await despite_rotation(lambda: self._db.submit(write))

    async def seal(self, text: str, bound_to: str) -> bytes:
        return (await self._unlocked()).seal(text, bound_to)

    async def unseal(self, sealed: bytes, bound_to: str) -> str:
        return self._unseal(await self._unlocked(), sealed, bound_to)

    def stage(self, connection: Connection, owner: Owner, changes: Changes) -> list[Statement]:
        if not changes.vault:
            return []
        keys, now, whose = self._unlock(connection), time.time(), columns(owner)
        rows = [
            (*whose, name, int(own), now, keys.seal(value, binding(*whose, name)))
            for name, (value, own) in sorted(changes.vault.items())  # One order, so no deadlock.
        ]
        return [Statement(_SAVE, rows, many=True), require_record(keys, self._rotated)]

    async def key_checks(self) -> list[Statement]:
        return [require_record(await self._unlocked(), self._rotated)]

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
            name: VaultEntry(self._unseal(keys, sealed, binding(*columns(owner), name)), bool(own))
            for name, own, sealed in found
        }

    async def _unlocked(self) -> Keys:
        return self._keys or await self._db.submit(self._unlock)

    def _unlock(self, connection: Connection) -> Keys:
        keys = self._keys = self._keys or unlock(connection, self._location)
        return keys

    def _unseal(self, keys: Keys, sealed: bytes, bound_to: str) -> str:
        try:
            return keys.unseal(sealed, bound_to)
        except KeyMismatch:
            self.lock()
            raise

    def _rotated(self) -> KeyMismatch:
        self.lock()
        return KeyMismatch("The store's key changed during a write, which was undone. Try again.")


def binding(user_id: str, session_id: str, placeholder: str) -> str:
    return json.dumps([user_id, session_id, placeholder])
