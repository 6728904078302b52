"""Filters on run records as SQL that uses one index, the one likely to leave the fewest rows.

Without statistics SQLite would pick any, so `|| ''` and `+ 0` hide the other columns from it.
"""

from typing import Any, NamedTuple

from shirube.store.database import Database, Statement

_COSTLY = "SELECT 1 FROM runs WHERE cost_usd >= ? ORDER BY cost_usd LIMIT 1 OFFSET ?"


class RunFilters(NamedTuple):
    """What runs must match. `None` matches all."""

    user_id: str | None
    session_id: str | None
    agent: str | None
    status: str | None
    min_cost: float | None
    rating: int | None = None

    async def plan(self, db: Database, few: int) -> tuple[str, str, list[Any]]:
        """The time to order by, a condition and its values.

        Up to `few` runs of `min_cost` are quicker to sort than to look back for.
        """
        least = self.min_cost
        by_cost = least is not None and await db.read(Statement(_COSTLY, (least, few))) == [[]]
        terms: dict[str, Any] = {"cost_usd >= ?": least} if by_cost else {}
        last = ("agent", "status") if self.status == "completed" else ("status", "agent")
        for column in ("session_id", "user_id", *last):
            if (value := getattr(self, column)) is not None:
                terms[f"{column} || '' = ?" if terms else f"{column} = ?"] = value
        if least is not None and not by_cost:
            terms["cost_usd + 0 >= ?"] = least
        if self.rating is not None:
            terms["id IN (SELECT run_id FROM ratings WHERE score = ?)"] = self.rating
        started = "started_at + 0" if by_cost else "started_at"
        return started, " AND ".join(terms) or "true", [*terms.values()]
