"""Stops a piece of work at its time limit or on its abort signal, by cancelling its task."""

import asyncio
import math
import threading
from typing import Any

from shirube.errors import AbortError, RunTimeoutError, ShirubeError

# A `threading.Event` cannot be awaited, and an `asyncio.Event` may belong to another loop.
_POLL_SECONDS = 0.02


class Deadline:
    """A context manager, like `asyncio.timeout`. The time counts from when it is entered.

    Raises:
        RunTimeoutError: The time has passed.
        AbortError: The signal was set.
    """

    __slots__ = ("_cancels", "_end", "_error", "_loop", "_seconds", "_signal", "_task", "_timer")

    def __init__(
        self, seconds: float | None, signal: asyncio.Event | threading.Event | None = None
    ) -> None:
        self._seconds, self._signal = seconds, signal
        self._end = math.inf
        self._error: ShirubeError | None = None
        self._task: asyncio.Task[Any] | None = None
        self._cancels = 0  # The task's count of cancellations before ours.
        self._timer: asyncio.TimerHandle | None = None

    @property
    def remaining(self) -> float:
        return self._end if self._end == math.inf else self._end - self._loop.time()

    @property
    def stopping(self) -> bool:
        """Whether the work has been told to stop. This does not read the clock."""
        return bool(self._error or (self._signal and self._signal.is_set()))

    def check(self) -> None:
        """Raise if the work must stop. Call this before starting anything that has an effect."""
        if self._error:
            raise self._error
        if self._signal and self._signal.is_set():
            raise AbortError("The run was aborted by its abort_signal.")
        if self._end < math.inf and self._loop.time() >= self._end:
            raise RunTimeoutError(
                f"The run did not finish in {self._seconds:g} s. Raise timeout= to allow longer."
            )

    def __enter__(self) -> None:
        self._loop = asyncio.get_running_loop()
        if self._signal and self._signal.is_set():
            self.check()
        self._task = asyncio.current_task(self._loop)
        self._end = self._loop.time() + (self._seconds or math.inf)
        self._schedule()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        task, self._task = self._task, None
        if self._timer:
            self._timer.cancel()
        ours = self._error and task and task.uncancel() <= self._cancels
        if ours and self._error and kind is asyncio.CancelledError:
            raise self._error from None

    def _schedule(self) -> None:
        when = min(self._end, self._loop.time() + _POLL_SECONDS) if self._signal else self._end
        if when < math.inf:
            self._timer = self._loop.call_at(when, self._tick)

    def _tick(self) -> None:
        try:
            self.check()
        except ShirubeError as error:
            self._error = error.with_traceback(None)
            if self._task:
                self._cancels = self._task.cancelling()
                self._task.cancel()
        else:
            self._schedule()
