"""Counts of runs and dollars, in fixed windows of time that all processes share."""

import time
from typing import NamedTuple

from shirube.store.database import Database, Statement

_CURRENT = "spending.ends_at >= excluded.ends_at"
_ADD_RUN = f"""
INSERT INTO spending (user_id, counter, ends_at, runs, usd) VALUES (?, ?, ?, 1, 0)
ON CONFLICT (user_id, counter) DO UPDATE SET
    runs = 1 + CASE WHEN {_CURRENT} THEN spending.runs ELSE 0 END,
    usd = CASE WHEN {_CURRENT} THEN spending.usd ELSE 0 END,
    ends_at = CASE WHEN {_CURRENT} THEN spending.ends_at ELSE excluded.ends_at END
WHERE NOT {_CURRENT} OR (spending.runs < ? AND spending.usd < ?) RETURNING 1"""
_COUNTER = "user_id = ? AND counter = ?"
_RENEW = f"UPDATE spending SET ends_at = ?, runs = 0, usd = 0 WHERE {_COUNTER} AND ends_at < ?"
_ADD_COST = f"UPDATE spending SET usd = usd + ? WHERE {_COUNTER}"
_READ = "SELECT runs, usd FROM spending WHERE user_id = ? AND counter = ? AND ends_at >= ?"


class Counter(NamedTuple):
    """One row of `spending`. It starts again from nothing in each window of `every` seconds."""

    db: Database
    user_id: str
    name: str
    every: float

    @property
    def ends_at(self) -> float:
        return (time.time() // self.every + 1) * self.every

    async def read(self) -> tuple[int, float]:
        """The runs and dollars of this window."""
        [rows] = await self.db.read(Statement(_READ, self._window()))
        return rows[0] if rows else (0, 0.0)

    async def add_run(self, most_runs: int, most_usd: float) -> bool:
        """Count a run, unless either limit has been reached."""
        values = (*self._window(), most_runs, most_usd)
        [rows] = await self.db.write(Statement(_ADD_RUN, values))
        return bool(rows)

    async def add_cost(self, usd: float) -> None:
        """For a run that has been counted. If its user has been forgotten since, this is lost."""
        *counter, ends_at = self._window()
        renew = Statement(_RENEW, (ends_at, *counter, ends_at))
        await self.db.write(renew, Statement(_ADD_COST, (usd, *counter)))

    def _window(self) -> tuple[str, str, float]:
        return self.user_id, self.name, self.ends_at


async def clear(db: Database) -> None:
    """Start every counter again from nothing."""
    await db.write(Statement("DELETE FROM spending"))
