"""Keeps the leases of a store and of all its tenants from running out, from one thread."""

from collections import defaultdict
from typing import Any, TypeAlias

from shirube.store import process, waiting
from shirube.store.database import Statement
from shirube.store.workers import Job, ThreadedDatabase

Held: TypeAlias = tuple[ThreadedDatabase, tuple[str, str, str]]
"""A database, and the user, session and token of a lease in it."""


class Renewal:
    """It waits for no database, so a tenant that is stalled costs no other its leases."""

    def __init__(self) -> None:
        process.reset_in_children(self)

    def reset(self) -> None:
        self._jobs: dict[ThreadedDatabase, Job[Any]] = {}

    def __call__(self, leases: list[Held]) -> None:
        self._jobs = {db: job for db, job in self._jobs.items() if job.is_unfinished()}
        holders = defaultdict(list)
        for db, holder in leases:
            holders[db].append(holder)
        for db in holders.keys() - self._jobs.keys():
            self._jobs[db] = _renew(db, holders[db])


def _renew(db: ThreadedDatabase, holders: list[tuple[str, str, str]]) -> Job[Any]:
    sql = (
        f"UPDATE sessions SET held_until = {db.now} + {waiting.LEASE_SECONDS}"
        " WHERE user_id = ? AND session_id = ? AND holder = ?"
    )
    renewal = Statement(sql, sorted(holders), many=True)
    return db.submit(lambda connection: connection.write(renewal))
