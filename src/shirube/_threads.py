"""The pool of threads for code that may block, and what a fork does about threads' imports."""

import importlib
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

_LONGEST_WAIT_FOR_IMPORTS = 5


class ThreadPool:
    """Unlike `ThreadPoolExecutor`, it can give up on a job that hangs."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._queue: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._threads = 0

    def submit(self, function: Callable[[], Any]) -> Future[Any]:
        job: Future[Any] = Future()
        with self._lock:
            self._grow(len(self._unfinished) + 1)
            self._unfinished.add(job)
            self._queue.put((job, function))
        return job

    def abandon(self, job: Future[Any]) -> None:
        """Let a running job go on, outside the pool's size and without delaying the exit."""
        with self._lock:
            if job in self._unfinished and job.running():
                self._unfinished.remove(job)
                self._threads -= 1
                self._grow(len(self._unfinished))

    def join(self) -> None:
        """Wait for the jobs that have not been abandoned."""
        with self._lock:
            unfinished = list(self._unfinished)
        wait(unfinished)

    def _grow(self, jobs: int) -> None:
        if self._threads < min(jobs, self._size):
            threading.Thread(target=self._work, name="shirube-pool", daemon=True).start()
            self._threads += 1

    def _work(self) -> None:
        while self._run(*self._queue.get()):
            pass

    def _run(self, job: Future[Any], function: Callable[[], Any]) -> bool:
        """Returns whether this thread is still one of the pool's."""
        if not job.set_running_or_notify_cancel():
            return self._finish(job)
        try:
            result = function()
        except BaseException as error:
            stays = self._finish(job)
            job.set_exception(error)
        else:
            stays = self._finish(job)
            job.set_result(result)
        return stays

    def _finish(self, job: Future[Any]) -> bool:
        with self._lock:
            counted = job in self._unfinished
            self._unfinished.discard(job)
        return counted


def wait_for_imports() -> None:
    """Before a fork. A child would wait for ever on the lock of a module that is half imported."""
    ours = {each.ident for each in threading.enumerate() if each.name.startswith("shirube")}
    ours.discard(threading.get_ident())
    deadline = time.monotonic() + _LONGEST_WAIT_FOR_IMPORTS
    while ours & set(_importers().values()) and time.monotonic() < deadline:
        time.sleep(0.002)


def drop_unfinished_imports() -> None:
    """In a child. An import that began after `wait_for_imports` has lost its thread."""
    for name, thread in _importers().items():
        if thread != threading.get_ident():
            _module_locks().pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def _importers() -> dict[str, int]:
    """The thread that holds each module's import lock."""
    owners = {name: getattr(ref(), "owner", None) for name, ref in _module_locks().copy().items()}
    return {name: owner for name, owner in owners.items() if owner}


def _module_locks() -> dict[str, Any]:
    """Python has no public way to see imports under way."""
    return getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
