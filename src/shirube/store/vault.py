"""What keeps the real values behind placeholders, whether in memory or encrypted in a database."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TYPE_CHECKING, Protocol, TypeVar

from shirube.errors import StoreError
from shirube.store.records import Changes, Owner, VaultEntry

if TYPE_CHECKING:
    from shirube.store.database import Statement
    from shirube.store.workers import Connection

T = TypeVar("T")


class KeyMismatch(StoreError):
    """The keys in hand do not fit the store. Nothing was written; the vault looks again."""


async def despite_rotation(attempt: Callable[[], Awaitable[T]]) -> T:
    """Make `attempt` again if the key was rotated under it."""
    try:
        return await attempt()
    except KeyMismatch:
        return await attempt()


class Vault(Protocol):
    """Keeps each owner's personal data, so that all else can hold placeholders."""

    async def key(self) -> bytes:
        """The key for placeholders and fingerprints. It suspends only to look for the secret."""
        ...

    async def load(self, owner: Owner, placeholders: Collection[str]) -> dict[str, VaultEntry]:
        """The entries of those `placeholders` that `owner` has."""
        ...

    async def save(self, owner: Owner, entries: Mapping[str, VaultEntry]) -> None:
        """Keep `entries`. One that exists keeps its value, and its `own` can only become true."""
        ...

    async def seal(self, text: str, bound_to: str) -> bytes:
        """Encrypt `text`, so that it opens only with this vault's key and the same `bound_to`."""
        ...

    async def unseal(self, sealed: bytes, bound_to: str) -> str:
        """The reverse of `seal`. Raises `StoreError` if either argument has changed."""
        ...


class StoreVault(Vault, Protocol):
    """What the rest of a store needs from its vault."""

    outside_database: bool

    async def entries(self, owner: Owner) -> dict[str, VaultEntry]:
        """All that `owner` has."""
        ...

    def stage(self, connection: Connection, owner: Owner, changes: Changes) -> list[Statement]:
        """The statements that a lease must add to its batch. Called on a worker's thread.

        If the batch raises `KeyMismatch`, stage and write it again.
        """
        ...

    async def key_checks(self) -> list[Statement]:
        """What must end a batch that stores what `seal` gives from now on."""
        ...

    def written(self, owner: Owner, changes: Changes) -> None:
        """That batch has been committed."""
        ...

    def erased(self, owner: Owner) -> None:
        """The rows of `owner` have been deleted from the database."""
        ...

    def pruned(self, before: float, remaining: Collection[Owner]) -> int:
        """Old rows have been deleted, but for those of `remaining`. Counts what else goes."""
        ...


def columns(owner: Owner) -> tuple[str, str]:
    """An owner's `user_id` and `session_id` as stored. A user's values serve all their sessions."""
    return (owner.user_id, "") if owner.user_id else ("", owner.session_id or "")
