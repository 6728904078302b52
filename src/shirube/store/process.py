"""What the store does when its process forks or exits.

SQLite loses data if an open connection is carried into a child, and a socket cannot be shared.
So a fork waits for the batches under way and closes every connection; each reopens when needed.
"""

import atexit
import os
import threading
import time
import weakref
from typing import Protocol

# The one lock for all short bookkeeping. A fork holds it, so no child finds it taken.
guard = threading.RLock()


class _Connection(Protocol):
    lock: threading.Lock

    def close(self) -> None: ...


class _ProcessLocal(Protocol):
    def reset(self) -> None: ...


_joining = threading.Lock()
_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
_process_locals: weakref.WeakSet[_ProcessLocal] = weakref.WeakSet()
_locked: list[_Connection] = []


def close_at_fork_and_exit(connection: _Connection) -> None:
    """Have `connection` closed, under its lock, before a fork and at exit."""
    with _joining:
        _connections.add(connection)


def reset_in_children(state: _ProcessLocal) -> None:
    """Call `state.reset()` now, and again in every forked child."""
    state.reset()
    with guard:
        _process_locals.add(state)


def _before_fork() -> None:
    _joining.acquire()
    for connection in list(_connections):
        connection.lock.acquire()
        _locked.append(connection)
        connection.close()
    guard.acquire()


def _after_fork() -> None:
    while _locked:
        _locked.pop().lock.release()
    _joining.release()


def _in_parent() -> None:
    guard.release()
    _after_fork()


def _in_child() -> None:
    guard._at_fork_reinit()  # type: ignore[attr-defined]  # Its owner may have a new thread id.
    _after_fork()
    for state in list(_process_locals):
        state.reset()


@atexit.register
def _at_exit() -> None:
    """Closing folds SQLite's write-ahead log into the file, which then holds the whole store."""
    with _joining:
        connections = list(_connections)
    deadline = time.monotonic() + 1  # For all together: each may be stuck on a frozen server.
    for connection in connections:
        if connection.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            connection.close()
            connection.lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
