"""Ties writes that know nothing of a run, such as memory's, to that run's lease.

`forget` deletes a user's sessions first. So a batch that begins by locking its session's row either
commits before the erasure, which then takes its rows too, or finds no row and writes nothing.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from shirube.store.database import Statement
from shirube.store.waiting import lost_lease

if TYPE_CHECKING:
    from shirube.store.workers import ThreadedDatabase

_HELD = "UPDATE sessions SET holder = holder WHERE user_id = ? AND session_id = ? AND holder = ?"


class Fence:
    """Within this block, `write` on any store raises `StoreError` if the lease has been lost."""

    __slots__ = ("_holder", "_previous", "active", "db")

    def __init__(self, db: ThreadedDatabase, user_id: str, session_id: str, token: str) -> None:
        self.db, self._holder, self.active = db, (user_id, session_id, token), False

    @property
    def check(self) -> Statement:
        """A statement that fails in `db` once the lease has been lost."""
        session_id = self._holder[1]
        return Statement(_HELD, self._holder, required=True, error=lambda: lost_lease(session_id))

    def __enter__(self) -> None:
        self.active, self._previous = True, _fence.set(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.active = False  # A task started in the block has a copy of the context.
        _fence.reset(self._previous)


_fence: ContextVar[Fence | None] = ContextVar("shirube_fence", default=None)


def current_fence() -> Fence | None:
    fence = _fence.get()
    return fence if fence and fence.active else None
