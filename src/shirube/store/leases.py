"""Runs of one session take turns.

Within a process they queue. Between processes the session's row is a lease, held under a random
token. Every write begins by finding that token still there, so a former holder can write nothing.

A lease's state changes only in jobs on the workers' threads, one after another. Jobs are never
cancelled, so that state is right whatever has happened to the caller.
"""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from shirube.errors import ApprovalError, RunConflictError, SessionErasedError, StoreError
from shirube.history import is_reply, with_marks
from shirube.messages import Message
from shirube.store import approvals, feed, runs, waiting
from shirube.store.database import Conflict, Rows, Statement
from shirube.store.encoding import from_json, to_json
from shirube.store.fencing import Fence
from shirube.store.records import Changes, Owner, RunRecord, Window
from shirube.store.renewal import Held, Renewal
from shirube.store.vault import KeyMismatch, StoreVault
from shirube.store.windows import Windows
from shirube.store.workers import Connection, Job, ThreadedDatabase

T = TypeVar("T")

_SESSION = "user_id = ? AND session_id = ?"
_HELD = f"{_SESSION} AND holder = ?"
_CONTROL = "interrupted, escalated_at"  # In RETURNING, SQLite 3.40 gets `IS NOT NULL` wrong.
_FENCE = f"""
UPDATE sessions SET length = length + ?, updated_at = ?,
    window_start = coalesce(?, window_start), doubts = coalesce(?, doubts),
    carried = coalesce(?, carried), state = coalesce(?, state){{}}
WHERE {_HELD}{{}} RETURNING {_CONTROL}"""
_FREE = "holder = NULL, held_until = 0"
# By whether the write releases the lease, and whether it has a reply of the model's.
_FENCES = {
    (release, speaks): _FENCE.format(f", {_FREE}" * release, " AND escalated_at IS NULL" * speaks)
    for release in (False, True)
    for speaks in (False, True)
}
_RELEASE = f"UPDATE sessions SET {_FREE} WHERE {_HELD}"
_APPEND = f"""
INSERT INTO messages (user_id, session_id, seq, turn, body)
VALUES (?, ?, (SELECT length FROM sessions WHERE {_SESSION}) - ?, ?, ?)"""

_TAKEN = f"RETURNING length, window_start, doubts, carried, state, queued > taken, {_CONTROL}"


class Leases:
    """Hands out the leases of one store's sessions.

    Attributes:
        borrowed_leases: Those of runs whose messages a bound session writes, perhaps to this store.
    """

    def __init__(
        self, db: ThreadedDatabase, vault: StoreVault, root: "Leases | None" = None
    ) -> None:
        """A tenant shares the heartbeat and the cache's bound of its `root`."""
        self.db = db
        self.vault = vault
        self.windows: Windows = Windows(root.windows if root else None)
        self.queue = waiting.LeaseQueue()
        self.borrowed_leases: dict[tuple[str, str], SessionLease] = {}
        self.heartbeat: waiting.Heartbeat[Held] = (
            root.heartbeat if root else waiting.Heartbeat(Renewal())
        )
        self.take_lease = f"""
            INSERT INTO sessions (user_id, session_id, holder, updated_at, held_until, epoch)
            VALUES (?, ?, ?, ?, {db.now} + ?, ?)
            ON CONFLICT (user_id, session_id) DO UPDATE SET
                holder = excluded.holder, held_until = excluded.held_until
            WHERE sessions.held_until < {db.now}
            {_TAKEN}"""
        self.take_awaited_lease = f"""
            UPDATE sessions SET holder = ?, held_until = {db.now} + ?
            WHERE {_SESSION} AND epoch = ? AND held_until < {db.now} {_TAKEN}"""
        self.look = f"SELECT epoch, held_until >= {db.now} FROM sessions WHERE {_SESSION}"

    async def take(
        self,
        user_id: str | None,
        session_id: str,
        record: RunRecord | None,
        *,
        load: bool,
        is_new: bool = False,
        epoch: int | None = None,
        reads: Sequence[Statement] = (),
    ) -> "SessionLease":
        """Wait for the session, and mark `record`, if there is one, as running.

        Args:
            is_new: The run's id has just been made up, so there is no earlier attempt to look for.
            epoch: That of the session's row, if it must exist already.
            reads: Queries for the same transaction. Their rows are in the lease's `found`.

        Raises:
            SessionErasedError: The session that the run began to wait for is no more.
        """
        key = (user_id or "", session_id)
        look, seen = Statement(self.look, key), None
        if (record or load) and epoch is None and self.queue.is_held(key):
            seen = self.db.submit_read(lambda connection: connection.read(look)[0])
        try:
            await self.queue.enter(key)
        except BaseException:
            if seen:
                seen.abandon()
            raise
        lease = SessionLease(self, key)
        lease._epoch = epoch
        attempt = functools.partial(lease._take, record, load, reads, is_new=is_new)
        try:
            if seen and (rows := await seen):
                lease._epoch = rows[0][0]
            while not await lease._submit(attempt):
                await self._until_free(look, lease._epoch, session_id)
        except BaseException:
            lease._submit(lease._release).abandon()
            raise
        return lease

    async def _until_free(self, look: Statement, epoch: int | None, session_id: str) -> None:
        for delay in waiting.poll_delays():
            await asyncio.sleep(delay)
            [rows] = await self.db.read(look)
            if epoch is not None and not (rows and rows[0][0] == epoch):
                raise SessionErasedError(
                    f"The session {session_id!r} was erased while this run waited for it, so the "
                    "run has written nothing."
                )
            if not (rows and rows[0][1]):
                return


def _window_columns(window: Window) -> tuple[int, str, str]:
    system = [message.to_dict() for message in window.system]
    carried = {"budget": window.budget, "requests": dict(window.requests), "system": system}
    return window.start, to_json(window.doubts), to_json(carried)


def _window_from(start: int, doubts: str, carried: str) -> Window:
    fields = from_json(carried)
    fields["system"] = tuple(map(Message.from_dict, fields.get("system", ())))
    return Window(start, tuple(from_json(doubts)), **fields)


class SessionLease:
    """The sole right to write to one session. It must be ended with `finish` or `release`.

    Attributes:
        messages: The session's messages from `window.start` on, when the lease was taken.
        window: Where those begin.
        state: The session's `ctx.state` then, as JSON text.
        end: The seq that the next message will have.
        earlier: The record of an earlier attempt with the same run id, if there was one.
        has_inbox: Whether the session had entries that the model has yet to read.
        interrupted: The session's `Head.interrupted`, as of the last write, at `heard_at`.
        escalated: Whether it was then with staff, or waiting for them.
        silenced: Whether a reply came after that, and so was stored as never said.
        has_draft: Whether part of a reply is stored, which the next message is to replace.
        on_write: Called on the loop, with the session's head, after each write.
    """

    found: Sequence[Rows] = ()
    interrupted, heard_at = 0, 0.0
    has_inbox = escalated = silenced = has_draft = False
    on_write: Callable[[feed.Head], None] | None = None

    def __init__(self, leases: Leases, key: tuple[str, str]) -> None:
        self.messages: list[Message] = []
        self.window = Window()
        self.state = "{}"
        self.end = 0
        self.earlier: RunRecord | None = None
        self._leases = leases
        self._key = key
        self.token = os.urandom(8).hex()
        self._holder = (*key, self.token)
        self._owner = Owner(key[0]) if key[0] else Owner(None, key[1])
        self._epoch: int | None = None  # Of the session's row, if a run has had to wait for it.
        self._leased = False
        self._over = False
        self._last_job: Job[Any] | None = None

    def fencing(self) -> contextlib.AbstractContextManager[None]:
        """Within this block, memory's and the graph's writes fail once the lease has been lost."""
        return Fence(self._leases.db, *self._holder)

    async def write(self, changes: Changes, record: RunRecord | None = None) -> None:
        """Write all of `changes` or none. Writes are applied in the order of the calls.

        Raises:
            StoreError: The lease has been lost, or the database failed.
            ApprovalError: The claim is on an approval that is not pending. The lease goes on.
        """
        self._tell(await self._submit(self._prepare(changes, record)))

    async def check(self) -> None:
        """Raise if the lease has been lost."""
        await self.write(Changes())

    async def finish(self, changes: Changes, record: RunRecord | None) -> None:
        """Write `changes` and `record`, and release the lease even if that fails."""
        try:
            write = self._prepare(changes, record, release=True)
        except BaseException:
            self._submit(self._release).abandon()
            raise

        def work(connection: Connection) -> Rows:
            try:
                last = write(connection)
                self._leased = False
            finally:
                self._release(connection)
            return last

        self._tell(await self._submit(work))

    async def release(self) -> None:
        """Release the lease with nothing more to write. This never fails."""
        if not self._over:
            await self._submit(self._release)

    async def while_held(self, action: Callable[[], T]) -> T:
        """Call a blocking `action` off the loop, during which the lease cannot be lost."""
        check = self._prepare(Changes())

        def work(connection: Connection) -> T:
            with connection.transaction(write=True):
                check(connection)
                return action()

        return await self._submit(work)

    def _submit(self, work: Callable[[Connection], T]) -> Job[T]:
        job = self._last_job = self._leases.db.submit(work, after=self._last_job)
        return job

    def _take(
        self,
        record: RunRecord | None,
        load: bool,
        reads: Sequence[Statement],
        connection: Connection,
        *,
        is_new: bool,
    ) -> bool:
        leases = self._leases
        known = leases.windows.get(self._key)
        token, seconds = self.token, waiting.LEASE_SECONDS
        # Nothing here is `required`: PostgreSQL would log each wait as an error, with the prompt.
        if self._epoch is None:
            row = (*self._holder, time.time(), seconds, feed.new_epoch())
            batch = [Statement(leases.take_lease, row)]
        else:
            values = (token, seconds, *self._key, self._epoch)
            batch = [Statement(leases.take_awaited_lease, values)]
        if record:
            batch += () if is_new else [runs.find(record.id)]
            batch.append(runs.begin(record, self.token))
        if load:
            batch.append(known.query(self._key))
        results = connection.write(*batch, *reads)
        results, self.found = results[: len(batch)], results[len(batch) :]
        if not results[0]:
            if (record or load) and self._epoch is None:
                [rows] = connection.read(Statement(leases.look, self._key))
                self._epoch = rows[0][0] if rows else None
            return False
        self._leased = True
        if record and not results[1 if is_new else 2]:
            self._release(connection)
            raise RunConflictError(
                f"The run id {record.id!r} was already used with another user, session or "
                "prompt. Repeat an id only to retry the same run."
            )
        leases.heartbeat.add((leases.db, self._holder))

        self.end, start, doubts, carried, self.state, self.has_inbox, *control = results[0][0]
        self._hear(*control)
        if start:
            self.window = _window_from(start, doubts, carried)
        if record and not is_new and results[1]:
            self.earlier = runs.from_row(results[1][0])
        if load:
            known = known.updated(start, self.end, results[-1])
            leases.windows.put(self._key, known)
            self.messages = list(known.messages)
        return True

    def _prepare(
        self, changes: Changes, record: RunRecord | None = None, *, release: bool = False
    ) -> Callable[[Connection], Rows]:
        """The job for `changes`. They are encoded now, since the caller may go on to alter them."""
        key, messages, claims = self._key, changes.messages, changes.claims
        moved = _window_columns(changes.window) if changes.window else (None, None, None)
        values = (len(messages), time.time(), *moved, changes.state, *self._holder)
        fence = Statement(_FENCES[release, any(map(is_reply, messages))], values, required=True)
        batch = [fence, *self._append(messages), *map(approvals.claim, claims)]
        if changes.reopened:
            batch.append(approvals.reopen(changes.reopened))
        batch += map(approvals.add, changes.approvals)
        if record:
            batch.append(runs.end(record))
        if self.has_draft and (messages or release):
            self.has_draft = False
            batch.append(feed.drop_draft(key))
        batch += changes.statements
        added = [*changes.approvals, *filter(None, [changes.reopened])]
        if claims or added or changes.entries:
            entries = [*feed.entries_for(claims, added), *changes.entries]
            batch += feed.append(key, entries, self._leases.db.now)
        if self.on_write:
            batch.append(feed.read_head(key, self._leases.db.now))
        rest = Changes(list(messages), dict(changes.vault), added, list(claims))
        return functools.partial(self._write, batch, rest, _FENCES[release, False])

    def _append(self, messages: Sequence[Message]) -> list[Statement]:
        rows = [
            (*self._key, *self._key, len(messages) - place, self.token, to_json(message.to_dict()))
            for place, message in enumerate(messages)
        ]
        return [Statement(_APPEND, rows, many=True)] if rows else []

    def _write(
        self, batch: list[Statement], changes: Changes, plain_fence: str, connection: Connection
    ) -> Rows:
        """Returns the rows of the batch's last statement."""
        vault, messages = self._leases.vault, changes.messages
        # These are what stop a side effect from being repeated, so they must outlast a power cut.
        durable = bool(changes.claims) or any(message.tool_calls for message in messages)

        def attempt() -> list[Rows]:
            sealed = vault.stage(connection, self._owner, changes)
            return connection.write(*batch, *sealed, durable=durable)

        try:
            try:
                results = attempt()
            except KeyMismatch:  # The key has been rotated since it was last looked for.
                results = attempt()
        except Conflict as conflict:
            if conflict.statement.sql == approvals.CLAIM:
                raise ApprovalError(
                    f"The approval {changes.claims[0].approval_id!r} is no longer pending: it has "
                    "been decided already, or has expired. See pending_approvals() for those that "
                    "are."
                ) from None
            if batch[0].sql == plain_fence:
                raise waiting.lost_lease(self._key[1]) from None
            # Staff may have taken over. The reply is then kept for the record, and shown to nobody.
            first = next(at for at, message in enumerate(messages) if is_reply(message))
            unsaid = [*messages[:first], *(with_marks(m, rewound=True) for m in messages[first:])]
            batch = [batch[0]._replace(sql=plain_fence), *self._append(unsaid), *batch[2:]]
            last = self._write(batch, changes, plain_fence, connection)
            self.silenced = True
            return last
        self.end += len(messages)
        self._hear(*results[0][0])
        vault.written(self._owner, changes)
        return results[len(batch) - 1]

    def _hear(self, interrupted: int, escalated_at: float | None) -> None:
        self.escalated, self.interrupted = escalated_at is not None, interrupted
        self.heard_at = time.monotonic()

    def _tell(self, last: Rows) -> None:
        if self.on_write:
            self.on_write(feed.head_from(last))

    def _release(self, connection: Connection) -> None:
        if self._over:
            return
        self._over = True
        self._leases.borrowed_leases.pop(self._key, None)
        self._leases.heartbeat.discard((self._leases.db, self._holder))
        try:
            if self._leased:
                with contextlib.suppress(StoreError):  # Then the lease runs out by itself.
                    connection.write(Statement(_RELEASE, self._holder))
        finally:
            self._leases.queue.leave(self._key)
