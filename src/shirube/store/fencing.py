"""Ties writes that know nothing of a run, such as memory's, to that run's lease.

`forget` deletes a user's sessions first. So a batch that begins by locking its session's row either
commits before the erasure, which then takes its rows too, or finds no row and writes nothing.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shirube.store.database import Statement
from shirube.store.waiting import lost_lease

if TYPE_CHECKING:
    from shirube.store.workers import ThreadedDatabase

_HELD = "UPDATE sessions SET holder = holder WHERE user_id = ? AND session_id = ? AND holder = ?"


@dataclass(slots=True)
class Fence:
    """A statement that fails in `db` once a lease has been lost."""

    db: ThreadedDatabase
    check: Statement
    active: bool = True


_fence: ContextVar[Fence | None] = ContextVar("shirube_fence", default=None)


@contextlib.contextmanager
def fenced(db: ThreadedDatabase, user_id: str, session_id: str, token: str) -> Iterator[None]:
    """Within this block, `write` on any store raises `StoreError` if the lease has been lost."""
    holder = (user_id, session_id, token)
    fence = Fence(db, Statement(_HELD, holder, required=True, error=lambda: lost_lease(session_id)))
    previous = _fence.set(fence)
    try:
        yield
    finally:
        fence.active = False  # A task started in the block has a copy of the context.
        _fence.reset(previous)


def current_fence() -> Fence | None:
    fence = _fence.get()
    return fence if fence and fence.active else None
