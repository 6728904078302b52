"""A conversation in a store, in the form of a session."""

import contextlib
from collections.abc import AsyncIterator, Iterable

from shirube._options import check_stored_id
from shirube.messages import Message
from shirube.sessions.protocol import MessageLike, to_append
from shirube.store.leases import SessionLease
from shirube.store.records import Changes
from shirube.store.store import Store, default_store


class HeldLease:
    """A session object's hold on its lease in a store. All its writes go through the lease."""

    def __init__(self, store: Store, user_id: str | None, session_id: str) -> None:
        self._store = store
        self._key = (user_id, session_id)
        self._lease: SessionLease | None = None

    @property
    def locked(self) -> bool:
        return self._lease is not None

    @contextlib.asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        async with self._taken() as self._lease:
            try:
                yield
            finally:
                self._lease = None

    def lease(self) -> contextlib.AbstractAsyncContextManager[SessionLease]:
        """The lease that `lock` or a run bound to the session holds, or one for this write."""
        held = self._lease or self._store._borrowed_lease(*self._key)
        return contextlib.nullcontext(held) if held else self._taken()

    @contextlib.asynccontextmanager
    async def _taken(self) -> AsyncIterator[SessionLease]:
        lease = await self._store._hold(*self._key)
        try:
            yield lease
        finally:
            await lease.release()


class StoredSession:
    """A view of one session in a store. It holds no messages itself."""

    def __init__(self, store: Store, id: str, user_id: str | None = None) -> None:
        self.id = check_stored_id("A session's id", id)
        if user_id is not None:
            check_stored_id("user_id", user_id)
        self.user_id = user_id
        self._store = store
        self._held = HeldLease(store, user_id, id)

    def __repr__(self) -> str:
        return f"StoredSession({self._store!r}, {self.id!r}, {self.user_id!r})"

    async def get_history(self) -> list[Message]:
        """Every message, oldest first. Personal data is masked."""
        return await self._store.sessions.read(self.user_id, self.id)

    async def append(self, messages: Iterable[MessageLike]) -> None:
        """Add messages to the end, once any run under way has finished."""
        changes = Changes(to_append(messages))
        async with self._held.lease() as lease:
            await lease.write(changes)

    async def clear(self) -> None:
        """Erase the conversation and its approvals."""
        await self._store.sessions.clear(self.user_id, self.id)


def get_session(id: str, user_id: str | None = None) -> StoredSession:
    """The conversation that agents with no `store=` keep under this `session_id` and `user_id`.

    It has the awaited methods `get_history()`, `append(messages)` and `clear()`.
    """
    return StoredSession(default_store(), id, user_id)
