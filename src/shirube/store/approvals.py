"""Deferred calls. They are added and claimed under a session's lease, and read from here."""

import dataclasses
import time
from typing import Any

from shirube.errors import ApprovalError
from shirube.store.database import UNBOUNDED, Database, Statement
from shirube.store.encoding import from_json, to_json
from shirube.store.records import Claim, StoredApproval

_FIELDS = [field.name for field in dataclasses.fields(StoredApproval)]
SELECT = f"SELECT {', '.join(_FIELDS)} FROM approvals"
_OF_SESSION = f"{SELECT} WHERE user_id = ? AND session_id = ?"
_ADD = (
    f"INSERT INTO approvals ({', '.join(_FIELDS)}) VALUES ({', '.join('?' * len(_FIELDS))})"
    " ON CONFLICT (id) DO NOTHING"
)
CLAIM = """
UPDATE approvals SET status = ?, decided_by = ?, note = ?, decided_at = ?
WHERE id = ? AND status = 'pending' AND expires_at > ?"""
# The time of the claim tells it from any other, which must stand.
_REOPEN = """
UPDATE approvals SET status = 'pending', decided_by = NULL, note = NULL, decided_at = NULL
WHERE id = ? AND decided_at = ?"""


class Approvals:
    """A store's approval requests and decisions."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def get(self, id: str) -> StoredApproval | None:
        """The request with this id, whether it is pending, expired or decided."""
        found = await self._select("id = ?", id)
        return found[0] if found else None

    async def pending(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        entry_agent: str | None = None,
        decider: str | None = "staff",
        limit: int = UNBOUNDED,
    ) -> list[StoredApproval]:
        """Requests that can still be decided, oldest first. A filter of `None` matches all."""
        given = {"user_id": user_id, "session_id": session_id, "entry_agent": entry_agent}
        given["decider"] = decider
        filters = {column: value for column, value in given.items() if value is not None}
        matches = "".join(f" AND {column} = ?" for column in filters)
        return await self._select(
            f"status = 'pending' AND expires_at > ?{matches} ORDER BY created_at, id LIMIT ?",
            time.time(),
            *filters.values(),
            max(limit, 0),
        )

    async def decided(self, limit: int = 50) -> list[StoredApproval]:
        """The latest decisions, newest first."""
        order = "ORDER BY decided_at DESC LIMIT ?"
        return await self._select(f"decided_at IS NOT NULL {order}", max(limit, 0))

    def _must_exist(self, id: str) -> Statement:
        """Undoes its batch if the request has been erased."""
        erased = f"The approval {id!r} was erased with its session or its user. Nothing was run."
        sql = "SELECT 1 FROM approvals WHERE id = ?"
        return Statement(sql, (id,), required=True, error=lambda: ApprovalError(erased))

    async def _select(self, where: str, *values: Any) -> list[StoredApproval]:
        [rows] = await self._db.read(Statement(f"{SELECT} WHERE {where}", values))
        return [from_row(row) for row in rows]


def of_session(key: tuple[str, str]) -> Statement:
    return Statement(_OF_SESSION, key)


def of_run(key: tuple[str, str], run_id: str) -> Statement:
    return Statement(f"{_OF_SESSION} AND run_id = ?", (*key, run_id))


def pending_in(key: tuple[str, str], now: str) -> Statement:
    """A session's requests that can still be decided, oldest first."""
    pending = f"status = 'pending' AND expires_at > {now}"
    return Statement(f"{_OF_SESSION} AND {pending} ORDER BY created_at, id", key)


def add(approval: StoredApproval) -> Statement:
    values = {name: getattr(approval, name) for name in _FIELDS}
    values.update(user_id=approval.user_id or "", metadata=to_json(dict(approval.metadata)))
    values.update(details=to_json(dict(approval.details)))
    return Statement(_ADD, list(values.values()))


def claim(decision: Claim) -> Statement:
    decided = (decision.status, decision.by, decision.note, decision.at)
    # One that has expired meanwhile needs no superseding.
    required = decision.status != "superseded"
    return Statement(CLAIM, (*decided, decision.approval_id, time.time()), required=required)


def reopen(claimed: StoredApproval) -> Statement:
    return Statement(_REOPEN, (claimed.id, claimed.decided_at))


def from_row(row: tuple[Any, ...]) -> StoredApproval:
    values = dict(zip(_FIELDS, row, strict=True))
    values.update(user_id=values["user_id"] or None, metadata=from_json(values["metadata"]))
    values.update(details=from_json(values["details"]))
    return StoredApproval(**values)
