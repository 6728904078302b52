"""The three workers of one runtime in one process. Their coroutines run on the daemon loop."""

import asyncio
import contextlib
import contextvars
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable

from shirube.graph.pipeline import Pipeline

_IDLE_POLL = 30  # How often an idle worker looks for what other processes have left.
_FLUSH_POLL = 0.05
_MOST_SIBLINGS = 100
_MOST_ROUNDS = 100  # Of upkeep at a time: under steady traffic there is always more.

# Workers with turns in hand, each with its runtime. A runtime that nobody holds any more is
# collected, and its workers end, only once it has left this table.
_busy: dict["GraphWorkers", object] = {}


class _Timer:
    """When one worker next works: soon after it is woken, and otherwise seldom."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self.woken = asyncio.Event()
        self.lock = asyncio.Lock()

    async def rest(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_IDLE_POLL):
                await self.woken.wait()
        await asyncio.sleep(self.interval)
        self.woken.clear()


class GraphWorkers:
    """`wake` and `dismiss` may be called from any thread."""

    def __init__(
        self, pipeline: Pipeline, runtime: object, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.id = uuid.uuid4().hex
        self.loop = loop
        self.started = False
        self._pipeline = pipeline
        self._runtime = weakref.ref(runtime)
        self._tasks: list[asyncio.Task[None]] = []
        self._additions = 0
        self._extracting = _Timer(pipeline.settings.extract_interval)
        self._relating = _Timer(pipeline.settings.relate_interval)
        self._maintaining = _Timer(pipeline.settings.maintain_interval)
        weakref.finalize(runtime, self.dismiss).atexit = False

    def wake(self, *, queued: bool = False) -> None:
        """Start the workers if they are not running. `queued` says that a turn has been added."""
        self.started = True
        runtime = self._runtime() if queued else None
        # An empty context: the workers serve every user, so must not inherit one run's fence.
        self.loop.call_soon_threadsafe(self._wake, runtime, context=contextvars.Context())

    def dismiss(self) -> None:
        """End the workers, without waiting for them."""
        self.loop.call_soon_threadsafe(self._cancel)

    def _wake(self, runtime: object) -> None:
        if runtime is not None:
            _busy[self] = runtime
            self._additions += 1
        self._extracting.woken.set()
        if not self._tasks:
            self._tasks = [
                asyncio.create_task(self._work(self._extracting, self._extract)),
                asyncio.create_task(self._work(self._relating, self._relate)),
                asyncio.create_task(self._work(self._maintaining, self._maintain, at_once=True)),
            ]

    def _cancel(self) -> list[asyncio.Task[None]]:
        tasks, self._tasks = self._tasks, []
        _busy.pop(self, None)
        for task in tasks:
            task.cancel()
        return tasks

    async def stop(self) -> None:
        """End the workers, and wait until they have handed back what they had claimed."""
        await asyncio.gather(*self._cancel(), return_exceptions=True)

    async def flush(self) -> None:
        """Finish every turn queued so far, whoever has it, and then tidy up."""
        started = time.time()
        while True:
            progress = False
            for workers in (self, *self._siblings()):
                progress |= await workers._hurry(started)
            if not await self._pipeline.queue.has_work(started):
                break
            if not progress:
                await asyncio.sleep(_FLUSH_POLL)  # Another process has them, or had until it died.
        # The locks wait for any round in progress, so that its counts and events are in.
        async with self._extracting.lock, self._relating.lock:
            await self._release_if_idle()
        await self._maintain()

    async def _hurry(self, until: float) -> bool:
        async with self._extracting.lock:
            extracted = await self._pipeline.extract(self._leave_to(), until)
        async with self._relating.lock:
            return await self._pipeline.relate(self._leave_to()) or extracted

    async def _work(
        self, timer: _Timer, step: Callable[[], Awaitable[None]], *, at_once: bool = False
    ) -> None:
        if not at_once:
            await timer.rest()
        while True:
            try:
                await step()
            except Exception as error:
                self._pipeline.telemetry.problem("A graph worker will try again", error, failures=1)
                _busy.pop(self, None)  # The turns are safe in the store.
            await timer.rest()

    async def _extract(self) -> None:
        while True:
            async with self._extracting.lock:
                found = await self._pipeline.extract(self._leave_to(), 0)
            self._relating.woken.set()
            if not found:
                return

    async def _relate(self) -> None:
        while True:
            async with self._relating.lock:
                found = await self._pipeline.relate(self._leave_to())
            if not found:
                break
            self._maintaining.woken.set()
        await self._release_if_idle()

    async def _maintain(self) -> None:
        started = time.time()
        for _ in range(_MOST_ROUNDS):
            async with self._maintaining.lock:
                if not await self._pipeline.maintain(started):
                    return

    async def _release_if_idle(self) -> None:
        additions = self._additions
        if await self._pipeline.queue.has_work(time.time()):
            self._extracting.woken.set()  # A retry or another's lease will fall due.
        elif additions == self._additions:
            _busy.pop(self, None)

    def _siblings(self) -> list["GraphWorkers"]:
        """Other runtimes at work on the same store. Each reads its own turns, in its own way."""
        store = self._pipeline.store
        others = (other for other in _busy if other is not self and other.loop is self.loop)
        return [other for other in others if other._pipeline.store is store][:_MOST_SIBLINGS]

    def _leave_to(self) -> list[str]:
        return [other.id for other in self._siblings()]
