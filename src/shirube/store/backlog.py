"""Which of a conversation's entries the agent has read, and which it has answered."""

from shirube.store.database import Statement
from shirube.store.feed import SELECT_ENTRIES, SESSION, Key

_READ = f"""
{SELECT_ENTRIES} AND number > (
    SELECT CASE WHEN asked > answered AND answered < taken THEN answered ELSE taken END
    FROM sessions WHERE {SESSION})
ORDER BY number"""
_COUNT_QUESTIONS = f"""
SELECT count(*) FROM updates WHERE {SESSION} AND number > ? AND kind IN ('user', 'event')"""
_ANSWERED = f"""
UPDATE sessions SET attempts = 0, answered = CASE WHEN answered > ? THEN answered ELSE ? END
WHERE {SESSION}"""


def read(key: Key) -> Statement:
    """The entries that have not been copied into the messages, or have not been answered."""
    return Statement(_READ, (*key, *key))


def count_questions(key: Key, *, after: int) -> Statement:
    """How many entries that call for an answer come after the one with this number."""
    return Statement(_COUNT_QUESTIONS, (*key, after))


def mark_taken(key: Key, number: int) -> Statement:
    """Marks every entry up to `number` as copied into the messages."""
    return Statement(f"UPDATE sessions SET taken = ? WHERE {SESSION}", (number, *key))


def count_attempt(key: Key) -> Statement:
    return Statement(f"UPDATE sessions SET attempts = attempts + 1 WHERE {SESSION}", key)


def mark_answered(key: Key, number: int) -> Statement:
    """Marks every entry up to `number` as having had an answer, a notice or an escalation."""
    return Statement(_ANSWERED, (number, number, *key))
