"""The parts of leasing a session that need no database: a fair queue, polling, and a heartbeat."""

import asyncio
import contextlib
import logging
import random
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from typing import Generic, TypeVar

from shirube.errors import StoreError
from shirube.store import process

T = TypeVar("T", bound=Hashable)

LEASE_SECONDS = 8.0
_RENEW_AFTER_SECONDS = 2.0
_BEAT_SECONDS = 0.5
_LONGEST_POLL_SECONDS = 0.25

_log = logging.getLogger("shirube.store")


class LeaseQueue:
    """A first-come, first-served lock for each key, shared by all threads and loops."""

    def __init__(self) -> None:
        process.reset_in_children(self)

    def reset(self) -> None:
        # A key is present while it is held. A waiter that has left its line has been given the key.
        self._lines: dict[Hashable, deque[asyncio.Future[None]]] = {}

    def is_held(self, key: Hashable) -> bool:
        return key in self._lines

    @contextlib.asynccontextmanager
    async def held(self, key: Hashable) -> AsyncIterator[None]:
        """Hold `key` for the length of an `async with`."""
        await self.enter(key)
        try:
            yield
        finally:
            self.leave(key)

    async def enter(self, key: Hashable) -> None:
        """Wait until `key` is ours. If this is cancelled, it is not."""
        with process.guard:
            line = self._lines.get(key)
            if line is None:
                self._lines[key] = deque()
                return
            waiter = asyncio.get_running_loop().create_future()
            line.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            with process.guard:
                if waiter in line:
                    line.remove(waiter)
                else:
                    self.leave(key)
            raise

    def leave(self, key: Hashable) -> None:
        """Pass `key` to whoever has waited longest. Any thread may call this."""
        with process.guard:
            line = self._lines.get(key)
            while line:
                waiter = line.popleft()
                with contextlib.suppress(RuntimeError):  # Its loop has closed.
                    waiter.get_loop().call_soon_threadsafe(_wake, waiter)
                    return
            self._lines.pop(key, None)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def poll_delays() -> Iterator[float]:
    """How long to wait before each look at a lease that another process holds."""
    delay, jitter = 0.005, random.SystemRandom()
    while True:
        yield delay * jitter.uniform(0.5, 1)
        delay = min(delay * 1.5, _LONGEST_POLL_SECONDS)


class Heartbeat(Generic[T]):
    """Renews leases from a thread, so that a blocked event loop does not lose them.

    `renew` gets all the leases that are old enough to need it. The thread ends when none is held.
    """

    def __init__(self, renew: Callable[[list[T]], None]) -> None:
        self._renew = renew
        process.reset_in_children(self)

    def reset(self) -> None:
        self._taken_at: dict[T, float] = {}
        self._beating = False

    def add(self, lease: T) -> None:
        with process.guard:
            self._taken_at[lease] = time.monotonic()
            if not self._beating:
                threading.Thread(target=self._beat, name="shirube-leases", daemon=True).start()
                self._beating = True

    def discard(self, lease: T) -> None:
        with process.guard:
            self._taken_at.pop(lease, None)

    def _beat(self) -> None:
        renewed_at = 0.0
        while True:
            time.sleep(_BEAT_SECONDS)
            now = time.monotonic()
            old = now - _RENEW_AFTER_SECONDS
            with process.guard:
                if not self._taken_at:
                    self._beating = False
                    return
                due = [lease for lease, taken_at in self._taken_at.items() if taken_at <= old]
            if due and renewed_at <= old:
                try:
                    self._renew(due)
                    renewed_at = now
                except StoreError as error:  # A holder finds out at its next write.
                    _log.debug("Leases could not be renewed: %s", error)


def lost_lease(session_id: str) -> StoreError:
    """The error for a holder that tries to write after its lease has gone."""
    return StoreError(
        f"This run lost its turn in session {session_id!r}, so it may write no more. Either it was "
        f"paused or cut off for about {LEASE_SECONDS:g} s and the turn passed on, or the session "
        "was erased. Run it again."
    )
