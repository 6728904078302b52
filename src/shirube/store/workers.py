"""Threads that each own a connection, and take jobs from one queue.

A job that has been submitted always runs to its end, whatever becomes of its caller or its
caller's loop. So cancellation never leaves a transaction, a lease or a count half done, and a
cancelled caller need not wait: it goes on at once, even if the database is locked or frozen.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, Generic, Literal, TypeVar

from shirube.store import process
from shirube.store.database import Rows, Statement
from shirube.store.fencing import current_fence
from shirube.store.tenants import Tenant

T = TypeVar("T")

LOCK_WAIT_SECONDS = 30
NOW = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgres": "date_part('epoch', clock_timestamp())",
}
_STALL_SECONDS = 2

_log = logging.getLogger("shirube.store")


class Connection(ABC):
    """A blocking connection. It opens and migrates on first use, and again after `close`.

    Attributes:
        parent: For a tenant's connection, the same thread's connection to the root store.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.parent: Connection | None = None

    @abstractmethod
    def read(self, *statements: Statement) -> list[Rows]:
        """The rows of each statement, from one snapshot."""

    @abstractmethod
    def write(self, *statements: Statement, durable: bool = False) -> list[Rows]:
        """Apply all or none. A `durable` batch survives a power cut as well as a crash."""

    @abstractmethod
    def transaction(self, *, write: bool) -> contextlib.AbstractContextManager[None]:
        """Make all the batches in a block one transaction."""

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """The names of a table's columns."""

    @abstractmethod
    def scan(self, sql: str, size: int) -> Iterator[Rows]:
        """A query's rows, `size` at a time. Use it in a `transaction`."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Remove what deleted rows have left on disk, as far as the database allows."""

    @abstractmethod
    def for_tenant(self, tenant: Tenant) -> "Connection":
        """A connection to a tenant, for one job. This one's lock and `close` cover it.

        It never raises, so that the job runs, and can clean up after its first batch fails.
        """

    @abstractmethod
    def close(self) -> None:
        """Let go of the file or the socket."""


class Job(Generic[T]):
    """Work for a connection. Await it on the loop that submitted it, or `wait` in a thread."""

    __slots__ = ("_after", "_future", "_unfinished", "_work")

    def __init__(self, work: Callable[[Connection], T], after: "Job[Any] | None") -> None:
        loop = asyncio._get_running_loop()
        self._future: asyncio.Future[T] | None = loop.create_future() if loop else None
        self._work = work
        self._after = after
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def __await__(self) -> Generator[Any, None, T]:
        if self._future is None:
            raise RuntimeError("A store can only be awaited under asyncio.")
        return self._future.__await__()

    def wait(self) -> None:
        """Block until the job has ended, well or badly."""
        with self._unfinished:
            pass

    def is_unfinished(self) -> bool:
        return self._unfinished.locked()

    def abandon(self) -> None:
        """Let the job run, with nobody to hear how it ends."""
        if self._future:
            self._future.cancel()

    def run(self, connection: Connection, ended: Callable[[], None]) -> None:
        if self._after:
            self._after.wait()  # It was queued first, so it is running already, or done.
        result, error = None, None
        try:
            with connection.lock:
                result = self._work(connection)
        except Exception as failure:
            error = failure
        del self._work, self._after
        ended()
        self._unfinished.release()
        if self._future:
            with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
                self._future.get_loop().call_soon_threadsafe(_settle, self._future, result, error)


def _settle(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)


class Workers:
    """Up to `size` threads, each started when the others are busy."""

    def __init__(self, connect: Callable[[], Connection], size: int) -> None:
        self._connect = connect
        self._size = size
        self.jobs_ended = 0
        process.reset_in_children(self)

    def reset(self) -> None:
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._backlog: list[None] = []  # A counter that needs no lock.

    def submit(self, job: Job[T]) -> Job[T]:
        with process.guard:
            if len(self._threads) < min(self._size, len(self._backlog) + 1):
                thread = threading.Thread(
                    target=self._serve,
                    args=(self._jobs, self._backlog.pop),
                    name="shirube-store",
                    daemon=True,
                )
                thread.start()
                self._threads.append(thread)
            self._backlog.append(None)
            self._jobs.put(job)
        return job

    def stop(self) -> list[threading.Thread]:
        """Have the threads end after the jobs so far. A later job starts new ones."""
        with process.guard:
            threads = self._threads
            self.dismiss()
            self.reset()
        return threads

    def dismiss(self) -> None:
        """As `stop`, for workers that will get no more jobs. The garbage collector may call it."""
        self._jobs.put(None)

    def _serve(self, jobs: SimpleQueue[Job[Any] | None], ended: Callable[[], None]) -> None:
        connection = self._connect()
        process.close_at_fork_and_exit(connection)
        while job := jobs.get():
            job.run(connection, ended)
            self.jobs_ended += 1
            del job  # An idle thread must not keep a dropped store alive.
        jobs.put(None)
        with connection.lock:
            connection.close()


class ThreadedDatabase:
    """A `Database` whose batches run on worker threads.

    Attributes:
        location: Its path or URL, or `None` if it is in memory.
        now: SQL for the time, by the clock that all of the database's clients share.
        round_trips: Batches sent by this process so far.
        statements: Statements in those batches.
    """

    def __init__(
        self,
        dialect: Literal["sqlite", "postgres"],
        connect: Callable[[], Connection],
        tally: "Tally",
        *,
        location: str | None,
        writers: int,
        readers: int = 0,
        queues: int = 1,
    ) -> None:
        """With no `readers`, reads share the writers' connections.

        Each of the `queues` has `writers` threads. This database uses the first, and its tenants
        take them in turn.
        """
        self.dialect: Literal["sqlite", "postgres"] = dialect
        self.location = location
        self.now = NOW[dialect]
        self._connect = connect
        self._tally = tally
        self._queues = [Workers(connect, writers) for _ in range(queues)]
        self._next_queue = itertools.cycle(self._queues)
        self._writers = self._queues[0]
        self._readers = Workers(connect, readers) if readers else self._writers
        self._workers = {*self._queues, self._readers}
        for workers in self._workers:
            weakref.finalize(self, workers.dismiss).atexit = False

    @property
    def round_trips(self) -> int:
        return self._tally.round_trips

    @property
    def statements(self) -> int:
        return self._tally.statements

    def submit(self, work: Callable[[Connection], T], *, after: Job[Any] | None = None) -> Job[T]:
        """Queue `work` for a writer's thread. It starts once the job `after` has ended."""
        return self._writers.submit(Job(work, after))

    def submit_read(self, work: Callable[[Connection], T]) -> Job[T]:
        """Queue `work`, which writes nothing, for a reader's thread."""
        return self._readers.submit(Job(work, None))

    @contextlib.contextmanager
    def own_connection(self) -> Iterator[Connection]:
        """A connection that is no worker's, for a long job on a thread of the caller's."""
        with contextlib.closing(self._connect()) as connection:
            yield connection

    async def read(self, *statements: Statement) -> list[Rows]:
        return await self.submit_read(lambda connection: connection.read(*statements))

    async def write(self, *statements: Statement) -> list[Rows]:
        if fence := current_fence():
            if fence.db is self or (self.location and self.location == fence.db.location):
                return (await self._write(fence.check, *statements))[1:]
            await fence.db._write(fence.check)  # No transaction spans two databases.
        return await self._write(*statements)

    async def close(self) -> None:
        threads = [thread for workers in self._workers for thread in workers.stop()]
        await self._wait_while(lambda: any(thread.is_alive() for thread in threads))

    def _write(self, *statements: Statement) -> Job[list[Rows]]:
        return self.submit(lambda connection: connection.write(*statements))

    async def _wait_while(self, busy: Callable[[], bool]) -> None:
        """Wait for as long as jobs keep ending.

        It polls, because a pool's thread that blocked here would hold up the process's exit.
        """
        ended, deadline, delay = -1, 0.0, 0.0005
        while busy():
            if ended != (ended := sum(workers.jobs_ended for workers in self._workers)):
                deadline = time.monotonic() + _STALL_SECONDS
            elif time.monotonic() > deadline:
                _log.warning("A store is not answering. Its last jobs go on in the background.")
                return
            await asyncio.sleep(delay)
            delay = min(delay * 2, 0.02)


class TenantDatabase(ThreadedDatabase):
    """A tenant's database. Its jobs run on the root's threads, over what `select` gives them."""

    def __init__(
        self,
        root: ThreadedDatabase,
        location: str | None,
        select: Callable[[Connection], Connection],
    ) -> None:
        self.dialect, self.now, self.location = root.dialect, root.now, location
        self._root, self._select, self._tally = root, select, root._tally
        self._writers, self._readers = next(root._next_queue), root._readers
        self._workers = {self._writers}

    def submit(self, work: Callable[[Connection], T], *, after: Job[Any] | None = None) -> Job[T]:
        return super().submit(lambda root: work(self._select(root)), after=after)

    def submit_read(self, work: Callable[[Connection], T]) -> Job[T]:
        return super().submit_read(lambda root: work(self._select(root)))

    @contextlib.contextmanager
    def own_connection(self) -> Iterator[Connection]:
        with self._root.own_connection() as root:
            yield self._select(root)

    async def close(self) -> None:
        """Wait for the writes so far to be taken up. The threads and connections are the root's."""
        last = super().submit(lambda _: None)
        await self._wait_while(last.is_unfinished)


class Tally:
    """Counts what a database's connections send."""

    def __init__(self) -> None:
        self.round_trips = 0
        self.statements = 0

    def add(self, statements: Sequence[object]) -> None:
        with process.guard:
            self.round_trips += 1
            self.statements += len(statements)
