"""The events of a run, for `async for`."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Self

from shirube.errors import ConfigError
from shirube.events import Event


class RunStream:
    """A run's events. The run advances only while you ask for the next one.

    The last is `run.completed`, which has the result, or `run.failed`, after which the error is
    raised. Leaving the loop early stops the run. With `async with`, it has also been wound up by
    the time the block is left.
    """

    __slots__ = ("_events", "_kept")

    def __init__(self, events: AsyncGenerator[Event, None]) -> None:
        self._events: AsyncGenerator[Event, None] | None = events
        self._kept = False

    def __aiter__(self) -> AsyncIterator[Event]:
        events = self._open()
        if not self._kept:
            # The `for` loop now holds the only reference, so a `break` lets asyncio close it.
            self._events = None
        return events

    async def __anext__(self) -> Event:
        self._kept = True
        return await anext(self._open())

    async def aclose(self) -> None:
        """Stop the run, if it is still going."""
        if self._events:
            await self._events.aclose()

    async def __aenter__(self) -> Self:
        self._kept = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _open(self) -> AsyncGenerator[Event, None]:
        if self._events is None:
            raise ConfigError("This stream has been read. To read it in parts, use `async with`.")
        return self._events
