"""Threads and loops for shared use. Each starts on first need, and again after a fork."""

import asyncio
import atexit
import contextvars
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from shirube._threads import ThreadPool, drop_unfinished_imports, wait_for_imports

T = TypeVar("T")

MAX_THREADS = 64


class _Owned:
    """This process's share. A forked child starts afresh, and leaves its parent's untouched."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.threads = ThreadPool(MAX_THREADS)
        self.per_thread = threading.local()
        self.daemon_loop: asyncio.AbstractEventLoop | None = None


_owned = [_Owned()]
atexit.register(lambda: _owned[-1].threads.join())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=wait_for_imports, after_in_child=drop_unfinished_imports)
    os.register_at_fork(after_in_child=lambda: _owned.append(_Owned()))


async def settle(value: T | Awaitable[T]) -> T:
    """The result of a callable that may have been sync or async: `await settle(callback())`."""
    return await value if inspect.isawaitable(value) else value


async def off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may block. A sync one runs in a thread, with the caller's context."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    return await settle(await asyncio.wrap_future(start_in_thread(function, *args, **kwargs)))


def start_in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
    """Queue a call for the pool, with the caller's context. The process's exit waits for it."""
    call = functools.partial(contextvars.copy_context().run, _call, function, args, kwargs)
    return _owned[-1].threads.submit(call)


def abandon_thread(job: Future[Any]) -> None:
    """Give up on a call from `start_in_thread`: neither other calls nor the exit wait for it."""
    _owned[-1].threads.abandon(job)


def _call(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot hold it, and would never finish.
        raise RuntimeError("StopIteration: next() found nothing.") from error


def daemon_loop() -> asyncio.AbstractEventLoop:
    """The one background loop, for work that outlives a run. It never delays the process's exit."""
    owned = _owned[-1]
    with owned.lock:
        if owned.daemon_loop is None:
            loop = owned.daemon_loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="shirube-daemon", daemon=True).start()
        return owned.daemon_loop


def start_in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Start `work` on the daemon loop, from any thread."""
    return asyncio.run_coroutine_threadsafe(work, daemon_loop())


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the daemon loop and wait for it. Cancelling the wait cancels the work."""
    return await asyncio.wrap_future(start_in_background(work))


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` from sync code, on a loop that this thread keeps for the purpose."""
    context = contextvars.copy_context()
    if asyncio._get_running_loop() is None:
        return _thread_runner().run(work, context=context)

    # This thread's own loop is busy, as in a notebook, so another thread does the work.
    started: Future[asyncio.Task[Any]] = Future()

    async def announced() -> T:
        started.set_result(asyncio.current_task())  # type: ignore[arg-type]
        return await work

    done: Future[T] = _owned[-1].threads.submit(
        lambda: _thread_runner().run(announced(), context=context)
    )
    try:
        return done.result()
    except KeyboardInterrupt:
        task = started.result()
        task.get_loop().call_soon_threadsafe(task.cancel)
        raise


class _ThreadLoop:
    """Holds a thread's runner, and closes it when the thread or the process ends."""

    def __init__(self) -> None:
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        weakref.finalize(self, _close_runner, self.runner, os.getpid())


def _close_runner(runner: asyncio.Runner, pid: int) -> None:
    if pid != os.getpid():
        _inherited.append(runner)  # Closing it would unregister the parent's sockets.
    elif not (loop := runner.get_loop()).is_running() and asyncio._get_running_loop() is None:
        # Not `runner.close()`: that starts a thread, which an exiting interpreter refuses.
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


_inherited: list[asyncio.Runner] = []


def _thread_runner() -> asyncio.Runner:
    local = _owned[-1].per_thread
    if not hasattr(local, "loop"):
        local.loop = _ThreadLoop()
    runner: asyncio.Runner = local.loop.runner
    return runner
