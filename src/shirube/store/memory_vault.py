"""The vault of a store in memory. Every run with no store uses it, so it is a plain dictionary."""

from __future__ import annotations

import functools
import logging
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shirube.store import process
from shirube.store.records import Changes, Owner, VaultEntry
from shirube.store.vault import columns

if TYPE_CHECKING:
    from shirube.store.database import Statement
    from shirube.store.keys import Keys
    from shirube.store.workers import Connection

MAX_BYTES = 32 * 2**20
_OVERHEAD_BYTES = 400  # About what Python spends on an entry, besides its text.

_log = logging.getLogger("shirube.store")


@dataclass(slots=True)
class _Holdings:
    """One owner's entries. `approvals` gives the expiry of each of theirs that is pending."""

    entries: dict[str, VaultEntry] = field(default_factory=dict)
    approvals: dict[str, float] = field(default_factory=dict)
    size: int = 0
    used_at: float = 0.0
    has_session: bool = False


class MemoryVault:
    """Bounded by `MAX_BYTES`. It evicts whole owners, but none with an approval pending."""

    outside_database = True

    def __init__(self) -> None:
        self._hashing, self._sealing = os.urandom(32), os.urandom(32)
        self._owners: dict[tuple[str, str], _Holdings] = {}
        self._size = 0
        self._unevictable = 0

    async def key(self) -> bytes:
        return self._hashing

    async def load(self, owner: Owner, placeholders: Collection[str]) -> dict[str, VaultEntry]:
        held = self._owners.get(columns(owner))
        if held is None:
            return {}
        held.used_at = time.time()
        return {name: held.entries[name] for name in placeholders if name in held.entries}

    async def entries(self, owner: Owner) -> dict[str, VaultEntry]:
        held = self._owners.get(columns(owner))
        return dict(held.entries) if held else {}

    async def save(self, owner: Owner, entries: Mapping[str, VaultEntry]) -> None:
        if entries:
            with process.guard:
                self._add(owner, entries)

    async def seal(self, text: str, bound_to: str) -> bytes:
        return self._keys.seal(text, bound_to)

    async def unseal(self, sealed: bytes, bound_to: str) -> str:
        return self._keys.unseal(sealed, bound_to)

    def stage(self, connection: Connection, owner: Owner, changes: Changes) -> list[Statement]:
        return []

    def written(self, owner: Owner, changes: Changes) -> None:
        with process.guard:
            if changes.vault or changes.approvals or columns(owner) in self._owners:
                held = self._add(owner, changes.vault)
                held.has_session = True
                held.approvals.update((it.id, it.expires_at) for it in changes.approvals)
                if changes.claim:
                    held.approvals.pop(changes.claim.approval_id, None)

    def erased(self, owner: Owner) -> None:
        with process.guard:
            self._drop(columns(owner))

    def pruned(self, before: float, remaining: Collection[Owner]) -> int:
        needed = {columns(owner) for owner in remaining}
        with process.guard:
            old = [key for key, held in self._owners.items() if held.used_at < before]
            return sum(self._drop(key) for key in old if key not in needed)

    @functools.cached_property
    def _keys(self) -> Keys:
        from shirube.store.keys import Keys

        return Keys(self._sealing.hex())

    def _add(self, owner: Owner, entries: Mapping[str, VaultEntry]) -> _Holdings:
        if entries and self._size > max(MAX_BYTES, self._unevictable * 1.1):
            self._evict()
        held = self._owners.setdefault(columns(owner), _Holdings())
        held.used_at = time.time()
        for name, entry in entries.items():
            if (known := held.entries.get(name)) is None:
                held.entries[name] = entry
                size = len(entry.value) + _OVERHEAD_BYTES
                held.size += size
                self._size += size
            elif entry.own:
                held.entries[name] = known._replace(own=True)
        return held

    def _drop(self, key: tuple[str, str]) -> int:
        held = self._owners.pop(key, None) or _Holdings()
        self._size -= held.size
        return len(held.entries)

    def _evict(self) -> None:
        now, evicted = time.time(), 0
        needed = {
            key
            for key, held in self._owners.items()
            if any(expiry > now for expiry in held.approvals.values())
        }
        if any(not user_id for user_id, _ in needed):
            needed.add(columns(Owner(None)))  # Shared by the runs with no user and no session.
        # Owners with no stored conversation go first: nothing here refers to their values.
        idle = sorted(
            (held.has_session, held.used_at, key)
            for key, held in self._owners.items()
            if key not in needed
        )
        for *_, key in idle:
            if self._size <= MAX_BYTES * 0.8:
                break
            self._drop(key)
            evicted += 1
        self._unevictable = self._size
        _log.warning(
            "The in-memory vault passed %d MiB, so the personal data of %d idle users or sessions "
            "was dropped, and their placeholders no longer resolve. Pass store= to keep it.",
            MAX_BYTES >> 20,
            evicted,
        )
