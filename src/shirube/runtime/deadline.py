"""Stops a run at its deadline or on its abort signal.

A run's events are pulled, so a timeout around all of it would fire inside the consumer's own code.
This one interrupts a task only while that task is inside the run.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from typing import Any

from shirube.errors import AbortError, RunTimeoutError, ShirubeError

# A `threading.Event` cannot be awaited, and an `asyncio.Event` may belong to another loop.
_POLL_SECONDS = 0.02


class Deadline:
    """Enter it around each stretch of a run's work. Once it has tripped, entering raises."""

    __slots__ = (
        "_cancels",
        "_end",
        "_error",
        "_loop",
        "_on_idle",
        "_seconds",
        "_signal",
        "_task",
        "_timer",
    )

    def __init__(
        self,
        seconds: float | None,
        signal: asyncio.Event | threading.Event | None,
        on_idle: Callable[[ShirubeError], object],
    ) -> None:
        """`on_idle` is called if it trips while the consumer is away."""
        self._seconds, self._signal = seconds, signal
        self._on_idle: Callable[[ShirubeError], object] | None = on_idle
        self._loop = asyncio.get_running_loop()
        self._end = self._loop.time() + (seconds or math.inf)
        self._error: ShirubeError | None = None
        self._task: asyncio.Task[Any] | None = None
        self._cancels: int | None = None  # The task's count of cancellations before ours.
        self._timer: asyncio.TimerHandle | None = None
        self._schedule()

    @property
    def remaining(self) -> float:
        return self._end - self._loop.time()

    def check(self) -> None:
        """Raise if the run must stop. Call this before starting anything that has an effect."""
        if error := self._error or self._reason():
            raise error

    def disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._on_idle = None

    def __enter__(self) -> None:
        if self._error or (self._signal and self._signal.is_set()):
            self.check()
        self._task = asyncio.current_task(self._loop)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        task, self._task = self._task, None
        if self._cancels is not None and task:
            before, self._cancels = self._cancels, None
            if task.uncancel() <= before and kind is asyncio.CancelledError and self._error:
                raise self._error from None

    def _reason(self) -> ShirubeError | None:
        if self._signal and self._signal.is_set():
            return AbortError("The run was aborted by its abort_signal.")
        if self.remaining <= 0:
            return RunTimeoutError(
                f"The run did not finish in {self._seconds:g} s. Raise timeout= to allow longer."
            )
        return None

    def _schedule(self) -> None:
        when = min(self._end, self._loop.time() + _POLL_SECONDS) if self._signal else self._end
        if when < math.inf:
            self._timer = self._loop.call_at(when, self._tick)

    def _tick(self) -> None:
        self._error = self._reason()
        if self._error is None:
            self._schedule()
        elif self._task:
            self._cancels = self._task.cancelling()
            self._task.cancel()
        elif self._on_idle:
            self._on_idle(self._error)
