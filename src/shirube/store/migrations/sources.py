"""Where each note and each fact was said, so that one said only there can be deleted with it.

A note or an edge keeps one source in its own row, which is all that is known of those stored
before this step. If such a note was repeated, it also gets a source that nothing matches.
"""

from shirube.store.database import Statement

TABLES = ("memory_sources", "graph_mentions")


def statements(dialect: str) -> list[str]:
    """The SQL that creates the tables, and fills them from what is stored."""
    clustered = " WITHOUT ROWID" if dialect == "sqlite" else ""
    return [
        # `conversation` is the number that begins a note's place. '' is no run.
        f"""CREATE TABLE memory_sources (
            user_id TEXT NOT NULL,
            digest TEXT NOT NULL,
            conversation BIGINT NOT NULL,
            run_id TEXT NOT NULL,
            PRIMARY KEY (user_id, digest, conversation, run_id)
        ){clustered}""",
        """INSERT INTO memory_sources
            SELECT user_id, digest, place >> 21, coalesce(run_id, '') FROM memory_notes
            UNION ALL
            SELECT user_id, digest, -1, '' FROM memory_notes WHERE said_at <> first_said_at""",
        f"""CREATE TABLE graph_mentions (
            user_id TEXT NOT NULL,
            edge_id TEXT NOT NULL,
            turn_id TEXT NOT NULL,
            PRIMARY KEY (user_id, edge_id, turn_id)
        ){clustered}""",
        "INSERT INTO graph_mentions SELECT user_id, id, turn_id FROM graph_edges",
    ]


def prune(before: float) -> list[Statement]:
    """Delete the sources of the notes and edges that earlier steps have pruned."""
    return [
        Statement(
            """DELETE FROM memory_sources WHERE NOT EXISTS (SELECT 1 FROM memory_notes n
                WHERE n.user_id = memory_sources.user_id AND n.digest = memory_sources.digest)"""
        ),
        Statement(
            """DELETE FROM graph_mentions WHERE NOT EXISTS (SELECT 1 FROM graph_edges e
                WHERE e.user_id = graph_mentions.user_id AND e.id = graph_mentions.edge_id)"""
        ),
    ]
