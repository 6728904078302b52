"""Runs that wait for a background worker. What they say is encrypted, and bound to their id."""

import json
import time
from typing import Any, NamedTuple

from shirube.store.database import Statement
from shirube.store.store import Store
from shirube.store.vault import despite_rotation

_FIND = "SELECT request, outcome FROM queued_runs WHERE id = ?"
_ADD = """
INSERT INTO queued_runs (id, user_id, session_id, queued_at, request) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (id) DO NOTHING"""


class QueuedRun(NamedTuple):
    """What was asked, and how the latest attempt ended, if one has. Both are JSON objects."""

    request: dict[str, Any]
    outcome: dict[str, Any] | None


class QueuedRuns:
    """A store's background runs. Only `add` makes a row, so none comes back once it is erased."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def add(
        self, id: str, user_id: str | None, session_id: str | None, request: dict[str, Any]
    ) -> QueuedRun:
        """Queue a run unless its id is known. Either way, return what the id now stands for."""

        async def attempt() -> QueuedRun:
            checks = await self._store._vault.key_checks()
            sealed = await self._seal(id, "request", request)
            add = Statement(_ADD, (id, user_id or "", session_id or "", time.time(), sealed))
            *_, [row] = await self._store._db.write(add, *checks, Statement(_FIND, (id,)))
            return await self._open(id, *row)

        return await despite_rotation(attempt)

    async def get(self, id: str) -> QueuedRun | None:
        async def attempt() -> QueuedRun | None:
            [rows] = await self._store._db.read(Statement(_FIND, (id,)))
            return await self._open(id, *rows[0]) if rows else None

        return await despite_rotation(attempt)

    async def update(
        self,
        id: str,
        *,
        request: dict[str, Any] | None = None,
        outcome: dict[str, Any] | None = None,
    ) -> None:
        """Replace whichever of the two is given."""
        sql = """
            UPDATE queued_runs SET request = coalesce(?, request), outcome = coalesce(?, outcome)
            WHERE id = ?"""

        async def attempt() -> None:
            checks = await self._store._vault.key_checks()
            values = [
                None if value is None else await self._seal(id, column, value)
                for column, value in (("request", request), ("outcome", outcome))
            ]
            await self._store._db.write(Statement(sql, (*values, id)), *checks)

        await despite_rotation(attempt)

    async def _seal(self, id: str, column: str, value: dict[str, Any]) -> bytes:
        return await self._store._vault.seal(json.dumps(value), binding(id, column))

    async def _open(self, id: str, request: bytes, outcome: bytes | None) -> QueuedRun:
        unseal = self._store._vault.unseal
        return QueuedRun(
            json.loads(await unseal(request, binding(id, "request"))),
            json.loads(await unseal(outcome, binding(id, "outcome"))) if outcome else None,
        )


def binding(id: str, column: str) -> str:
    return f"queued_runs.{column}:{id}"
