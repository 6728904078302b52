"""One conversation in an agent's store."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from shirube.conversations.watching import announce, watching
from shirube.runtime.session_log import vault_owner
from shirube.runtime.spec import AgentSpec
from shirube.store import edits, feed
from shirube.store.database import Statement
from shirube.store.edits import Edit
from shirube.store.feed import Head, Key
from shirube.store.leases import SessionLease
from shirube.store.records import Changes, Owner, VaultEntry
from shirube.store.vault import despite_rotation
from shirube.store.workers import Connection, ThreadedDatabase


class Stored(NamedTuple):
    """Which conversation, through which agent."""

    spec: AgentSpec
    user_id: str | None
    session_id: str

    @property
    def db(self) -> ThreadedDatabase:
        return self.spec.store._db

    @property
    def key(self) -> Key:
        return self.user_id or "", self.session_id

    @property
    def owner(self) -> Owner:
        return vault_owner(self.user_id, self.session_id)

    def read_head(self) -> Statement:
        return feed.read_head(self.key, self.db.now)

    async def head(self) -> Head:
        """The session's row, once an escalation that is overdue has been ended."""
        head = feed.head_from((await self.db.read(self.read_head()))[0])
        return await self.end_overdue() if head.overdue else head

    async def until(self, done: Callable[[Head], bool]) -> Head:
        """Wait for a head that is `done`. It is asked again after every change."""
        with watching(self.db, self.key) as watch:
            while True:
                revision, head = watch.revision, await self.head()
                if done(head):
                    return head
                await watch.changed_since(watch.read_at(revision, head))

    async def end_overdue(self) -> Head:
        return (await self.edit(lambda _: None))[0]

    async def edit(
        self,
        decide: Callable[[Head], Edit | None],
        *,
        values: Mapping[str, VaultEntry] | None = None,
    ) -> tuple[Head, bool]:
        """`edits.apply`. The `values` behind new placeholders are saved in the same transaction."""
        return await self.edit_reading(lambda _, head: decide(head), values)

    async def edit_reading(
        self,
        decide: Callable[[Connection, Head], Edit | None],
        values: Mapping[str, VaultEntry] | None,
    ) -> tuple[Head, bool]:
        """As `edit`, for a `decide` that reads more. What it reads is no older than the head."""
        db, vault, changes = self.db, self.spec.store._vault, Changes(vault=values or {})

        def work(connection: Connection) -> tuple[Head, bool]:
            sealed = vault.stage(connection, self.owner, changes)
            decided = partial(decide, connection)
            head, changed = edits.apply(connection, self.key, db.now, decided, sealed)
            if changed:
                vault.written(self.owner, changes)
            return head, changed

        head, changed = await despite_rotation(lambda: db.submit(work))
        announce(db, self.key, head)
        return head, changed

    async def hold(self, head: Head, *reads: Statement) -> SessionLease:
        """Wait for the lease. Raises `SessionErasedError` if the session of `head` is no more."""
        return await self.spec.store._engine.leases.take(
            self.user_id, self.session_id, None, load=True, epoch=head.epoch, reads=reads
        )
