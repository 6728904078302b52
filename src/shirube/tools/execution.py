"""Runs a tool's own code: on a thread if it may block, and within its timeout.

A generator or a cursor does its work only as it is read, so reading it is part of the call.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future
from typing import Any

from shirube._concurrency import abandon_thread, settle, start_in_thread
from shirube.context import RunContext
from shirube.errors import ConfigError, OutcomeUnknownError
from shirube.tools.definition import Tool

_TIME_SLICE = 0.005  # How long reading a result may keep the event loop from its other work.


async def execute(
    tool: Tool, arguments: Any, context: RunContext, on_start: Callable[[], None]
) -> Any:
    """Run `tool` with validated `arguments`, and return its result.

    `on_start` is called, perhaps on another thread, when the tool's own code begins. If it has
    not been called by the time that this function ends, the tool never starts.

    Raises:
        OutcomeUnknownError: The tool's timeout, which counts from `on_start`, has passed; or a
            task of its own was cancelled, and it is not `read_only`.
    """
    if tool.external:
        raise ConfigError(f"Tool {tool.name!r} is external, so it cannot be run here.")
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        if tool._blocking or tool.timeout is not None:
            return await _on_thread_or_timed(tool, arguments, context, on_start)
        on_start()
        value = await tool._execute(arguments, context)
        return value if type(value) is str else await _read_on_loop(value)
    except asyncio.CancelledError as error:
        if task.cancelling() > cancellations:
            raise
        # The cancelled task may have been halfway through a write.
        kind = RuntimeError if tool.read_only else OutcomeUnknownError
        raise kind("a task that the tool was waiting for was cancelled.") from error
    except ExceptionGroup as group:  # From a task group, which must not hide a doubt.
        for each in errors_in(group):
            if isinstance(each, OutcomeUnknownError):
                raise each from None
        raise


def errors_in(error: BaseException) -> list[BaseException]:
    """`error` itself or, if it is a group, the errors that it holds at any depth."""
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [each for member in error.exceptions for each in errors_in(member)]


async def _on_thread_or_timed(
    tool: Tool, arguments: Any, context: RunContext, on_start: Callable[[], None]
) -> Any:
    loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)
    lock, wanted = threading.Lock(), True
    job: Future[Any] | None = None

    def start_clock() -> None:
        if wanted and tool.timeout is not None:
            limit.reschedule(loop.time() + tool.timeout)

    def on_thread(function: Callable[[Any, RunContext], Any]) -> Any:
        with lock:
            if not wanted:
                return None
            on_start()
            if tool.timeout is not None:
                loop.call_soon_threadsafe(start_clock)
        reading = _read(function(arguments, context))
        try:
            while wanted:  # An endless generator must not outlive its call.
                next(reading)
        except StopIteration as end:
            return end.value

    try:
        async with limit:
            if tool._blocking:
                job = start_in_thread(on_thread, tool._blocking)
                value = await settle(await asyncio.wrap_future(job))
            else:
                on_start()
                start_clock()
                value = await tool._execute(arguments, context)
            return await _read_on_loop(value)
    except Exception:
        if not limit.expired():
            raise
        if job:
            abandon_thread(job)
        raise OutcomeUnknownError(f"timed out after {tool.timeout:g} s.") from None
    finally:
        with lock:
            wanted = False


def _read(value: Any) -> Generator[None, None, Any]:
    """Turn an iterator, alone or as a dict's value, into a list. It pauses after each item."""
    if type(value) is dict and any(isinstance(each, Iterator) for each in value.values()):
        read = {}
        for key, each in value.items():
            read[key] = yield from _read(each)
        return read
    if not isinstance(value, Iterator):
        return value
    items = []
    while True:
        try:
            items.append(next(value))
        except StopIteration as end:
            if end.value is None:
                return items
            return [*items, end.value] if items else end.value
        yield


async def _read_on_loop(value: Any) -> Any:
    """An async tool's result is read on the loop's thread, since a cursor works on no other."""
    if isinstance(value, AsyncIterator):
        items = []
        pause_at = time.monotonic() + _TIME_SLICE
        async for item in value:
            items.append(item)
            pause_at = await _pause_if_due(pause_at)
        return items
    pause_at, reading = time.monotonic() + _TIME_SLICE, _read(value)
    while True:
        try:
            next(reading)
        except StopIteration as end:
            return end.value
        pause_at = await _pause_if_due(pause_at)


async def _pause_if_due(due: float) -> float:
    if time.monotonic() < due:
        return due
    await asyncio.sleep(0)
    return time.monotonic() + _TIME_SLICE
