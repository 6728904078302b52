"""The events of a run, for `async for`."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Self

from shirube.agent.service import RunHandle
from shirube.errors import ConfigError
from shirube.events import Event


class RunStream:
    """A run's events. The run starts nothing new until you have read them all and ask again.

    The last is `run.completed`, which has the result, or `run.failed`, after which the error is
    raised. Leaving the loop early stops the run. With `async with`, it has also been cleaned up by
    the time the block is left.
    """

    __slots__ = ("_events", "_kept", "_runs")

    def __init__(self, run: RunHandle | Callable[[], Awaitable[RunHandle]]) -> None:
        self._runs = [run] if isinstance(run, RunHandle) else []
        self._events: AsyncGenerator[Event, None] | None = (
            run.events() if isinstance(run, RunHandle) else _once_found(run, self._runs)
        )
        self._kept = False

    async def show(self, masked: str) -> str:
        """Text from an event, such as a tool's arguments, as this run's user may see it."""
        if not self._runs:
            raise ConfigError("This stream has not begun. Read an event first.")
        return await self._runs[0].view().show(masked)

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


async def _once_found(
    find: Callable[[], Awaitable[RunHandle]], found: list[RunHandle]
) -> AsyncGenerator[Event, None]:
    found.append(await find())
    async with aclosing(found[0].events()) as events:
        async for event in events:
            yield event
