"""Counts of runs and dollars, in fixed windows of time that all processes share."""

import time
from typing import NamedTuple

from shirube.store.database import Database, Statement

_CURRENT = "spending.ends_at >= excluded.ends_at"
_ADD = f"""
INSERT INTO spending (user_id, counter, ends_at, runs, usd) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (user_id, counter) DO UPDATE SET
    runs = excluded.runs + CASE WHEN {_CURRENT} THEN spending.runs ELSE 0 END,
    usd = excluded.usd + CASE WHEN {_CURRENT} THEN spending.usd ELSE 0 END,
    ends_at = CASE WHEN {_CURRENT} THEN spending.ends_at ELSE excluded.ends_at END"""
_ADD_IF_UNDER = f"""{_ADD}
WHERE NOT {_CURRENT} OR (spending.runs < ? AND spending.usd < ?) RETURNING 1"""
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
        values = (*self._window(), 1, 0.0, most_runs, most_usd)
        [rows] = await self.db.write(Statement(_ADD_IF_UNDER, values))
        return bool(rows)

    async def add_cost(self, usd: float) -> None:
        await self.db.write(Statement(_ADD, (*self._window(), 0, usd)))

    def _window(self) -> tuple[str, str, float]:
        return self.user_id, self.name, self.ends_at
