"""Tells this event loop's followers and runs when a conversation has changed.

A change made on this loop is announced at once. Others are found by polling, with one query for all
that are watched in a store. Unlike LISTEN, that works on SQLite and through a transaction pooler.
"""

import asyncio
import contextlib
import contextvars
import io
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shirube.errors import StoreError
from shirube.store import listing
from shirube.store.feed import Head, Key
from shirube.store.workers import ThreadedDatabase

POLL_SECONDS = 0.1
_TRIES = 3
_UNKNOWN = -2  # No row has this version, and a missing row has -1.

_pollers: dict[tuple[asyncio.AbstractEventLoop, ThreadedDatabase], "_Poller"] = {}


@dataclass(slots=True)
class Draft:
    """The reply that a run on this loop is writing. Followers here read it without the store.

    Attributes:
        after: The session when the reply began.
        size: How many characters have been written.
    """

    after: Head
    size: int = 0
    _text: io.StringIO = field(default_factory=lambda: io.StringIO(newline=""))

    def add(self, text: str) -> None:
        self.size += self._text.write(text)

    def since(self, offset: int) -> str:
        self._text.seek(min(offset, self.size))
        return self._text.read()

    def continues(self, head: Head) -> bool:
        """Whether this is what comes next, for a follower that has read all of `head`."""
        return (
            head.holder == self.after.holder
            and head.length == self.after.length
            and head.interrupted <= self.after.updates <= head.updates
        )


class Watch:
    """What this loop knows of one conversation.

    Attributes:
        revision: Goes up whenever the stored conversation is seen to have changed.
        head: The last that was seen.
        busy: Whether a run is under way, or about to be.
        on_change: Called with the new head each time.
    """

    __slots__ = ("busy", "draft", "head", "on_change", "revision", "users", "version", "waiters")

    def __init__(self) -> None:
        self.version = _UNKNOWN
        self.revision = 0
        self.users = 0
        self.busy = True
        self.head = Head()
        self.draft: Draft | None = None
        self.on_change: Callable[[Head], None] | None = None
        self.waiters: list[asyncio.Future[None]] = []

    def saw(self, head: Head) -> None:
        if head.version != self.version:
            self.version, self.busy = head.version, head.owes_answer or bool(head.holder)
            self.head = head
            self.revision += 1
            if self.on_change:
                self.on_change(head)
            self.wake()

    def read_at(self, revision: int, head: Head) -> int:
        """Note a read that began at `revision`. Returns the revision that its reader is up to."""
        if revision != self.revision:
            return revision
        self.saw(head)
        return self.revision

    def wake(self) -> None:
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_result(None)

    def fail(self, reason: str) -> None:
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_exception(StoreError(reason))

    async def woken(self) -> None:
        """Wait for a change, or for more of the draft."""
        waiter = asyncio.get_running_loop().create_future()
        self.waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            with contextlib.suppress(ValueError):
                self.waiters.remove(waiter)
            raise

    async def changed_since(self, revision: int) -> None:
        while self.revision == revision:
            await self.woken()


@contextlib.contextmanager
def watching(db: ThreadedDatabase, key: Key) -> Iterator[Watch]:
    """Keep the conversation's `Watch` up to date for the length of a block."""
    loop = asyncio.get_running_loop()
    poller = _pollers.get((loop, db)) or _pollers.setdefault((loop, db), _Poller(loop, db))
    name = _name(key)
    watch = poller.watches.get(name) or poller.watches.setdefault(name, Watch())
    watch.users += 1
    try:
        yield watch
    finally:
        watch.users -= 1
        if not watch.users:
            del poller.watches[name]
        if not poller.watches:
            _pollers.pop((loop, db)).stop()


def announce(db: ThreadedDatabase, key: Key, head: Head) -> None:
    """Tell those who watch a conversation on this loop that it is now at `head`."""
    poller = _pollers.get((asyncio.get_running_loop(), db))
    if poller and (watch := poller.watches.get(_name(key))):
        watch.saw(head)


def _name(key: Key) -> str:
    return "\n".join(key)  # No id has a line break.


class _Poller:
    def __init__(self, loop: asyncio.AbstractEventLoop, db: ThreadedDatabase) -> None:
        self.watches: dict[str, Watch] = {}
        self._loop, self._db = loop, db
        self._next: asyncio.TimerHandle | asyncio.Task[None] = loop.call_later(
            POLL_SECONDS, self._start, context=contextvars.Context()
        )

    def stop(self) -> None:
        if not self._loop.is_closed():
            self._next.cancel()

    def _start(self) -> None:
        self._next = self._loop.create_task(self._poll_for_ever())

    async def _poll_for_ever(self) -> None:
        for everything in itertools.cycle([True, False]):  # What is idle can wait twice as long.
            due = {name: it.version for name, it in self.watches.items() if everything or it.busy}
            changed = await self._changed(due) if due else {}
            for name, head in changed.items():
                if watch := self.watches.get(name):
                    watch.saw(head)
            await asyncio.sleep(POLL_SECONDS)

    async def _changed(self, versions: dict[str, int]) -> dict[str, Head]:
        """A store that stays out of reach, or has been dropped, fails all who wait on it."""
        for _ in range(_TRIES):
            try:
                return await listing.changed_heads(self._db, versions)
            except StoreError as error:
                reason = str(error)
            await asyncio.sleep(10 * POLL_SECONDS)
        for watch in self.watches.values():
            watch.fail(reason)
        return {}
