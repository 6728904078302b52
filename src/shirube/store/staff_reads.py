"""The record of each time that a member of staff has read a conversation."""

import time

from shirube.store.database import Database, Rows, Statement
from shirube.store.feed import SESSION, Key

_ADD = f"""
INSERT INTO staff_reads (staff, read_at, user_id, session_id)
SELECT ?, ?, user_id, session_id FROM sessions WHERE {SESSION}"""
_READ = f"SELECT staff, read_at FROM staff_reads WHERE {SESSION} ORDER BY read_at"


async def add(db: Database, key: Key, staff: str) -> None:
    """Nothing is recorded for a conversation that does not exist."""
    await db.write(Statement(_ADD, (staff, time.time(), *key)))


async def read(db: Database, key: Key) -> Rows:
    """Who read it and when, oldest first."""
    return (await db.read(Statement(_READ, key)))[0]
