"""`ctx.state`, what a context window carries, and requests that the user answers.

`creator` is the token of the lease that made a session's row. By it, a run that waits for the session can
tell that the session has been erased meanwhile.
"""

TABLES = ()


def statements(dialect: str) -> list[str]:
    return [
        "ALTER TABLE sessions ADD COLUMN state TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE sessions ADD COLUMN carried TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE sessions ADD COLUMN creator TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE approvals ADD COLUMN decider TEXT NOT NULL DEFAULT 'staff'",
        "ALTER TABLE approvals ADD COLUMN details TEXT NOT NULL DEFAULT '{}'",
    ]
