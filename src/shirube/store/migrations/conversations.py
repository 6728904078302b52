"""Format 1: sessions and their messages, runs, approvals and the vault."""

# Sessions come first: deleting a session's row stops its holder from adding to the other tables.
TABLES = ("sessions", "messages", "runs", "approvals", "vault")

CONFLICT_STATE = "SH001"

_SCHEMA = """
CREATE TABLE shirube (name {key} PRIMARY KEY, value TEXT NOT NULL){clustered};

CREATE TABLE sessions (
    user_id {key},
    session_id {key},
    length BIGINT NOT NULL DEFAULT 0,
    window_start BIGINT NOT NULL DEFAULT 0,
    doubts TEXT NOT NULL DEFAULT '[]',
    updated_at DOUBLE PRECISION NOT NULL,
    holder TEXT,
    held_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    PRIMARY KEY (user_id, session_id)
){clustered};

CREATE TABLE messages (
    user_id {key},
    session_id {key},
    seq BIGINT NOT NULL,
    turn TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (user_id, session_id, seq)
);

CREATE TABLE runs (
    id {key} PRIMARY KEY,
    user_id {key},
    session_id {key},
    agent {key},
    started_at DOUBLE PRECISION NOT NULL,
    fingerprint TEXT NOT NULL,
    prompt TEXT NOT NULL,
    status {key},
    duration_ms DOUBLE PRECISION NOT NULL DEFAULT 0,
    model TEXT,
    turns BIGINT NOT NULL DEFAULT 0,
    input_tokens BIGINT NOT NULL DEFAULT 0,
    output_tokens BIGINT NOT NULL DEFAULT 0,
    cache_read_tokens BIGINT NOT NULL DEFAULT 0,
    cache_write_tokens BIGINT NOT NULL DEFAULT 0,
    reasoning_tokens BIGINT NOT NULL DEFAULT 0,
    cost_usd DOUBLE PRECISION,
    error TEXT,
    first_seq BIGINT NOT NULL,
    end_seq BIGINT NOT NULL,
    output TEXT NOT NULL DEFAULT '',
    details TEXT NOT NULL DEFAULT '{{}}',
    traces TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX runs_by_time ON runs (started_at, id, status, cost_usd, duration_ms);
CREATE INDEX runs_by_user ON runs (user_id, started_at, id);
CREATE INDEX runs_by_session ON runs (session_id, started_at, id);
CREATE INDEX runs_by_agent ON runs (agent, started_at, id);
CREATE INDEX runs_by_status ON runs (status, started_at, id, agent);
CREATE INDEX runs_by_cost ON runs (cost_usd, started_at) WHERE cost_usd IS NOT NULL;

CREATE TABLE approvals (
    id {key} PRIMARY KEY,
    user_id {key},
    session_id {key},
    run_id TEXT NOT NULL,
    call_id TEXT NOT NULL,
    entry_agent TEXT NOT NULL,
    agent TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    schema_hash TEXT NOT NULL,
    reason TEXT NOT NULL,
    metadata TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    status TEXT NOT NULL,
    decided_by TEXT,
    decided_at DOUBLE PRECISION,
    note TEXT
);
CREATE INDEX approvals_by_session ON approvals (user_id, session_id);
CREATE INDEX approvals_pending ON approvals (expires_at) WHERE status = 'pending';
CREATE INDEX approvals_decided ON approvals (decided_at) WHERE decided_at IS NOT NULL;

CREATE TABLE vault (
    user_id {key},
    session_id {key},
    placeholder {key},
    own INTEGER NOT NULL,
    saved_at DOUBLE PRECISION NOT NULL,
    sealed {bytes} NOT NULL,
    PRIMARY KEY (user_id, session_id, placeholder)
){clustered}
"""

_WORDS = {
    "sqlite": {"key": "TEXT NOT NULL", "bytes": "BLOB", "clustered": " WITHOUT ROWID"},
    "postgres": {"key": 'TEXT COLLATE "C" NOT NULL', "bytes": "BYTEA", "clustered": ""},
}

# Lets a `required` statement undo its batch on the server, with no trip back to the client.
_REQUIRE_ROW = f"""
CREATE FUNCTION require_row(present boolean, place integer) RETURNS boolean AS $$
BEGIN
    IF NOT present THEN
        RAISE EXCEPTION USING ERRCODE = '{CONFLICT_STATE}', MESSAGE = place::text;
    END IF;
    RETURN present;
END
$$ LANGUAGE plpgsql
"""


def statements(dialect: str) -> list[str]:
    schema = [sql.strip() for sql in _SCHEMA.format(**_WORDS[dialect]).split(";")]
    return [*schema, _REQUIRE_ROW] if dialect == "postgres" else schema
