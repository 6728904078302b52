"""Run records: one row for each run, with plain columns for whatever one would filter or sum."""

import builtins
import dataclasses
from typing import Any

from shirube.store.database import Database, Statement
from shirube.store.encoding import from_json, to_json
from shirube.store.records import RunRecord
from shirube.store.run_filters import RunFilters
from shirube.traces import Trace
from shirube.usage import Usage

_TOKENS = [field.name for field in dataclasses.fields(Usage)]
# The first attempt at a run sets its identity, and the last its outcome.
_IDENTITY = ["id", "user_id", "session_id", "agent", "started_at", "fingerprint", "prompt"]
_OUTCOME = [
    *("status", "duration_ms", "model", "turns", *_TOKENS, "cost_usd", "error", "first_seq"),
    *("output", "details", "traces"),
]
_COLUMNS = [*_IDENTITY, "end_seq", *_OUTCOME]

SELECT = f"SELECT {', '.join(_COLUMNS)} FROM runs"
_SELECT_WITHOUT_TRACES = SELECT.replace("traces", "'[]'")
_INSERT = f"INSERT INTO runs ({', '.join(_COLUMNS)})"
_SESSION = "FROM sessions WHERE user_id = ? AND session_id = ?"
_SAME_OWNER = "runs.user_id = excluded.user_id AND runs.session_id = excluded.session_id"

_PUT = f"{_INSERT} VALUES ({', '.join('?' * len(_COLUMNS))}) ON CONFLICT (id) DO NOTHING"
_BEGIN = f"""
INSERT INTO runs ({", ".join(_IDENTITY)}, status, first_seq, end_seq)
SELECT {"?, " * len(_IDENTITY)}'running', window_start, length {_SESSION} AND holder = ?
ON CONFLICT (id) DO UPDATE SET
    status = CASE runs.status WHEN 'completed' THEN 'completed' ELSE 'running' END,
    prompt = CASE runs.prompt WHEN '' THEN excluded.prompt ELSE runs.prompt END,
    fingerprint = CASE runs.fingerprint WHEN '' THEN excluded.fingerprint ELSE runs.fingerprint END
WHERE {_SAME_OWNER}
    AND (runs.fingerprint IN ('', excluded.fingerprint) OR excluded.fingerprint = '')
RETURNING 1"""
_END = f"""
{_INSERT} VALUES ({"?, " * len(_IDENTITY)}(SELECT length {_SESSION}){", ?" * len(_OUTCOME)})
ON CONFLICT (id) DO UPDATE SET
    {", ".join(f"{name} = excluded.{name}" for name in ["end_seq", *_OUTCOME])},
    prompt = CASE excluded.prompt WHEN '' THEN runs.prompt ELSE excluded.prompt END
WHERE {_SAME_OWNER} AND runs.status <> 'completed'"""

_AMEND = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in _OUTCOME)} WHERE id = ?"

_FEW_COSTLY_RUNS = 500


class Runs:
    """A store's run records."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, run_id: str) -> RunRecord | None:
        """The record of one run, with its traces."""
        [rows] = await self._db.read(find(run_id))
        return from_row(rows[0]) if rows else None

    async def _ids_beginning(self, start: str, *, limit: int) -> builtins.list[str]:
        """In order, so an id that is `start` itself comes first. An empty `start` finds none."""
        following = Statement(
            "SELECT id FROM runs WHERE id >= ? ORDER BY id LIMIT ?", (start, limit)
        )
        [rows] = await self._db.read(following)
        return [id for (id,) in rows if start and id.startswith(start)]

    async def _put(self, record: RunRecord) -> None:
        """Record a run that took no lease. If its id is known, this does nothing."""
        await self._db.write(
            Statement(_PUT, (*_identity(record), record.end_seq, *_outcome(record)))
        )

    async def list(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        min_cost: float | None = None,
        rating: int | None = None,
        before: RunRecord | tuple[float, str] | None = None,
        limit: int = 50,
    ) -> builtins.list[RunRecord]:
        """Runs that match every filter given, newest first and without their traces.

        With `rating`, only those with an answer that its user gave that score, 1 or -1.
        For the next page, pass the last record as `before`, or its `(started_at, id)`.
        """
        filters = RunFilters(user_id, session_id, agent, status, min_cost, rating)
        time, where, values = await filters.plan(self._db, _FEW_COSTLY_RUNS)
        if before is not None:
            where += f" AND ({time}, id) < (?, ?)"
            values += (before.started_at, before.id) if isinstance(before, RunRecord) else before
        sql = f"{_SELECT_WITHOUT_TRACES} WHERE {where} ORDER BY {time} DESC, id DESC LIMIT ?"
        [rows] = await self._db.read(Statement(sql, (*values, max(limit, 0))))
        return [from_row(row) for row in rows]


def find(run_id: str) -> Statement:
    return Statement(f"{SELECT} WHERE id = ?", (run_id,))


def read_usage(key: tuple[str, str], run_id: str) -> Statement:
    """The fields of a `Usage`, if the run is in that session."""
    where = "user_id = ? AND session_id = ? AND id = ?"
    return Statement(f"SELECT {', '.join(_TOKENS)} FROM runs WHERE {where}", (*key, run_id))


def begin(record: RunRecord, holder: str) -> Statement:
    """Mark a run as running, if `holder` has its session, and then return a row.

    It does neither if the run's id is another user's, session's or prompt's.
    """
    return Statement(_BEGIN, (*_identity(record), record.user_id or "", record.session_id, holder))


def end(record: RunRecord) -> Statement:
    """Record how a run ended, unless it had completed before."""
    session = (record.user_id or "", record.session_id)
    return Statement(_END, (*_identity(record), *session, *_outcome(record)))


def amend(record: RunRecord) -> Statement:
    """Add to a completed run's record what was done after its answer had gone."""
    return Statement(_AMEND, (*_outcome(record), record.id))


def from_row(row: tuple[Any, ...]) -> RunRecord:
    values = dict(zip(_COLUMNS, row, strict=True))
    values.update(
        user_id=values["user_id"] or None,
        usage=Usage(*[values.pop(name) for name in _TOKENS]),
        details=from_json(values["details"]),
        traces=tuple(Trace(**trace) for trace in from_json(values["traces"])),
    )
    return RunRecord(**values)


def _identity(run: RunRecord) -> tuple[Any, ...]:
    owner = (run.user_id or "", run.session_id)
    return (run.id, *owner, run.agent, run.started_at, run.fingerprint, run.prompt)


def _outcome(run: RunRecord) -> tuple[Any, ...]:
    traces = [
        {
            "name": trace.name,
            "started_at": trace.started_at,
            "duration_ms": trace.duration_ms,
            "error": trace.error,
            "data": trace.data,
        }
        for trace in run.traces
    ]
    return (
        *(run.status, run.duration_ms, run.model, run.turns),
        *[getattr(run.usage, name) for name in _TOKENS],
        *(run.cost_usd, run.error, run.first_seq, run.output),
        *(to_json(dict(run.details)), to_json(traces)),
    )
