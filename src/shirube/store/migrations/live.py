"""Live conversations: what is said outside runs, who has the next word, ratings and spending.

`store/feed.py` says what the new columns of `sessions` mean.
"""

from shirube.store.database import Statement

# These belong to one session, and go with it. Spending does not.
SESSION_TABLES = ("updates", "drafts", "ratings", "staff_reads")
TABLES = (*SESSION_TABLES, "spending")
TRANSIENT = ("drafts",)

_COUNTERS = "epoch updates drafted queued taken asked answered stopped interrupted attempts"
_OPTIONAL = {
    "agent": "TEXT",
    "title": "TEXT",
    "escalated_at": "DOUBLE PRECISION",
    "reason": "TEXT",
    "staff": "TEXT",
    "staff_name": "TEXT",
    "expires_at": "DOUBLE PRECISION",
}

_SCHEMA = """
CREATE INDEX sessions_escalated ON sessions (escalated_at) WHERE escalated_at IS NOT NULL;

CREATE TABLE updates (
    user_id {key},
    session_id {key},
    number BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT,
    status TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (user_id, session_id, number)
);
CREATE UNIQUE INDEX updates_by_id ON updates (user_id, session_id, id) WHERE id IS NOT NULL;

CREATE TABLE drafts (
    user_id {key},
    session_id {key},
    start BIGINT NOT NULL,
    sealed {bytes} NOT NULL,
    PRIMARY KEY (user_id, session_id, start)
);

CREATE TABLE ratings (
    user_id {key},
    session_id {key},
    message_id {key},
    score INTEGER NOT NULL,
    comment TEXT,
    run_id TEXT,
    rated_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (user_id, session_id, message_id)
);
CREATE INDEX ratings_by_time ON ratings (rated_at);

CREATE TABLE staff_reads (
    user_id {key},
    session_id {key},
    staff TEXT NOT NULL,
    read_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX staff_reads_by_session ON staff_reads (user_id, session_id, read_at);

CREATE TABLE spending (
    user_id {key},
    counter {key},
    ends_at DOUBLE PRECISION NOT NULL,
    runs BIGINT NOT NULL,
    usd DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (user_id, counter)
)
"""

_WORDS = {
    "sqlite": {"key": "TEXT NOT NULL", "bytes": "BLOB"},
    "postgres": {"key": 'TEXT COLLATE "C" NOT NULL', "bytes": "BYTEA"},
}


def statements(dialect: str) -> list[str]:
    columns = dict.fromkeys(_COUNTERS.split(), "BIGINT NOT NULL DEFAULT 0") | _OPTIONAL
    return [
        *(f"ALTER TABLE sessions ADD COLUMN {name} {kind}" for name, kind in columns.items()),
        *(sql.strip() for sql in _SCHEMA.format(**_WORDS[dialect]).split(";")),
    ]


def prune(before: float) -> list[Statement]:
    """Delete the spending of windows that ended before this time."""
    return [Statement("DELETE FROM spending WHERE ends_at < ?", (before,))]
