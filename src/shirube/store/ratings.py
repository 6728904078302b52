"""Users' scores for messages."""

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


_COLUMNS = ", ".join(StoredRating._fields)
SELECT = f"SELECT {_COLUMNS} FROM ratings"


def put(rating: StoredRating) -> Statement:
    sql = f"""
        INSERT INTO ratings ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (user_id, session_id, message_id) DO UPDATE SET
            score = excluded.score, comment = excluded.comment, rated_at = excluded.rated_at"""
    return Statement(sql, rating)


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
    sql = f"{SELECT} WHERE user_id = ? AND session_id = ? AND score = -1 ORDER BY rated_at"
    [rows] = await db.read(Statement(sql, (user_id, session_id)))
    return [StoredRating(*row) for row in rows]
