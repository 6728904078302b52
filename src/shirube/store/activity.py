"""Totals of a store's runs over time, and the size of its approval queue."""

import time
from typing import NamedTuple

from shirube.store.database import Database, Statement
from shirube.store.run_filters import RunFilters

_FEW_COSTLY_RUNS = 2_000
# PostgreSQL's cast rounds, and SQLite may be built without `floor`.
_WHOLE = {"sqlite": "CAST({} AS INTEGER)", "postgres": "floor({})"}


class Period(NamedTuple):
    """The runs that began in one stretch of time. `priced` and `ended` count some of them."""

    start: float
    runs: int
    failed: int
    priced: int
    cost_usd: float
    ended: int
    duration_ms: float


class Activity:
    """The runs that match every filter given, as for `Runs.list`."""

    def __init__(
        self,
        db: Database,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        min_cost: float | None = None,
        rating: int | None = None,
    ) -> None:
        self._db = db
        self._filters = RunFilters(user_id, session_id, agent, status, min_cost, rating)

    async def latest(self, count: int) -> tuple[float, float] | None:
        """When the first and the last of the newest `count` runs began, if there are any."""
        started, where, values = await self._filters.plan(self._db, _FEW_COSTLY_RUNS)
        newest = f"SELECT started_at FROM runs WHERE {where} ORDER BY {started} DESC LIMIT ?"
        sql = f"SELECT min(started_at), max(started_at) FROM ({newest}) AS newest"
        [[(first, last)]] = await self._db.read(Statement(sql, (*values, count)))
        return None if first is None else (first, last)

    async def periods(self, since: float, origin: float, step: float) -> list[Period]:
        """Totals from `since` on, for each `step` seconds after `origin` in which a run began."""
        started, where, values = await self._filters.plan(self._db, _FEW_COSTLY_RUNS)
        place = _WHOLE[self._db.dialect].format("(started_at - ?) / ?")
        sql = f"""
            SELECT {place}, count(*), count(CASE status WHEN 'failed' THEN 1 END),
                count(cost_usd), coalesce(sum(cost_usd), 0),
                count(nullif(status, 'running')), sum(duration_ms)
            FROM runs WHERE {where} AND {started} >= ? GROUP BY 1 ORDER BY 1"""
        [rows] = await self._db.read(Statement(sql, (origin, step, *values, since)))
        return [Period(origin + place * step, *totals) for place, *totals in rows]


async def count_pending(db: Database) -> int:
    """How many approvals staff can still decide."""
    sql = "SELECT count(*) FROM approvals WHERE status = 'pending' AND expires_at > ?"
    sql += " AND decider = 'staff'"
    [[(count,)]] = await db.read(Statement(sql, (time.time(),)))
    return int(count)
