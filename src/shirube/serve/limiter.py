"""The runs under way in this process: admitting them, tying them to a connection, and draining.

Each is a task of its own. So a caller who reads slowly holds neither a session nor a place.
"""

import asyncio
import json
import signal
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeAlias, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shirube import conversations
from shirube.serve.problems import Problem, problem_for

T = TypeVar("T")
Emit: TypeAlias = Callable[[Mapping[str, Any]], None]

KEEP_ALIVE_SECONDS = 15.0
_SECONDS_TO_WIND_UP = 10


class RunLimiter:
    def __init__(self, max_runs: int, max_runs_per_user: int) -> None:
        self.draining = False
        self._max_runs, self._max_runs_per_user = max_runs, max_runs_per_user
        self._tasks: set[asyncio.Task[Any]] = set()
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

    async def drain(self, seconds: float) -> None:
        self.draining = True
        await asyncio.gather(self._drain_requests(seconds), conversations.drain(seconds))
        self.end_feeds()

    async def _drain_requests(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
        for task in self._tasks:
            _cancel(task)
            task.cancel()  # A second time, so that not even a tool that is writing goes on.
        await _stop(*self._tasks)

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
            await _stop(task)
    if task.cancelled():
        raise Problem("shutting_down")  # Or the caller has left, and will not read this.
    return task.result()


class EventStream(Response):
    """Server-sent events: all that a run emits and then, if it fails, one event that says so."""

    media_type = "text/event-stream"

    def __init__(self, failure: Callable[[Problem], Mapping[str, Any]], *, named: bool) -> None:
        """If `named`, each event's `type` is also its name in the stream."""
        self.status_code, self.background = 200, None
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
        self._failure, self._named = failure, named
        self._frames: list[str] = []
        self._news = asyncio.Event()

    def emit(self, event: Mapping[str, Any]) -> None:
        name = f"event: {event['type']}\n" if self._named else ""
        self._frames.append(f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n")
        self._news.set()

    def following(self, task: asyncio.Task[None], *, outlives_caller: bool = False) -> Response:
        """This response, which ends when `task` does."""
        self._task, self._outlives_caller = task, outlives_caller
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ending = asyncio.create_task(self._end(None if self._outlives_caller else receive))
        ending.add_done_callback(lambda _: self._news.set())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while self._frames or not ending.done():
                body = await self._next_frames()
                await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        except OSError:  # How some servers say that the caller has left.
            pass
        finally:
            if not self._outlives_caller:
                await _stop(self._task)

    async def _end(self, receive: Receive | None) -> None:
        try:
            await outcome_of(self._task, receive)
        except Exception as error:
            self.emit(self._failure(problem_for(error)))

    async def _next_frames(self) -> bytes:
        if not self._frames:
            self._news.clear()
            try:
                async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                    await self._news.wait()
            except TimeoutError:
                return b": keep-alive\n\n"  # Or a proxy would hang up during a slow tool.
        frames, self._frames = self._frames, []
        return "".join(frames).encode()


async def cancel_on_disconnect(task: asyncio.Task[Any], receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    _cancel(task)


async def _stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancel those that are still going, and let them record what they know."""
    if running := [task for task in tasks if not task.done()]:
        for task in running:
            _cancel(task)
        await asyncio.wait(running, timeout=_SECONDS_TO_WIND_UP)


def _cancel(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():  # A second time, it would cut off a tool that is writing.
        task.cancel()
