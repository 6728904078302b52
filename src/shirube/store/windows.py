"""Reads a session's window, fetching and parsing only the messages that this process lacks.

Each message is stored with the random token of the lease that wrote it, and history only grows. So
if the last message that we hold is still there with the same token, all before it are too.
"""

from collections import OrderedDict
from typing import NamedTuple

from shirube.messages import Message
from shirube.store import process
from shirube.store.database import Rows, Statement
from shirube.store.encoding import message_from_json

_MAX_BYTES = 16 * 2**20
_OVERHEAD_BYTES = 1000  # About what Python spends on a message, besides its text.

_READ = """
SELECT seq, turn, body FROM messages WHERE user_id = ? AND session_id = ? AND seq >= (
    SELECT coalesce((
        SELECT m.seq + 1 FROM messages m
        WHERE m.user_id = s.user_id AND m.session_id = s.session_id AND m.seq = ? AND m.turn = ?
            AND s.window_start BETWEEN ? AND m.seq
    ), s.window_start)
    FROM sessions s WHERE s.user_id = ? AND s.session_id = ?
) ORDER BY seq"""


class CachedWindow(NamedTuple):
    """A session's messages from `start` on, their sizes, and the lease that wrote the last."""

    start: int = 0
    messages: tuple[Message, ...] = ()
    sizes: tuple[int, ...] = ()
    token: str = ""

    def query(self, key: tuple[str, str]) -> Statement:
        """Reads the rest of the window or, if these messages are of no use, all of it."""
        last = self.start + len(self.messages) - 1
        return Statement(_READ, (*key, last, self.token, self.start, *key))

    def updated(self, start: int, end: int, rows: Rows) -> "CachedWindow":
        """The window from `start` to `end`, given the rows of `query`."""
        fresh = rows[0][0] if rows else end
        kept = slice(start - self.start, fresh - self.start) if fresh > start else slice(0)
        return CachedWindow(
            start,
            (*self.messages[kept], *[message_from_json(body) for _, _, body in rows]),
            (*self.sizes[kept], *[len(body) + _OVERHEAD_BYTES for _, _, body in rows]),
            rows[-1][1] if rows else self.token,
        )


class _Cache:
    def __init__(self) -> None:
        self.known: OrderedDict[tuple[object, tuple[str, str]], CachedWindow] = OrderedDict()
        self.size = 0


class Windows:
    """A store's windows most recently read, up to a total size that it may share with `other`."""

    def __init__(self, other: "Windows | None" = None) -> None:
        self._cache: _Cache = other._cache if other else _Cache()
        self._scope = object()

    def get(self, key: tuple[str, str]) -> CachedWindow:
        return self._cache.known.get((self._scope, key)) or CachedWindow()

    def put(self, key: tuple[str, str], window: CachedWindow) -> None:
        cache, size = self._cache, sum(window.sizes)
        with process.guard:
            cache.size -= sum(cache.known.pop((self._scope, key), CachedWindow()).sizes)
            if 0 < size <= _MAX_BYTES:
                cache.known[self._scope, key] = window
                cache.size += size
            while cache.size > _MAX_BYTES:
                cache.size -= sum(cache.known.popitem(last=False)[1].sizes)

    def clear(self) -> None:
        """Empty the whole cache, whichever store each window is of."""
        with process.guard:
            self._cache.known.clear()
            self._cache.size = 0
