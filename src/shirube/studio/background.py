"""Work that must outlive the request that began it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from aiohttp import web

T = TypeVar("T")

_SECONDS_TO_FINISH = 10
_TASKS = web.AppKey("tasks", set[asyncio.Task[Any]])


async def shielded(request: web.Request, work: Coroutine[Any, Any, T]) -> T:
    """Closing the tab must not cut an approved call short, and leave its outcome unknown."""
    return await asyncio.shield(_start(request, work))


async def cancelled_with(request: web.Request, work: Coroutine[Any, Any, T]) -> T:
    """The work is cancelled with its request, but only once, so that it can record how it ended."""
    task = _start(request, work)
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


def _start(request: web.Request, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    request.app[_TASKS].add(task)
    task.add_done_callback(request.app[_TASKS].discard)
    return task


async def lifetime(app: web.Application) -> AsyncIterator[None]:
    """At shutdown, gives that work a while to finish."""
    tasks = app[_TASKS] = set()
    yield
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SECONDS_TO_FINISH):
            await asyncio.gather(*tasks, return_exceptions=True)
