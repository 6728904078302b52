"""Totals of a store's runs over time, and the size of its approval queue."""

import time
from typing import Any, NamedTuple

from shirube.store.database import Database, Statement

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
    ) -> None:
        self._db, self._min_cost = db, min_cost
        # In the order of how few runs each is likely to leave.
        given = {"session_id": session_id, "user_id": user_id, "status": status, "agent": agent}
        if status == "completed":
            given["status"] = given.pop("status")
        self._filters = {column: value for column, value in given.items() if value is not None}

    async def latest(self, count: int) -> tuple[float, float] | None:
        """When the first and the last of the newest `count` runs began, if there are any."""
        started, where, values = await self._plan()
        newest = f"SELECT started_at FROM runs WHERE {where} ORDER BY {started} DESC LIMIT ?"
        sql = f"SELECT min(started_at), max(started_at) FROM ({newest}) AS newest"
        [[(first, last)]] = await self._db.read(Statement(sql, (*values, count)))
        return None if first is None else (first, last)

    async def periods(self, since: float, origin: float, step: float) -> list[Period]:
        """Totals from `since` on, for each `step` seconds after `origin` in which a run began."""
        started, where, values = await self._plan()
        place = _WHOLE[self._db.dialect].format("(started_at - ?) / ?")
        sql = f"""
            SELECT {place}, count(*), count(CASE status WHEN 'failed' THEN 1 END),
                count(cost_usd), coalesce(sum(cost_usd), 0),
                count(nullif(status, 'running')), sum(duration_ms)
            FROM runs WHERE {where} AND {started} >= ? GROUP BY 1 ORDER BY 1"""
        [rows] = await self._db.read(Statement(sql, (origin, step, *values, since)))
        return [Period(origin + place * step, *totals) for place, *totals in rows]

    async def _plan(self) -> tuple[str, str, list[Any]]:
        """The time to order by, a condition and its values. Only one index can serve them."""
        least, by_cost = self._min_cost, False
        if least is not None:
            sql = "SELECT 1 FROM runs WHERE cost_usd >= ? ORDER BY cost_usd LIMIT 1 OFFSET ?"
            by_cost = await self._db.read(Statement(sql, (least, _FEW_COSTLY_RUNS))) == [[]]
        terms: dict[str, Any] = {}
        if least is not None and by_cost:
            terms["cost_usd >= ?"] = least
        for column, value in self._filters.items():
            terms[f"{column} || '' = ?" if terms else f"{column} = ?"] = value
        if least is not None and not by_cost:
            terms["cost_usd + 0 >= ?"] = least
        started = "started_at + 0" if by_cost else "started_at"
        return started, " AND ".join(terms) or "true", [*terms.values()]


async def count_pending(db: Database) -> int:
    """How many approvals can still be decided."""
    sql = "SELECT count(*) FROM approvals WHERE status = 'pending' AND expires_at > ?"
    [[(count,)]] = await db.read(Statement(sql, (time.time(),)))
    return int(count)
