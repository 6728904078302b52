"""Blocking calls that must happen in order, and must happen even if their caller is cancelled."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

_Calls: TypeAlias = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]


class SerialExecutor:
    """A thread for the length of one lease. It ends when this object is dropped.

    It is not one of the shared threads, because waiters for a lock could fill those and leave none
    for the holder; and some locks must be released by the thread that took them.
    """

    def __init__(self) -> None:
        self._calls: _Calls = SimpleQueue()
        serve = threading.Thread(target=_serve, args=(self._calls,), name="shirube-session")
        serve.daemon = True
        serve.start()
        weakref.finalize(self, self._calls.put, None)

    def run(self, call: Callable[[], T]) -> asyncio.Future[T]:
        """Queue `call` now. Cancelling the result does not stop the call."""
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()
        context = contextvars.copy_context()
        self._calls.put((done, lambda: context.run(call)))
        return asyncio.wrap_future(done)


def _serve(calls: _Calls) -> None:
    while step := calls.get():
        done, call = step
        try:
            done.set_result(call())
        except Exception as error:
            done.set_exception(error)
        del step, done, call  # They may be all that keeps the `SerialExecutor` alive.
