"""The graph's queue of turns.

A worker takes turns by writing its claim on them, and every later write names that claim. So a
worker that was overtaken, or whose user was forgotten, finds nothing left to write to.

`due_at` is by the database's clock, so a process whose own clock is fast overtakes nobody.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shirube.store.database import Database, Statement

_ROUND = 200
_MINE = "user_id = ? AND id = ? AND claim = ? AND state IN ('queued', 'extracted')"


class QueuedMessage(NamedTuple):
    """One message of a user's. `found` is its findings as JSON, once they are extracted."""

    user_id: str
    id: str
    run_id: str | None
    session_id: str | None
    text: str
    said_at: float
    queued_at: float
    attempts: int = 0
    claim: str | None = None
    found: str | None = None


class Waiting(NamedTuple):
    """A turn that is due for extraction."""

    user_id: str
    id: str
    size: int
    attempts: int


_COLUMNS = ", ".join(QueuedMessage._fields)


def marks(values: Sequence[object]) -> str:
    """The parameters of an `IN` list."""
    return ", ".join("?" * len(values))


def insert_turn(turn: QueuedMessage, queued_by: str, state: str = "queued") -> Statement:
    """Adds a turn, and returns a row unless it was there already."""
    return Statement(
        f"INSERT INTO graph_turns ({_COLUMNS}, queued_by, state, due_at)"
        f" VALUES ({marks(turn)}, ?, ?, 0) ON CONFLICT (user_id, id) DO NOTHING RETURNING 1",
        (*turn, queued_by, state),
    )


def finish_turn(turn: QueuedMessage, *, cited: bool) -> Statement:
    """Marks a turn as applied, which can succeed only once. Text that no edge cites is dropped."""
    text = "text" if cited else "''"
    return Statement(
        f"UPDATE graph_turns SET state = 'done', text = {text}, claim = NULL, found = NULL,"
        f" error = NULL WHERE {_MINE} RETURNING 1",
        (turn.user_id, turn.id, turn.claim),
        required=True,
    )


class GraphQueue:
    """The queue in one database."""

    def __init__(self, db: Database) -> None:
        self._db = db
        # A turn that waits with no claim is only pausing before a retry, and a flush does not wait.
        self._due = (
            f"state = 'queued' AND (due_at <= {db.now} OR (claim IS NULL AND queued_at <= ?))"
        )

    async def add(self, turns: Sequence[QueuedMessage], queued_by: str) -> int:
        """Queue turns, and count those that are new."""
        return sum(map(len, await self._db.write(*(insert_turn(t, queued_by) for t in turns))))

    async def due(self, hurry_until: float, leave_to: Sequence[str]) -> list[Waiting]:
        """The oldest turns to extract, but for those that the runtimes `leave_to` queued."""
        others = f"AND queued_by NOT IN ({marks(leave_to)})" if leave_to else ""
        sql = (
            f"SELECT user_id, id, length(text), attempts FROM graph_turns WHERE {self._due}"
            f" {others} ORDER BY queued_at LIMIT {_ROUND}"
        )
        [rows] = await self._db.read(Statement(sql, (hurry_until, *leave_to)))
        return [Waiting(*row) for row in rows]

    async def claim(
        self, batch: Sequence[Waiting], claim: str, lease: float, hurry_until: float
    ) -> list[QueuedMessage]:
        """Take those of one user's turns that nobody else has. This counts as an attempt."""
        ids = [turn.id for turn in batch]
        sql = (
            f"UPDATE graph_turns SET claim = ?, due_at = {self._db.now} + ?,"
            f" attempts = attempts + 1 WHERE user_id = ? AND id IN ({marks(ids)}) AND {self._due}"
            f" RETURNING {_COLUMNS}"
        )
        values = (claim, lease, batch[0].user_id, *ids, hurry_until)
        [rows] = await self._db.write(Statement(sql, values))
        return sorted((QueuedMessage(*row) for row in rows), key=lambda turn: turn.queued_at)

    async def renew(self, user_id: str, claim: str, lease: float) -> None:
        """Keep a claim for `lease` seconds more."""
        sql = (
            f"UPDATE graph_turns SET due_at = {self._db.now} + ?"
            " WHERE user_id = ? AND state = 'queued' AND claim = ?"
        )
        await self._db.write(Statement(sql, (lease, user_id, claim)))

    async def release(self, user_id: str, claim: str) -> None:
        """Give turns back untried."""
        sql = (
            "UPDATE graph_turns SET claim = NULL, due_at = 0, attempts = attempts - 1"
            " WHERE user_id = ? AND state = 'queued' AND claim = ?"
        )
        await self._db.write(Statement(sql, (user_id, claim)))

    async def save_findings(self, found: Mapping[QueuedMessage, str]) -> bool:
        """Pass turns on to be related, and say whether any was still this worker's."""
        sql = f"UPDATE graph_turns SET state = 'extracted', found = ? WHERE {_MINE} RETURNING 1"
        writes = (Statement(sql, (json, t.user_id, t.id, t.claim)) for t, json in found.items())
        return any(await self._db.write(*writes))

    async def fail(self, turn: QueuedMessage, error: str, pause: float | None) -> bool:
        """Queue a turn again after `pause` or, with none, set it aside. False if it has gone."""
        sql = (
            f"UPDATE graph_turns SET state = ?, due_at = {self._db.now} + ?, error = ?,"
            f" claim = NULL, found = NULL WHERE {_MINE} RETURNING 1"
        )
        state = "failed" if pause is None else "queued"
        values = (state, pause or 0, error, turn.user_id, turn.id, turn.claim)
        return any(await self._db.write(Statement(sql, values)))

    async def retry_failed(self) -> int:
        """Queue again every turn that was set aside, and count them."""
        sql = (
            "UPDATE graph_turns SET state = 'queued', attempts = 0, due_at = 0"
            " WHERE state = 'failed' RETURNING 1"
        )
        return len((await self._db.write(Statement(sql)))[0])

    async def extracted(self, leave_to: Sequence[str]) -> list[QueuedMessage]:
        """The oldest turns to relate. None overtakes an earlier turn of its user's."""
        others = f"AND queued_by NOT IN ({marks(leave_to)})" if leave_to else ""
        sql = f"""SELECT {_COLUMNS} FROM graph_turns t WHERE state = 'extracted' {others}
            AND NOT EXISTS (SELECT 1 FROM graph_turns e WHERE e.user_id = t.user_id
                AND e.state = 'queued' AND e.queued_at < t.queued_at)
            ORDER BY queued_at LIMIT {_ROUND}"""
        return [QueuedMessage(*row) for row in (await self._db.read(Statement(sql, leave_to)))[0]]

    async def has_work(self, until: float) -> bool:
        """Whether any turn queued by that time is neither applied nor set aside."""
        sql = (
            "SELECT 1 FROM graph_turns WHERE state IN ('queued', 'extracted') AND queued_at <= ?"
            " LIMIT 1"
        )
        return any(await self._db.read(Statement(sql, (until,))))
