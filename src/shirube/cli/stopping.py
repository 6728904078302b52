"""SIGTERM, as `timeout` or a cancelled CI job sends it, leaves no run recorded as running."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Iterator

import typer

_GRACE_SECONDS = 5


@contextlib.contextmanager
def cancel_on_sigterm() -> Iterator[None]:
    """The signal cancels this task, and takes its usual effect once the block has been left."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:  # The user's code handles it.
        yield
        return
    # A tool that blocks the loop never sees the cancellation, so a timer sends the signal again.
    deadline = threading.Timer(_GRACE_SECONDS, signal.raise_signal, [signal.SIGTERM])

    def cancel_task(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        loop.call_soon_threadsafe(task.cancel)
        deadline.start()

    signal.signal(signal.SIGTERM, cancel_task)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if deadline.is_alive():
            signal.raise_signal(signal.SIGTERM)
            # PID 1, as in a container, ignores a signal that has no handler.
            raise typer.Exit(128 + signal.SIGTERM)
