"""The writes that take back the end of a conversation."""

import os
from collections.abc import Collection, Mapping

from shirube.messages import Message
from shirube.store import feed
from shirube.store.database import Statement
from shirube.store.encoding import to_json
from shirube.store.feed import SESSION, Head, Key

_UNCHANGED = f"""
UPDATE sessions SET attempts = 0 WHERE {SESSION} AND updates = ? AND escalated_at IS NULL"""
# A new `turn` tells every process that the copy in its cache is out of date.
_REPLACE = f"UPDATE messages SET body = ?, turn = ? WHERE {SESSION} AND seq = ?"
_DROP_ENTRY = f"DELETE FROM updates WHERE {SESSION} AND number = ?"
_DROP_RATING = f"DELETE FROM ratings WHERE {SESSION} AND message_id = ?"
_LAST_QUESTION = f"""coalesce((
    SELECT max(number) FROM updates WHERE {SESSION} AND kind IN ('user', 'event')), 0)"""
_OWE_AGAIN = f"""
UPDATE sessions SET asked = {_LAST_QUESTION}, answered = ?, stopped = 0, attempts = 0
WHERE {SESSION}"""


class Changed(Exception):
    """Something was written while the rewind was being worked out."""


def statements(
    key: Key,
    head: Head,
    *,
    replaced: Mapping[int, Message],
    dropped_entries: Collection[int],
    message_ids: Collection[str],
    answered: int,
) -> list[Statement]:
    """Their batch raises `Changed` if the conversation has moved on from `head`.

    Args:
        replaced: The messages to store in place of those that are taken back, by `seq`.
        dropped_entries: The numbers of the entries that are taken back.
        message_ids: The transcript's ids of both. Their ratings go too.
        answered: The last entry that still has its answer.
    """
    version = os.urandom(8).hex()
    rows = [(to_json(it.to_dict()), version, *key, seq) for seq, it in replaced.items()]
    return [
        Statement(_UNCHANGED, (*key, head.updates), required=True, error=Changed),
        Statement(_REPLACE, rows, many=True),
        Statement(_DROP_ENTRY, [(*key, number) for number in dropped_entries], many=True),
        Statement(_DROP_RATING, [(*key, id) for id in message_ids], many=True),
        Statement(_OWE_AGAIN, (*key, answered, *key)),
        feed.drop_draft(key),
    ]
