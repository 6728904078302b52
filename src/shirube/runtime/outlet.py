"""The one way out for a run's events. They are numbered by their place in `Outlet.events`."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from shirube._deadline import Deadline
from shirube._observers import Callbacks, notify
from shirube.events import Event, ModelCalled, TextReset, TextStreamed


class Outlet:
    """Passes events, in order, to the observers and to the one reader that a stream has.

    The run waits for that reader only in `drain`, which it calls before it starts anything new. So
    deltas flow without a switch of tasks for each, and a reader who leaves has caused nothing that
    they did not hear of.
    """

    __slots__ = (
        "_caught_up",
        "_deadline",
        "_has_reader",
        "_held",
        "_news",
        "_notified",
        "_notifying",
        "_read",
        "events",
        "observers",
    )

    def __init__(self, observers: Callbacks, deadline: Deadline) -> None:
        self.events: list[Event] = []
        self.observers, self._deadline = observers, deadline
        self._notified = self._read = 0  # How many events the observers and the reader have had.
        self._notifying = self._has_reader = self._held = False
        self._news: asyncio.Future[None] | None = None  # Set while the reader waits.
        self._caught_up: asyncio.Future[None] | None = None  # Set while the run waits.

    def add(self, event: Event) -> None:
        self.events.append(event)
        if self._news:
            self._wake_reader()

    async def notify(self, scrub: Callable[[str], str]) -> None:
        """Bring the observers up to date, unless another task is already doing so."""
        if self._notifying or not self.observers:
            return
        self._notifying = True
        try:
            while self._notified < len(self.events):
                self._notified += 1
                await notify(self.observers, scrub, self.events[self._notified - 1])
        finally:
            self._notifying = False

    async def notify_or_stop(self, scrub: Callable[[str], str]) -> None:
        """`notify`, and raise if an observer has then aborted the run."""
        await self.notify(scrub)
        if self._deadline.stopping:
            self._deadline.check()

    async def drain(self, scrub: Callable[[str], str]) -> None:
        """Wait until everyone has had every event, and raise if the run must stop."""
        if self.observers:
            await self.notify(scrub)
        if self._has_reader and not self._news and not self._deadline.stopping:
            self._caught_up = asyncio.get_running_loop().create_future()
            await self._caught_up
        self._deadline.check()

    def hold(self) -> None:
        """Give the reader no more until the run is over, so it cannot cancel the last write."""
        self._held = True

    def text_delivered(self, since: int) -> str:
        """What the user has of an interrupted reply, whose first event is number `since`.

        The rest of its text is withdrawn.
        """
        if self._has_reader:
            had = self._read
        elif self.observers:
            had = self._notified
        else:
            return ""
        kept = max(had, self._notified, since)
        self.events[kept:] = [e for e in self.events[kept:] if not isinstance(e, _OF_A_REPLY)]
        while (
            self._has_reader and self._read < kept and type(self.events[self._read]) in _OF_A_REPLY
        ):
            self._read += 1  # Only the observers have had it.
        deltas: list[str] = []
        for event in self.events[since:had]:
            if isinstance(event, TextStreamed):
                deltas.append(event.delta)
            elif isinstance(event, TextReset):
                deltas.clear()
        return "".join(deltas)

    def read(self, producer: "asyncio.Task[object]") -> AsyncGenerator[Event, None]:
        """Yield events as they come, until `producer` has ended and none is left."""
        self._has_reader = True
        producer.add_done_callback(self._wake_reader)
        return self._read_until_done(producer)

    async def _read_until_done(self, task: "asyncio.Task[object]") -> AsyncGenerator[Event, None]:
        events, deadline, loop = self.events, self._deadline, asyncio.get_running_loop()
        while True:
            if (self._held or deadline.stopping) and not task.done():
                self._wake_run()
                await asyncio.wait([task])
            if self._read < len(events):
                self._read += 1
                yield events[self._read - 1]
            elif task.done():
                return
            else:
                self._wake_run()
                self._news = loop.create_future()
                await self._news

    def _wake_reader(self, _: object = None) -> None:
        news, self._news = self._news, None
        if news and not news.done():
            news.set_result(None)

    def _wake_run(self) -> None:
        caught_up, self._caught_up = self._caught_up, None
        if caught_up and not caught_up.done():
            caught_up.set_result(None)


_OF_A_REPLY = (TextStreamed, ModelCalled)
