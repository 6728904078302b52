"""The runs under way in this process: admitting them, tying them to a connection, and draining.

Each is a task of its own. So a caller who reads slowly holds neither a session nor a place.
"""

from __future__ import annotations

import asyncio
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from shirube import conversations
from shirube.serve.problems import Problem

if TYPE_CHECKING:
    from starlette.types import Receive

T = TypeVar("T")
Emit: TypeAlias = Callable[[Mapping[str, Any]], None]

KEEP_ALIVE_SECONDS = 15.0
_SECONDS_TO_WIND_UP = 10


class RunLimiter:
    def __init__(self, max_runs: int, max_runs_per_user: int) -> None:
        self.draining = self._drained = False
        self._max_runs, self._max_runs_per_user = max_runs, max_runs_per_user
        self._tasks: set[asyncio.Task[Any]] = set()
        self._relays: set[asyncio.Task[Any]] = set()
        self._by_user = Counter[Hashable]()
        self.followers: set[asyncio.Task[None]] = set()

    def check_room(self, user: Hashable, background: int = 0) -> None:
        """Refuse at once, since nothing ever waits for a place. `user` is a `Caller.key`.

        `background` is how many runs of their conversations are under way.
        """
        if self.draining:
            raise Problem("shutting_down")
        has_their_share = user and self._by_user[user] + background >= self._max_runs_per_user
        if has_their_share or len(self._tasks) + conversations.running() >= self._max_runs:
            raise Problem("too_many_runs")

    def start(self, user: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """Start `work` for a caller, or refuse."""
        self.check_room(user)

        def leave(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            self._by_user[user] -= 1
            if not self._by_user[user]:
                del self._by_user[user]

        task = asyncio.create_task(work())
        task.add_done_callback(leave)
        self._tasks.add(task)
        self._by_user[user] += 1
        return task

    def start_relay(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start passing on a conversation's answer. It drains as a run does, but takes no place."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._relays.discard)
        self._relays.add(task)
        if self.draining and self._drained:  # After its first step, which opens the reply.
            asyncio.get_running_loop().call_soon(task.cancel)
        return task

    async def drain(self, seconds: float) -> None:
        self.draining, self._drained, end = True, False, time.monotonic() + seconds
        await asyncio.gather(self._drain_requests(seconds), conversations.drain(seconds))
        # A message that was being accepted when the drain began gets its relay only later.
        self._drained = True
        if self._relays:
            await asyncio.wait(self._relays, timeout=max(end - time.monotonic(), 0))
            await stop(*self._relays)
        self.end_feeds()

    async def _drain_requests(self, seconds: float) -> None:
        if under_way := self._tasks | self._relays:
            await asyncio.wait(under_way, timeout=seconds)
        for task in self._tasks:
            _cancel(task)
            task.cancel()  # A second time, so that not even a tool that is writing goes on.
        await stop(*self._tasks, *self._relays)

    def end_feeds(self) -> None:
        """A feed never ends by itself. Its reader loses nothing, and resumes on another replica."""
        for follower in self.followers:
            follower.cancel()

    @contextmanager
    def ending_after_signal(self, seconds: float) -> Iterator[None]:
        """In this block, SIGTERM or Ctrl-C ends feeds, and leaves runs `seconds` more.

        A server waits for its connections before it ends the lifespan. So without this, one feed
        or long run would hold up shutdown until the process was killed.
        """
        signalled = asyncio.Event()

        async def count_down() -> None:
            await signalled.wait()
            self.end_feeds()
            await asyncio.sleep(seconds)
            await self.drain(0)

        clock = asyncio.create_task(count_down())
        try:
            with _noticing(signal.SIGTERM, signalled), _noticing(signal.SIGINT, signalled):
                yield
        finally:
            clock.cancel()


@contextmanager
def _noticing(number: signal.Signals, signalled: asyncio.Event) -> Iterator[None]:
    """Set an event on a signal that the server handles. The server still gets the signal."""
    loop, servers = asyncio.get_running_loop(), signal.getsignal(number)
    if not callable(servers) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(signalled.set)
        servers(number, frame)

    signal.signal(number, handle)
    try:
        yield
    finally:
        if signal.getsignal(number) is handle:
            signal.signal(number, servers)


async def outcome_of(task: asyncio.Task[T], receive: Receive | None) -> T:
    """Wait for a run. Given `receive`, cancel it if its caller hangs up or this is cancelled."""
    watch = asyncio.create_task(cancel_on_disconnect(task, receive)) if receive else None
    try:
        await asyncio.wait([task])
    finally:
        if watch:
            watch.cancel()
            await stop(task)
    if task.cancelled():
        raise Problem("shutting_down")  # Or the caller has left, and will not read this.
    return task.result()


async def cancel_on_disconnect(task: asyncio.Task[Any], receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    _cancel(task)


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel those that are still going, and let them record what they know."""
    if running := [task for task in tasks if not task.done()]:
        for task in running:
            _cancel(task)
        await asyncio.wait(running, timeout=_SECONDS_TO_WIND_UP)


def _cancel(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():  # A second time, it would cut off a tool that is writing.
        task.cancel()
