"""Runs a tool's own code: on a thread if it may block, and within its timeout."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from typing import Any

from shirube._concurrency import off_loop
from shirube.context import RunContext
from shirube.errors import ConfigError, OutcomeUnknownError
from shirube.tools.definition import Tool


async def execute(
    tool: Tool, arguments: Any, context: RunContext, on_start: Callable[[], None]
) -> Any:
    """Run `tool` with validated `arguments`, and return its result.

    `on_start` is called, perhaps on another thread, when the tool's own code begins. If it has
    not been called by the time that this function ends, the tool never starts.

    Raises:
        OutcomeUnknownError: The tool's timeout, which counts from `on_start`, has passed.
    """
    if tool.external:
        raise ConfigError(f"Tool {tool.name!r} is external, so it cannot be run here.")
    loop, limit = asyncio.get_running_loop(), asyncio.timeout(None)
    lock, wanted = threading.Lock(), True

    def start_clock() -> None:
        if wanted and tool.timeout is not None:
            limit.reschedule(loop.time() + tool.timeout)

    def on_thread(function: Callable[[Any, RunContext], Any]) -> Any:
        with lock:
            if not wanted:
                return None
            on_start()
            loop.call_soon_threadsafe(start_clock)
        value = function(arguments, context)
        return list(value) if isinstance(value, Iterator) else value

    try:
        async with limit:
            if tool._blocking:
                return await off_loop(on_thread, tool._blocking)
            on_start()
            start_clock()
            value = await tool._execute(arguments, context)
            return await off_loop(list, value) if isinstance(value, Iterator) else value
    except Exception:
        if limit.expired():
            raise OutcomeUnknownError(f"timed out after {tool.timeout:g} s.") from None
        raise
    finally:
        with lock:
            wanted = False
