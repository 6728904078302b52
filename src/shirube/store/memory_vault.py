"""The vault of a store in memory. Every run with no store uses it, so it is a plain dictionary."""

from __future__ import annotations

import functools
import logging
import os
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from shirube.store import process
from shirube.store.records import Changes, Owner, StoredApproval, VaultEntry
from shirube.store.vault import columns

if TYPE_CHECKING:
    from shirube.store.database import Statement
    from shirube.store.keys import Keys
    from shirube.store.workers import Connection

MAX_BYTES = 32 * 2**20
MAX_SHARED_BYTES = 4 * 2**20
# About what Python spends on each, besides the values' text.
_ENTRY_BYTES, _OWNER_BYTES = 250, 500

# The owner of the runs with no user and no session. It is never idle, so its values go one by one.
_SHARED = columns(Owner(None))

_log = logging.getLogger("shirube.store")


@dataclass(slots=True)
class _Holdings:
    """One owner's entries, the longest unused first, and their undecided approvals."""

    entries: dict[str, VaultEntry] = field(default_factory=dict)
    approvals: dict[str, StoredApproval] = field(default_factory=dict)
    size: int = _OWNER_BYTES
    used_at: float = 0.0
    has_session: bool = False

    def pending(self) -> list[StoredApproval]:
        return [it for it in self.approvals.values() if it.expires_at > time.time()]


class MemoryVault:
    """Keeps within `MAX_BYTES` by evicting whole owners, but nothing that an approval needs."""

    outside_database = True

    def __init__(self) -> None:
        self._hashing, self._sealing = os.urandom(32), os.urandom(32)
        self._owners: dict[tuple[str, str], _Holdings] = {}
        self._size = 0
        # If little could be evicted last time, wait for some growth rather than try at each write.
        self._unevictable = self._unevictable_shared = 0

    async def key(self) -> bytes:
        return self._hashing

    async def load(self, owner: Owner, placeholders: Collection[str]) -> dict[str, VaultEntry]:
        with process.guard:
            held = self._owners.get(columns(owner))
            if held is None:
                return {}
            held.used_at = time.time()
            found = {name: held.entries.pop(name) for name in placeholders if name in held.entries}
            held.entries.update(found)
            return found

    async def entries(self, owner: Owner) -> dict[str, VaultEntry]:
        with process.guard:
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

    async def key_checks(self) -> list[Statement]:
        return []

    def written(self, owner: Owner, changes: Changes) -> None:
        with process.guard:
            if changes.vault or changes.approvals or columns(owner) in self._owners:
                held = self._add(owner, changes.vault)
                held.has_session = True
                held.approvals.update((it.id, it) for it in changes.approvals)
                for claim in changes.claims:
                    held.approvals.pop(claim.approval_id, None)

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
            self._evict_owners()
        key = columns(owner)
        if (held := self._owners.get(key)) is None:
            held = self._owners[key] = _Holdings()
            self._size += held.size
        elif key == _SHARED and held.size > max(MAX_SHARED_BYTES, self._unevictable_shared * 1.1):
            self._evict_shared_values(held)
        held.used_at = time.time()
        for name, entry in entries.items():
            if (known := held.entries.pop(name, None)) is None:
                self._grow(held, _size_of(entry))
            held.entries[name] = known._replace(own=known.own or entry.own) if known else entry
        return held

    def _grow(self, held: _Holdings, size: int) -> None:
        held.size += size
        self._size += size

    def _drop(self, key: tuple[str, str]) -> int:
        held = self._owners.pop(key, None) or _Holdings(size=0)
        self._size -= held.size
        return len(held.entries)

    def _evict_owners(self) -> None:
        # Owners with no stored conversation go first: nothing here refers to their values.
        idle = sorted(
            (held.has_session, held.used_at, key)
            for key, held in self._owners.items()
            if key != _SHARED and not held.pending()
        )
        evicted = 0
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

    def _evict_shared_values(self, shared: _Holdings) -> None:
        mentioned = {
            word
            for (user_id, _), held in self._owners.items()
            if held.approvals and not user_id
            for approval in held.pending()
            for word in _words(f"{approval.arguments} {approval.metadata}")
        }
        before = len(shared.entries)
        for name in list(shared.entries):
            if shared.size <= MAX_SHARED_BYTES * 0.8:
                break
            if not mentioned.issuperset(_words(name)):
                self._grow(shared, -_size_of(shared.entries.pop(name)))
        self._unevictable_shared = shared.size
        _log.warning(
            "The personal data of runs with no user or session passed %d MiB in the in-memory "
            "vault, so the %d values that were longest unused were dropped, and their placeholders "
            "no longer resolve. Pass store= to keep them.",
            MAX_SHARED_BYTES >> 20,
            before - len(shared.entries),
        )


def _size_of(entry: VaultEntry) -> int:
    return len(entry.value) + _ENTRY_BYTES


def _words(text: str) -> list[str]:
    """What is left of a placeholder, whatever a model has done to its brackets and case."""
    return re.findall("[a-z0-9]+", text.lower())
