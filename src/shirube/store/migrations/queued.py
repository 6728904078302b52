"""Runs that wait for a background worker. The engine that schedules them sees only their ids.

`request` is what to run, and `outcome` is how its last attempt ended. Both are encrypted with the
vault's key, since a prompt has not met the guardrails yet and an error may quote one.
"""

from shirube.store.database import Statement

TABLES = ("queued_runs",)


def statements(dialect: str) -> list[str]:
    """The SQL that creates the table."""
    blob = "BLOB" if dialect == "sqlite" else "BYTEA"
    return [
        f"""CREATE TABLE queued_runs (
            id TEXT NOT NULL PRIMARY KEY,
            user_id TEXT NOT NULL,
            session_id TEXT NOT NULL,
            queued_at DOUBLE PRECISION NOT NULL,
            request {blob} NOT NULL,
            outcome {blob}
        )""",
        "CREATE INDEX queued_runs_by_session ON queued_runs (user_id, session_id)",
    ]


def prune(before: float) -> list[Statement]:
    """Delete the requests that were queued before this time."""
    return [Statement("DELETE FROM queued_runs WHERE queued_at < ?", (before,))]
