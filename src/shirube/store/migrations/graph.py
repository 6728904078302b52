"""The knowledge graph and its queue. Times are seconds since the epoch.

`graph_turns` is both the queue and the source of every edge. A turn is `queued`, `extracted` (its
findings are in `found`), and then `done` or `failed`. `graph_users.version` changes with every
write to a user's nodes and edges, so a writer can tell that what it read still stands.
"""

from shirube.store.database import Statement

# Workers lock rows in this order. Deleting a user in the same order waits for a write in flight,
# and then removes what it wrote.
TABLES = ("graph_turns", "graph_users", "graph_edges", "graph_nodes", "graph_terms")
EXPORTED = ("graph_turns", "graph_edges", "graph_nodes")


def statements(dialect: str) -> list[str]:
    """The SQL that creates the tables."""
    clustered = " WITHOUT ROWID" if dialect == "sqlite" else ""
    return [
        """CREATE TABLE graph_turns (
            user_id TEXT NOT NULL,
            id TEXT NOT NULL,
            run_id TEXT,
            session_id TEXT,
            text TEXT NOT NULL,
            said_at DOUBLE PRECISION NOT NULL,
            queued_at DOUBLE PRECISION NOT NULL,
            queued_by TEXT NOT NULL,
            state TEXT NOT NULL,
            due_at DOUBLE PRECISION NOT NULL,
            attempts INTEGER NOT NULL,
            claim TEXT,
            found TEXT,
            error TEXT,
            PRIMARY KEY (user_id, id)
        )""",
        "CREATE INDEX graph_turns_queue ON graph_turns (state, queued_at)",
        "CREATE INDEX graph_turns_order ON graph_turns (user_id, state, queued_at)",
        """CREATE TABLE graph_users (
            user_id TEXT NOT NULL PRIMARY KEY,
            version TEXT NOT NULL,
            untidy INTEGER NOT NULL
        )""",
        "CREATE INDEX graph_users_untidy ON graph_users (user_id) WHERE untidy = 1",
        """CREATE TABLE graph_edges (
            user_id TEXT NOT NULL,
            id TEXT NOT NULL,
            subject TEXT NOT NULL,
            relation TEXT NOT NULL,
            object TEXT NOT NULL,
            topic TEXT NOT NULL,
            confidence DOUBLE PRECISION NOT NULL,
            mentions INTEGER NOT NULL,
            turn_id TEXT NOT NULL,
            said_at DOUBLE PRECISION NOT NULL,
            weighed_at DOUBLE PRECISION NOT NULL,
            ended_at DOUBLE PRECISION,
            PRIMARY KEY (user_id, id)
        )""",
        """CREATE INDEX graph_edges_out ON graph_edges (user_id, subject, confidence, said_at)
            WHERE ended_at IS NULL""",
        """CREATE INDEX graph_edges_in ON graph_edges (user_id, object, confidence, said_at)
            WHERE ended_at IS NULL""",
        """CREATE INDEX graph_edges_values ON graph_edges (user_id, subject, relation, said_at)
            WHERE ended_at IS NULL""",
        "CREATE INDEX graph_edges_stale ON graph_edges (weighed_at) WHERE ended_at IS NULL",
        f"""CREATE TABLE graph_nodes (
            user_id TEXT NOT NULL,
            id TEXT NOT NULL,
            name TEXT NOT NULL,
            type TEXT NOT NULL,
            likeness TEXT NOT NULL,
            PRIMARY KEY (user_id, id)
        ){clustered}""",
        f"""CREATE TABLE graph_terms (
            user_id TEXT NOT NULL,
            term TEXT NOT NULL,
            node TEXT NOT NULL,
            PRIMARY KEY (user_id, term, node)
        ){clustered}""",
    ]


def prune(before: float) -> list[Statement]:
    """Delete old ended edges, and old finished turns that no edge cites. Current facts stay."""
    return [
        Statement("DELETE FROM graph_edges WHERE ended_at < ?", (before,)),
        Statement(
            """DELETE FROM graph_turns WHERE state IN ('done', 'failed') AND queued_at < ?
            AND (user_id, id) IN (
                SELECT user_id, id FROM graph_turns
                EXCEPT SELECT user_id, turn_id FROM graph_edges)""",
            (before,),
        ),
        Statement(
            """DELETE FROM graph_nodes WHERE (user_id, id) IN (
                SELECT user_id, id FROM graph_nodes
                EXCEPT SELECT user_id, subject FROM graph_edges
                EXCEPT SELECT user_id, object FROM graph_edges)"""
        ),
        Statement(
            """DELETE FROM graph_terms WHERE NOT EXISTS (SELECT 1 FROM graph_nodes n
                WHERE n.user_id = graph_terms.user_id AND n.id = graph_terms.node)"""
        ),
    ]
