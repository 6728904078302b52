"""Lets pieces of work that run side by side, such as memory's and the graph's, share round trips.

The batches that are waiting at one moment are sent as one. If that fails, each is sent again alone,
so that it gets its own result or error. So only work whose batches are safe to repeat may share.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from shirube.store.database import Database, Rows, Statement
from shirube.store.fencing import Fence, current_fence

T = TypeVar("T")


class _Group(NamedTuple):
    fence: Fence | None
    databases: dict[Database, "_SharedDatabase"]


_group: ContextVar[_Group | None] = ContextVar("shirube_shared_trips", default=None)


async def together(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run `works` side by side, each to its end. Returns their results, or raises an error."""
    listed = list(works)
    if len(listed) < 2:
        return [await work for work in listed]
    token = _group.set(_current_group() or _Group(current_fence(), {}))
    try:
        tasks = [asyncio.create_task(work) for work in listed]
    finally:
        _group.reset(token)
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


def shared(db: Database) -> Database:
    """`db`, or within `together`, a view of it whose batches share round trips."""
    if (group := _current_group()) is None:
        return db
    if db not in group.databases:
        group.databases[db] = _SharedDatabase(db)
    return group.databases[db]


def _current_group() -> _Group | None:
    """A trip has one fence, so work under another cannot join it."""
    group = _group.get()
    return group if group and group.fence is current_fence() else None


class _Batch(NamedTuple):
    statements: tuple[Statement, ...]
    rows: asyncio.Future[list[Rows]]


class _SharedDatabase:
    def __init__(self, db: Database) -> None:
        self.dialect, self.now, self._db = db.dialect, db.now, db
        self._reads: list[_Batch] = []
        self._writes: list[_Batch] = []
        self._sender: asyncio.Task[None] | None = None

    async def read(self, *statements: Statement) -> list[Rows]:
        return await self._enqueue(self._reads, statements)

    async def write(self, *statements: Statement) -> list[Rows]:
        return await self._enqueue(self._writes, statements)

    async def close(self) -> None:
        await self._db.close()

    def _enqueue(
        self, queue: list[_Batch], statements: tuple[Statement, ...]
    ) -> asyncio.Future[list[Rows]]:
        queue.append(batch := _Batch(statements, asyncio.get_running_loop().create_future()))
        self._sender = self._sender or asyncio.create_task(self._send_all())
        return batch.rows

    async def _send_all(self) -> None:
        """Reads go first: they often lead to a write, which can then join those that wait."""
        try:
            while queue := self._reads or self._writes:
                batches, queue[:] = queue[:], []
                await self._send(batches, write=queue is self._writes)
                await asyncio.sleep(0)  # Those who have their rows now add their next batches.
        finally:
            self._sender = None

    async def _send(self, batches: list[_Batch], *, write: bool) -> None:
        # A cancelled caller may have left its fenced block, so its batch must not be sent.
        batches = [batch for batch in batches if not batch.rows.done()]
        if not batches:
            return
        statements = [statement for batch in batches for statement in batch.statements]
        try:
            rows = iter(await (self._db.write if write else self._db.read)(*statements))
        except Exception as error:
            if len(batches) > 1:
                for batch in batches:
                    await self._send([batch], write=write)
            elif not batches[0].rows.done():
                batches[0].rows.set_exception(error)
            return
        for batch in batches:
            own = [next(rows) for _ in batch.statements]
            if not batch.rows.done():
                batch.rows.set_result(own)
