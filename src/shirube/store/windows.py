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


class Windows:
    """The windows most recently read, up to a total size."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[str, str], CachedWindow] = OrderedDict()
        self._size = 0

    def get(self, key: tuple[str, str]) -> CachedWindow:
        return self._known.get(key) or CachedWindow()

    def put(self, key: tuple[str, str], window: CachedWindow) -> None:
        size = sum(window.sizes)
        with process.guard:
            self._size -= sum(self._known.pop(key, CachedWindow()).sizes)
            if 0 < size <= _MAX_BYTES:
                self._known[key] = window
                self._size += size
            while self._size > _MAX_BYTES:
                self._size -= sum(self._known.popitem(last=False)[1].sizes)

    def clear(self) -> None:
        with process.guard:
            self._known.clear()
            self._size = 0
