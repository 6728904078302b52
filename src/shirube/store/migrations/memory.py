"""Long-term memory: each user's notes, and two indexes that are derived from them.

Every key begins with `user_id`, so a search never reads, and is never ranked by, another user's
rows. A note's `place` is a hash of its conversation followed by its position there, so its
neighbours are at `place - 1` and `place + 1`.
"""

from shirube.store.database import Statement

# An add locks the user's row in the first table, so whatever deletes in this order waits for it.
TABLES = ("memory_users", "memory_notes", "memory_terms", "memory_vectors")
EXPORTED = ("memory_notes",)


def statements(dialect: str) -> list[str]:
    """The SQL that creates the tables."""
    blob, clustered = ("BLOB", " WITHOUT ROWID") if dialect == "sqlite" else ("BYTEA", "")
    return [
        # `notes` and `length` total the user's notes. `seq` counts statements, repeats included.
        """CREATE TABLE memory_users (
            user_id TEXT NOT NULL PRIMARY KEY,
            notes BIGINT NOT NULL,
            length BIGINT NOT NULL,
            seq BIGINT NOT NULL
        )""",
        # `digest` is the same for a repeat, which only moves `said_at` and `seq` on.
        """CREATE TABLE memory_notes (
            user_id TEXT NOT NULL,
            place BIGINT NOT NULL,
            digest TEXT NOT NULL,
            role TEXT NOT NULL,
            name TEXT,
            text TEXT NOT NULL,
            length INTEGER NOT NULL,
            preference INTEGER NOT NULL,
            first_said_at DOUBLE PRECISION NOT NULL,
            said_at DOUBLE PRECISION NOT NULL,
            seq BIGINT NOT NULL,
            agent_id TEXT,
            run_id TEXT,
            PRIMARY KEY (user_id, place)
        )""",
        "CREATE UNIQUE INDEX memory_notes_digest ON memory_notes (user_id, digest)",
        "CREATE INDEX memory_notes_recent ON memory_notes (user_id, said_at, seq)",
        """CREATE INDEX memory_notes_preferences ON memory_notes (user_id, said_at, seq)
            WHERE preference = 1""",
        f"""CREATE TABLE memory_terms (
            user_id TEXT NOT NULL,
            term TEXT NOT NULL,
            place BIGINT NOT NULL,
            times INTEGER NOT NULL,
            seq BIGINT NOT NULL,
            PRIMARY KEY (user_id, term, place)
        ){clustered}""",
        # `space` names the embedder, so that vectors of different models are never compared.
        f"""CREATE TABLE memory_vectors (
            user_id TEXT NOT NULL,
            space TEXT NOT NULL,
            place BIGINT NOT NULL,
            sketch {blob} NOT NULL,
            vector {blob} NOT NULL,
            PRIMARY KEY (user_id, space, place)
        )""",
    ]


def prune(before: float) -> list[Statement]:
    """Delete the notes that were last said before this time."""
    old = "FROM memory_notes WHERE said_at < ?"
    theirs = "FROM memory_notes n WHERE n.user_id = memory_users.user_id AND n.said_at < ?"
    return [
        Statement(
            f"UPDATE memory_users SET notes = notes - (SELECT COUNT(*) {theirs}),"
            f" length = length - (SELECT SUM(n.length) {theirs})"
            f" WHERE user_id IN (SELECT user_id {old})",
            (before, before, before),
        ),
        *(
            Statement(
                f"DELETE FROM {table} WHERE (user_id, place) IN (SELECT user_id, place {old})",
                (before,),
            )
            for table in ("memory_terms", "memory_vectors")
        ),
        Statement(f"DELETE {old}", (before,)),
        Statement("DELETE FROM memory_users WHERE notes = 0"),
    ]
