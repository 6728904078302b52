"""The text of a reply that is being written, as encrypted batches. Each has its offset."""

from shirube.store.database import Statement
from shirube.store.feed import SESSION, Head, Key

_STILL_OPEN = f"{SESSION} AND holder = ? AND length = ? AND escalated_at IS NULL"
_COUNT = f"UPDATE sessions SET drafted = drafted + 1 WHERE {_STILL_OPEN} RETURNING 1"
_ADD = f"""
INSERT INTO drafts (start, sealed, user_id, session_id)
SELECT ?, ?, user_id, session_id FROM sessions WHERE {_STILL_OPEN}"""
_READ = f"SELECT start, sealed FROM drafts WHERE {SESSION}"
_READ_MORE = f"""
{_READ} AND start >= (SELECT max(start) FROM drafts WHERE {SESSION} AND start <= ?)
    AND EXISTS (
        SELECT 1 FROM sessions WHERE {SESSION} AND epoch = ? AND length = ? AND updates = ?)
ORDER BY start"""


def add(key: Key, start: int, sealed: object, *, holder: str, length: int) -> list[Statement]:
    """Adds a batch, if `holder` still has the lease and the session still has `length` messages.

    The first statement returns a row if it was added.
    """
    still_open = (*key, holder, length)
    return [Statement(_COUNT, still_open), Statement(_ADD, (start, sealed, *still_open))]


def read(key: Key) -> Statement:
    return Statement(f"{_READ} ORDER BY start", key)


def read_more(key: Key, head: Head, offset: int) -> Statement:
    """The batches from `offset` on, or none if anything else has been written since `head`."""
    return Statement(_READ_MORE, (*key, *key, offset, *key, head.epoch, head.length, head.updates))
