"""Queries for parts of one conversation. Messages come as rows of `seq` and `body`."""

from shirube.store.database import Statement
from shirube.store.feed import SELECT_ENTRIES, SESSION, Key

_MESSAGES = f"SELECT seq, body FROM messages WHERE {SESSION}"
# A decision adds three messages: a notice that names its request, the call, and the result.
_DECISION = f"""
{_MESSAGES} AND seq >= (
    SELECT seq FROM messages WHERE {SESSION} AND body LIKE ? ORDER BY seq DESC LIMIT 1)
ORDER BY seq LIMIT 3"""


def messages_from(key: Key, seq: int, limit: int) -> Statement:
    return Statement(f"{_MESSAGES} AND seq >= ? ORDER BY seq LIMIT {limit}", (*key, seq))


def messages_back_from(key: Key, seq: int, limit: int) -> Statement:
    return Statement(f"{_MESSAGES} AND seq <= ? ORDER BY seq DESC LIMIT {limit}", (*key, seq))


def messages_of_decision(key: Key, request_id: str) -> Statement:
    return Statement(_DECISION, (*key, *key, f'%"notice":"{request_id}"%'))


def entry_with_id(key: Key, id: str | None) -> Statement:
    return Statement(f"{SELECT_ENTRIES} AND id = ?", (*key, id))


def entry_numbered(key: Key, number: int) -> Statement:
    return Statement(f"{SELECT_ENTRIES} AND number = ?", (*key, number))


def entries_from(key: Key, number: int, limit: int) -> Statement:
    sql = f"{SELECT_ENTRIES} AND number >= ? ORDER BY number LIMIT {limit}"
    return Statement(sql, (*key, number))


def entries_back_from(key: Key, number: int, limit: int) -> Statement:
    sql = f"{SELECT_ENTRIES} AND number <= ? ORDER BY number DESC LIMIT {limit}"
    return Statement(sql, (*key, number))


def entries_after_message(key: Key, seq: int) -> Statement:
    return Statement(f"{SELECT_ENTRIES} AND seq > ? ORDER BY number", (*key, seq))


def notices_before(key: Key, number: int) -> Statement:
    """The latest first."""
    sql = f"{SELECT_ENTRIES} AND kind = 'notice' AND number < ? ORDER BY number DESC"
    return Statement(sql, (*key, number))


def last_number_before_message(key: Key, seq: int) -> Statement:
    """That of the last entry that comes before the message, or 0."""
    sql = f"SELECT coalesce(max(number), 0) FROM updates WHERE {SESSION} AND seq <= ?"
    return Statement(sql, (*key, seq))
