"""Users' scores for messages."""

from collections.abc import Sequence
from typing import NamedTuple

from shirube.store.database import UNBOUNDED, Database, Statement


class StoredRating(NamedTuple):
    """A row of `ratings`. `user_id` is "" for no user, and the comment is masked."""

    user_id: str
    session_id: str
    message_id: str
    score: int
    comment: str | None
    run_id: str | None
    rated_at: float


_SESSION = "user_id = ? AND session_id = ?"
_COLUMNS = ", ".join(StoredRating._fields)
SELECT = f"SELECT {_COLUMNS} FROM ratings"


def put(rating: StoredRating) -> Statement:
    sql = f"""
        INSERT INTO ratings ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (user_id, session_id, message_id) DO UPDATE SET
            score = excluded.score, comment = excluded.comment, rated_at = excluded.rated_at"""
    return Statement(sql, rating)


def of_session(key: tuple[str, str]) -> Statement:
    """Oldest first."""
    return Statement(f"{SELECT} WHERE {_SESSION} ORDER BY rated_at", key)


def of_run(key: tuple[str, str], run_id: str) -> Statement:
    return Statement(f"{SELECT} WHERE {_SESSION} AND run_id = ?", (*key, run_id))


async def scores(db: Database, key: tuple[str, str], ids: Sequence[str]) -> dict[str, int]:
    """The scores of those of these messages that have one, by id."""
    if not ids:
        return {}
    wanted = f"{_SESSION} AND message_id IN ({', '.join('?' * len(ids))})"
    query = Statement(f"SELECT message_id, score FROM ratings WHERE {wanted}", (*key, *ids))
    return dict((await db.read(query))[0])


async def latest(
    db: Database, *, score: int | None = None, limit: int = UNBOUNDED
) -> list[StoredRating]:
    """Everyone's ratings, or only those with `score`, newest first."""
    where, values = ("", ()) if score is None else ("WHERE score = ?", (score,))
    [rows] = await db.read(
        Statement(f"{SELECT} {where} ORDER BY rated_at DESC LIMIT ?", (*values, limit))
    )
    return [StoredRating(*row) for row in rows]


async def rated_down(db: Database, user_id: str, session_id: str) -> list[StoredRating]:
    """One conversation's ratings of -1, oldest first."""
    sql = f"{SELECT} WHERE {_SESSION} AND score = -1 ORDER BY rated_at"
    [rows] = await db.read(Statement(sql, (user_id, session_id)))
    return [StoredRating(*row) for row in rows]
