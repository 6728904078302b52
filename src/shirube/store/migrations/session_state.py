"""`ctx.state`, what a context window carries, and requests that the user answers."""

TABLES = ()


def statements(dialect: str) -> list[str]:
    return [
        "ALTER TABLE sessions ADD COLUMN state TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE sessions ADD COLUMN carried TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE approvals ADD COLUMN decider TEXT NOT NULL DEFAULT 'staff'",
        "ALTER TABLE approvals ADD COLUMN details TEXT NOT NULL DEFAULT '{}'",
    ]
